"""What each pane says."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.config import Levels, Settings
from monitor.dashboard.keys import KEYS
from monitor.dashboard.layout import TOGGLED
from monitor.dashboard.state.scene import HEAD_MODES
from monitor.records import Estimate, Estimates, Event, Status
from monitor.signals import SIGNALS
from tests.dashboard.support import RISE, Scripted, story, watching
from tests.support import make_reading

STAMP = make_reading(99).stamp()


def inked_columns(screen, pane):
    """For each column of a chart, whether its line passes there. Rules have a single dot."""
    rows = [row[7:] for row in screen.text(pane).splitlines()[1:]]
    dots = [
        {x for x, char in enumerate(row) if "⠀" < char <= "⣿" and (ord(char) & 255).bit_count() > 1}
        for row in rows
    ]
    return set().union(*dots)


async def test_the_header_has_the_level_phi_its_rate_and_the_time_at_each_level():
    async with watching(Scripted(story(RISE[:91], scalars={"loss": 1.5})), (80, 24)) as screen:
        _, facts, spent = screen.text("header").splitlines()
        assert facts.split() == "META_AWARE Φ 0.800 raw 0.800 dΦ/dt +2.000/s loss 1.500".split()  # noqa: SIM905
        assert re.findall(r"(\w+) ([\d.]+)s", spent) == [
            ("MINIMAL", "3.0"),
            ("MODERATE", "3.0"),
            ("FULL", "3.0"),
            ("META_AWARE", "0.0"),
        ]


async def test_warming_readings_are_marked():
    async with watching(Scripted(story([0.2] * 20, warming=True, tokens=9))) as screen:
        assert "warming: 9 tokens" in screen.text("header")
        assert "~~~~" in screen.text("phi")


async def test_the_bands_lie_at_the_sources_thresholds():
    source = Scripted(story([0.3, 0.46] * 20))
    source.settings = Settings(levels=Levels(moderate=0.34, full=0.38, meta_aware=0.42))
    async with watching(source) as screen:
        assert {"0.34", "0.38", "0.42"} <= set(screen.text("phi").split())


@pytest.mark.parametrize("gap", [True, False], ids=["lost", "thinned"])
async def test_lost_cycles_show_as_a_gap_and_thinned_ones_do_not(gap):
    readings = [
        make_reading(cycle, gap=gap and cycle == 70, scalars={"loss": 1.0})
        for cycle in [*range(30), *range(70, 100)]
    ]
    async with watching(Scripted(readings)) as screen:
        for pane in "phi", "rate", "series":
            assert (35 in inked_columns(screen, pane)) != gap
            assert 5 in inked_columns(screen, pane)
        assert ("×" in screen.text("phi")) == gap


async def test_the_status_line_counts_what_was_lost_and_what_capture_costs():
    status = Status(
        run="run",
        state="stalled",
        rate=12.5,
        latency=0.004,
        dropped=3,
        skipped=2,
        invalid=1,
        device="cuda:0",
        overhead=0.021,
        share=0.25,
    )
    async with watching(Scripted([*story(RISE), status])) as screen:
        line = screen.text("status").splitlines()[0]
        assert re.split(r"\s\s+", line.strip()) == [
            *("STALLED", "3 dropped", "2 skipped", "1 invalid", "12.5/s", "lag 4 ms", "cuda:0"),
            *("overhead 2.1%", "25% of cycles", "mip"),
        ]


async def test_an_event_is_spelled_out_and_stays_counted_after_it_scrolls_away():
    message = "attention turned NaN in layer 3"
    source = Scripted([*story(RISE), Event(**STAMP, kind="nan", message=message, severity="error")])
    async with watching(source, (80, 24)) as screen:
        assert f"99 ! {message}" in screen.text("log")
        assert "!" in screen.text("phi")
        source.put(*story(RISE, start=100))
        await screen.see("cycle 199")
        await screen.settle()
        assert message not in screen.text("log")
        assert "1 error" in screen.text("log")


async def test_every_head_of_80_by_64_can_be_reached_on_a_small_screen():
    async with watching(Scripted(story([0.4]), heads=(64,) * 80), (80, 24)) as screen:
        assert "L79.H63 1.000" in screen.text("heads")
        await screen.press(*"K" * 10, *"H" * 8)
        assert "L0.H0 2.0e-4" in screen.text("heads")
        await screen.press(*"JJJJJjLLLl")
        assert f"L41.H25 {(41 * 64 + 26) / 5121:.3f}" in screen.text("heads")
        assert "+" in screen.text("heads")


async def test_80_by_64_heads_are_all_in_view_on_a_large_screen():
    async with watching(Scripted(story([0.4]), heads=(64,) * 80), (200, 60)) as screen:
        assert {"L0", "L40", "L79"} <= set(screen.text("heads").split())


async def test_a_strip_too_long_for_its_pane_shows_what_binds_while_paused():
    words = tuple(f" a-rather-long-token-{index}" for index in range(20))
    async with watching(Scripted(story([0.4]), words=words), (80, 24)) as screen:
        assert "token-15" in screen.text("tokens")
        await screen.press("space")
        assert "token-3 " in screen.text("tokens")


@pytest.mark.parametrize("hidden", ["", "45"])
async def test_selected_layers_keep_their_own_numbers(hidden):
    class Ends(Scripted):
        def detail(self, cycle):
            return replace(super().detail(cycle), layers=("h.0.attn", "h.11.attn"))

    async with watching(source := Ends()) as screen:
        await screen.press(*hidden)
        source.put(*story(RISE))
        await screen.see("L11.H0 -0.25", "log")
        await screen.press("enter")
        for pane in ("heads", "map", "history"):
            await screen.see("L11.H3", pane)
        assert "L11" in screen.text("heads").split()
        assert not re.search(r"L1\b", screen.text())


async def test_layers_may_differ_in_their_number_of_heads():
    async with watching(Scripted(story([0.4]), heads=(2, 5))) as screen:
        await screen.press("k")
        assert "L0.H1 0.250" in screen.text("heads")


async def test_the_heatmap_shows_each_heads_share_and_the_other_measures():
    async with watching(Scripted(story([0.4]), heads=(4,))) as screen:
        seen = []
        for _ in HEAD_MODES:
            title, *_, selection = screen.text("heads").splitlines()
            seen.append((title.split(" ─")[0].removeprefix("4 Heads "), selection.split()[1]))
            await screen.press("c")
        assert seen == [
            ("Φ", "0.800"),
            ("share of Φ", "25.00%"),
            *(
                (signal.label, f"{0.8 / place:.3f}" + "σ" * (signal.unit == "σ"))
                for place, signal in enumerate(SIGNALS.values(), 1)
                if signal.name not in ("phi", "nats")
            ),
        ]


async def test_enter_opens_a_head_with_its_labelled_map_and_its_history():
    async with watching(Scripted(story(RISE)), (80, 24)) as screen:
        await screen.press("h", "enter")
        assert "Attention L1.H2" in screen.text("map")
        assert "jumps reads  fox 1.00 (-1)" in screen.text("map")
        assert "L1.H2 Φ 0.679" in screen.text("history")
        assert len(inked_columns(screen, "history")) > 15
        await screen.press("u")
        assert "fox reads  brown 1.00 (-1)" in screen.text("map")
        await screen.press("escape")
        assert "dΦ/dt" in screen.text("rate")


async def test_a_click_selects_a_head():
    async with watching(Scripted(story([0.4]))) as screen:
        await screen.pilot.click("#heads", offset=(5, 2))
        await screen.see("L0.H0", "heads")


async def test_tokens_show_the_cut_what_binds_it_and_phi_as_each_arrived():
    words = tuple(f" w{index}" for index in range(200))
    async with watching(Scripted(story([0.2] * 12 + [0.8] * 4), words=words)) as screen:
        assert "w21 w22┃ w23 w24" in screen.text("tokens")
        style = {index: screen.style_of(f"w{index}", "tokens") for index in range(15, 31)}
        assert [index for index in style if style[index].bold] == [18]
        assert [index for index in style if style[index].underline] == list(range(23, 31))
        assert style[20].color == style[26].color != style[27].color == style[30].color


async def test_details_are_asked_for_only_as_far_as_they_are_shown():
    source = Scripted(story(RISE))
    async with watching(source, (80, 24)) as screen:
        assert source.asked == [(83, 99)]
        source.put(make_reading(100, tokens=16))
        await screen.until(lambda: source.asked == [(83, 99), (100, 100)])
        await screen.press("4", "5", "home", "right")
        assert len(source.asked) == 2


async def test_s_charts_each_scalar_and_each_measure_in_turn():
    fields = {"scalars": {"loss": 2.0}, "cross_modal": 0.25, "spread": 0.01, "ei": 1.5}
    async with watching(Scripted(story(RISE, **fields))) as screen:
        assert "cross-modal Φ 0.250   spread of Φ 0.010" in screen.text("header")
        titles = []
        for _ in range(4):
            titles.append(screen.text("series").split(" ─")[0])
            await screen.press("s")
        assert titles == [
            "3 loss 2.000",
            "3 cross-modal Φ 0.250",
            "3 spread of Φ 0.010",
            "3 EI 1.500 bits",
        ]


async def test_estimates_stand_beside_their_baselines_and_nulls_give_their_reason():
    rows = (
        Estimate(name="psi", value=None, note="the series is constant"),
        Estimate(name="phi_r", layer="h.0", value=0.5, baseline=0.1, spread=0.02, unit="nats"),
        Estimate(name="phi_r", layer="h.1", value=0.11, baseline=0.1, spread=0.02, unit="nats"),
    )
    async with watching(
        Scripted([*story(RISE), Estimates(**STAMP, kind="dynamics", rows=rows)])
    ) as screen:
        text = " ".join(screen.text("estimates").split())
        assert "Ψ null the series is constant" in text
        assert "Φ_R nats h.0 0.500* vs 0.100±0.020 h.1 0.110 vs 0.100±0.020" in text
        await screen.press("home")
        assert "0.500" not in screen.text("estimates")


async def test_a_run_that_sends_only_probes_can_be_watched_and_stepped_through():
    tables = [
        Estimates(
            **make_reading(cycle, stream="probe").stamp(),
            kind="probe",
            rows=tuple(
                Estimate(name="ei", layer=f"fc{n}", value=cycle / 10 + n) for n in range(30)
            ),
        )
        for cycle in range(0, 50, 10)
    ]
    async with watching(Scripted(tables), (80, 24)) as screen:
        assert re.search(r"fc0 +4.000", screen.text("estimates"))
        assert len(inked_columns(screen, "series")) > 50
        await screen.press("left", "z", "d", "d")
        assert re.search(r"fc29 +32.00", screen.text("estimates"))


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
async def test_each_number_key_shows_and_hides_its_pane(size):
    async with watching(Scripted(story(RISE, ei=1.0)), size) as screen:
        for digit, pane in enumerate(TOGGLED, 1):
            widget = screen.app.query_one(f"#{pane}")
            for _ in range(2):
                before = widget.display
                await screen.press(str(digit))
                assert widget.display != before
                assert not widget.display or screen.text(pane).startswith(f"{digit} ")


async def test_help_lists_every_key_on_the_smallest_screen():
    async with watching(Scripted(story(RISE)), (80, 24)) as screen:
        await screen.press("question_mark")
        text = " ".join(screen.text().split())
        assert [key for key in KEYS if " ".join(f"{key.name} {key.does}".split()) not in text] == []
        assert "7 estimates 8 output 9 attention" in text
        await screen.press("space")
        assert "FOLLOWING" in screen.text()


def test_no_key_has_two_meanings_in_one_view():
    meanings = [(view, name) for key in KEYS for view in key.views for name in key.values]
    assert len(meanings) == len(set(meanings))


async def test_values_that_are_not_finite_break_nothing():
    odd = [float("nan"), float("inf"), None, 1e308, -1e-308, 0.0]
    readings = [
        replace(make_reading(cycle), dphi_dt=value, scalars={"loss": value}, ei=value)
        for cycle, value in enumerate(odd)
    ]

    class Dead(Scripted):
        def detail(self, cycle):
            detail = super().detail(cycle)
            return replace(
                detail, per_head=dict.fromkeys(detail.per_head, np.full(8, np.nan, "f4"))
            )

    async with watching(Dead(readings), (200, 60)) as screen:
        await screen.press("home")
        assert "loss –" in screen.text("header")
        await screen.press("c", "enter")
        assert "L0.H0 –" in screen.text("heads")
