import numpy as np
import pytest

from monitor.config import Levels, Smoothing
from monitor.consumer.noise import Noise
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


def banded(values):
    """The smoother after each value, with noise that it learns as it goes."""
    smoother, stream = Smoother.start(values[0], 0.0, 0, Levels()), Noise()
    for cycle, value in enumerate(values[1:], 1):
        smoother.add(value, cycle, cycle, Smoothing())
        smoother.judge(Levels(), 4, stream)
        yield smoother


NOISE = np.random.default_rng(0).normal(0, 0.06, 2000)


def test_noise_around_a_threshold_does_not_move_the_level():
    values = (0.3 + NOISE).tolist()
    assert len({level for _, _, level in list(smoothed(values))[100:]}) == 2
    assert len(set([each.level for each in banded(values)][100:])) == 1


def test_the_band_is_four_deviations_of_the_average_either_side_of_its_mean():
    *_, last = banded((0.4 + NOISE).tolist())
    reach = 4 * 0.06 / 3**0.5
    assert last.band == pytest.approx((0.4 - reach, 0.4 + reach), abs=0.02)


def test_a_jump_beyond_the_noise_moves_the_level_at_once():
    seen = [each.level.name for each in banded([*0.35 + NOISE[:200], *0.65 + NOISE[200:210]])]
    assert seen.index("FULL") <= 204


def test_no_drift_is_too_slow_to_move_the_level():
    *_, last = banded((np.linspace(0.55, 0.88, 2000) + NOISE).tolist())
    assert last.level.name == "META_AWARE"


def test_a_new_request_inherits_the_noise_once_the_stream_knows_it():
    stream = Noise()
    assert stream.inherited(4, growing=True).deviation == pytest.approx(0.04)
    for _ in range(64):
        stream.add(0.01 * 2**0.5, 4)
    assert stream.inherited(4, growing=True).deviation == pytest.approx(0.01)
