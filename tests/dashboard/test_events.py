"""Shifts, loops, the noise band and differences between runs, on the screen."""

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.cli.overlay import compare_with_first
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.state.differences import in_background
from monitor.records import Event, HeadChange
from monitor.replay.source import ReplaySource
from tests.dashboard.support import WINDOW, Scripted, story, watching
from tests.diff.runs import save, training
from tests.support import make_reading


class Faulty(Scripted):
    """From cycle 50, head 1 of layer 1 reads itself and is far from normal."""

    held_from = 0

    def details(self, key, first, last, request=None):
        return super().details(key, max(first, self.held_from), last, request)

    def detail(self, cycle):
        detail, distance = super().detail(cycle), np.full(8, 0.25, "f4")
        distance[5] = 7 if cycle >= 50 else 0.25
        return replace(detail, per_head=detail.per_head | {"distance": distance})

    def maps(self, key, cycle, request=None):
        block = super().maps(key, cycle, request)
        rows = block.rows.copy()
        rows[5] = np.eye(WINDOW) if cycle >= 50 else rows[5]
        return replace(block, rows=rows) if cycle >= self.held_from else None


def make_shift(cycle=53, **fields):
    heads = (HeadChange(layer=1, head=1, signal="entropy", change=-1.5),)
    defaults = {"kind": "shift", "message": "one head changed", "layer": 1, "since": 48}
    return Event(**make_reading(cycle).stamp(), heads=heads, **defaults | fields)


def faulty(event=None, **options):
    readings = story([0.4] * 80, shift=0.3)
    return Faulty([*readings[:54], event or make_shift(), *readings[54:]], **options)


@pytest.mark.parametrize("live", [True, False])
async def test_n_goes_to_a_shift_and_enter_shows_its_head_before_and_after(live):
    async with watching(faulty(live=live), (80, 24), paused=not live) as screen:
        await screen.press("n")
        assert screen.cycle == 53
        assert "distance from normal" in screen.text("heads")
        assert "L1.H1 7.000σ" in screen.text("heads")
        assert "L1.H1 entropy -1.5 bits" in screen.text("log")
        await screen.press("enter")
        assert "Before L1.H1 cycle 48" in screen.text("before")
        assert "1.00 (-1)" in screen.text("before")
        assert "After L1.H1 cycle 53" in screen.text("map")
        assert "1.00 (+0)" in screen.text("map")
        await screen.press("right")
        assert "cycle 48" in screen.text("before")
        assert "After L1.H1 cycle 54" in screen.text("map")
        await screen.press("escape", "end")
        assert "Heads Φ" in screen.text("heads")


async def test_a_warnings_maps_are_kept_after_the_live_source_has_forgotten_them():
    source = faulty()
    async with watching(source, (80, 24)) as screen:
        source.held_from = 70
        await screen.press("n", "enter")
        assert "1.00 (-1)" in screen.text("before")
        assert "1.00 (+0)" in screen.text("map")


async def test_n_reaches_an_event_that_comes_after_the_last_reading():
    nan = make_shift(90, kind="invalid_frame", severity="error", message="it is NaN")
    async with watching(Faulty([*story([0.4] * 80), nan], live=False), paused=True) as screen:
        await screen.press("n")
        assert (screen.cycle, screen.scene.event) == (79, nan)
        assert "L1.H1" in screen.text("heads")
        await screen.press("n")
        assert "No later event" in screen.text("status")


async def test_heads_that_the_stream_does_not_have_are_passed_over():
    strange = (
        HeadChange(layer="x", head=0, signal="new", change=None),
        *[HeadChange(layer=0, head=99, signal="phi", change=1.0)],
    )
    async with watching(faulty(replace(make_shift(), heads=strange))) as screen:
        await screen.press("n", "enter")
        assert "After L1.H3" in screen.text("map")


async def test_learning_and_a_loop_show_for_as_long_as_they_last():
    source = Scripted(story([0.4] * 20, learning=True))
    async with watching(source, (80, 24)) as screen:
        assert "learning" in screen.text("header")
        for start, fields in (20, {"loop": 6}), (40, {}):
            source.put(*story([0.4] * 20, start, **fields))
            await screen.settle()
            assert "learning" not in screen.text("header")
            assert ("LOOP" in screen.text("header")) == bool(fields)
        ribbon = screen.text("phi").splitlines()[-1].split()[1]
        assert "".join(dict.fromkeys(ribbon)) == "─∞━"


async def test_the_noise_band_is_shaded_between_its_edges_once_it_is_known():
    records = story([0.45] * 40) + story([0.45] * 40, 40, band_low=0.4, band_high=0.5)
    async with watching(Scripted(records), (120, 48)) as screen:
        await screen.press("y")
        chart = screen.app.query_one("#phi")
        noise = screen.app.look.style(Ink.TEXT, Ink.NOISE).bgcolor
        _, *rows, _ = chart.render_lines(chart.size.region)
        shaded = np.array([[s.style.bgcolor == noise for s in row for _ in s.text] for row in rows])
        heights, columns = (np.flatnonzero(shaded.any(axis)) for axis in (1, 0))
        assert 1 - (heights.mean() + 0.5) / len(rows) == pytest.approx(0.45, abs=0.03)
        assert len(heights) / len(rows) == pytest.approx(0.1, abs=0.05)
        assert (columns[0] - 7) / chart.plot_width == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("size", "both"), [((80, 24), False), ((140, 40), True)])
async def test_surprisal_is_charted_with_no_key_pressed(size, both):
    source = Scripted(story([0.4] * 9, scalars={"loss": 1.0, "surprisal": 3.5}))
    async with watching(source, size) as screen:
        assert "surprisal 3.500" in screen.text("series")
        assert ("series-2" in screen.app.shown) == both


async def test_two_recordings_open_on_their_difference_heatmap(tmp_path):
    runs = {"a": training(40), "b": training(40, broken=range(25, 40))}
    paths = [save(tmp_path / f"{name}.mcap", messages) for name, messages in runs.items()]
    async with watching(ReplaySource(monitor.open(*paths)), paused=True) as screen:
        screen.scene.comparing = in_background(lambda: compare_with_first(paths))
        await screen.see("Heads difference", "heads")
        assert screen.text("heads").splitlines()[-1].lstrip().startswith("L7.H1")
        await screen.press("n")
        assert screen.cycle == 25
        other = "b" if screen.scene.track.key.run == "a" else "a"
        assert f"Against {other}: They first part at step 25" in screen.text("log")


def test_recordings_that_cannot_be_compared_say_why_in_the_log(tmp_path):
    runs = {"a": training(3), "b": training(3, layers=("only",), heads=(6,))}
    found = compare_with_first([save(tmp_path / f"{n}.mcap", run) for n, run in runs.items()])
    assert not found.streams
    assert [event.run for event in found.verdicts if "one shape" in event.message] == ["a", "b"]
