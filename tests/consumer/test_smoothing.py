import pytest

from monitor.config import Levels, Smoothing
from monitor.consumer.smoothing import Smoother


def smoothed(values, kind="ema", alpha=0.5, interval=0.1):
    """The smoother's (ema, dΦ/dt, level) after each value."""
    smoother = Smoother.start(values[0], 0.0, 0, Levels())
    yield smoother.ema, smoother.per_second, smoother.level
    for cycle, value in enumerate(values[1:], 1):
        smoother.add(value, cycle * interval, cycle, Smoothing(kind=kind, alpha=alpha))
        smoother.judge(Levels(), 4, None)
        yield smoother.ema, smoother.per_second, smoother.level


def levels(values):
    return [level.name for _, _, level in smoothed(values, alpha=1)]


def test_the_average_starts_at_the_first_value():
    ema, slope, _ = zip(*smoothed([0.4, 0.8, 0.2]), strict=True)
    assert ema == pytest.approx([0.4, 0.6, 0.4])
    assert slope == pytest.approx([None, 2.0, -2.0])


def test_ncts_variant_blends_with_up_to_four_raw_values():
    ema = [value for value, _, _ in smoothed([0.9, 0.1, 0.2, 0.3, 0.4, 0.5], "nct")]
    assert ema == pytest.approx([0.9, 0.5, 0.35, 0.35, 0.3875, 0.375])


@pytest.mark.parametrize("interval", [0.0, -1.0, 5e-324])
def test_an_interval_of_nothing_gives_no_slope(interval):
    assert [slope for _, slope, _ in smoothed([0.1, 0.9], interval=interval)] == [None, None]


@pytest.mark.parametrize(
    ("phi", "level"), [(0.3, "MINIMAL"), (0.301, "MODERATE"), (0.7, "FULL"), (1, "META_AWARE")]
)
def test_a_level_begins_above_its_threshold(phi, level):
    assert levels([phi]) == [level]


def test_a_change_needs_three_cycles_in_a_row():
    assert set(levels([0.4, 0.6, 0.6, 0.4, 0.6, 0.6])) == {"MODERATE"}
    assert levels([0.4, 0.6, 0.6, 0.6])[-2:] == ["MODERATE", "FULL"]
    assert levels([0.6, 0.4, 0.4, 0.4])[-2:] == ["FULL", "MODERATE"]


def test_a_change_needs_the_margin():
    assert set(levels([0.4] + [0.515] * 9)) == {"MODERATE"}
    assert set(levels([0.6] + [0.485] * 9)) == {"FULL"}


def test_the_level_goes_only_as_far_as_all_three_cycles_did():
    assert levels([0.1, 0.6, 0.9, 0.9, 0.9])[2:] == ["MINIMAL", "FULL", "META_AWARE"]
