"""Training runs, which are charted by step."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monitor.dashboard.drawing.envelope import Columns, column_edges
from monitor.dashboard.state.scales import MOST_PASSES, StepScale
from monitor.dashboard.state.track import Track
from monitor.records import Event, Scalars
from tests.dashboard.support import Scripted, watching
from tests.support import make_reading


def training(steps, batches, phi=lambda step: 0.4, first=0, **fields):
    each = enumerate(np.repeat(steps, batches).tolist(), first)
    return [make_reading(cycle, phi(step), step=step, **fields) for cycle, step in each]


def track_of(readings):
    track = Track(readings[0].key, 1 << 20)
    for reading in readings:
        track.add(reading)
    return track


def line(track, left, right, *, superseded=False):
    pieces = track.steps.pieces(column_edges(left, right, right - left + 1))
    chosen = [piece for piece in pieces if piece.superseded == superseded]
    return Columns(track.readings, chosen).envelope("phi")


def ticks(screen):
    return screen.text("axis").replace("│", " ").split()


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), min_size=1, max_size=40))
def test_every_reading_is_in_one_piece_at_its_own_step(moves):
    cycles, steps = np.cumsum([gap for gap, _ in moves]), [step for _, step in moves]
    scale = StepScale(1000)
    for cycle, step in zip(cycles.tolist(), steps, strict=True):
        scale.add(cycle, 3)  # A first guess, which the program's own step overrides.
        scale.add(cycle, step)
    pieces = scale.pieces(np.arange(-1, 9) - 1e-6)
    for index, (cycle, step) in enumerate(zip(cycles.tolist(), steps, strict=True)):
        assert int(scale.position(cycle)) == scale.number(cycle) == step
        [piece] = [one for one in pieces if one.edges[0] <= cycle < one.edges[-1]]
        assert piece.edges.searchsorted(cycle, "right") - 2 == step
        later = range(index + 1, len(steps))
        assert piece.superseded == any(steps[i - 1] > steps[i] <= step for i in later)
        assert piece.superseded or scale.cycle_at(scale.position(cycle)) == cycle


def test_an_evaluation_stands_at_its_step_with_its_range():
    values = [0.25, 0.75, 0.5, 0.5, 0.125, 0.5]
    readings = [make_reading(n, phi, step=100 + n // 3 * 100) for n, phi in enumerate(values)]
    track = track_of(readings)
    pieces = track.steps.pieces(column_edges(0, 300, 31))
    low, high = Columns(track.readings, pieces).envelope("phi")
    assert np.flatnonzero(~np.isnan(low)).tolist() == list(range(10, 21))
    assert (low[10], high[10], low[20], high[20]) == (0.25, 0.75, 0.125, 0.5)
    assert set(low[11:20]) == {0.5}


def test_redone_steps_give_two_lines_that_do_not_mix():
    before = training(range(10), 600, lambda step: 0.25)
    track = track_of(before + training(range(6, 12), 600, lambda step: 0.75, first=6000))
    now, earlier = line(track, 0, 12), line(track, 0, 12, superseded=True)
    assert now.high[:6].tolist() == [0.25] * 6
    assert now.low[7:].tolist() == [0.75] * 6
    assert np.flatnonzero(earlier.high == 0.25).tolist() == [6, 7, 8, 9, 10]
    assert np.nanmax(earlier.high) == 0.25


def test_a_count_that_keeps_starting_again_is_no_axis():
    assert track_of(training([0, 1] * MOST_PASSES, 1)).steps.usable
    assert not track_of(training([0, 1] * (MOST_PASSES + 2), 1)).steps.usable


async def test_the_axis_the_log_and_the_keys_go_by_step_until_x_is_pressed():
    readings = training(range(5000, 5101), 4)
    event = Event(**readings[200].stamp(), kind="shift", message="moved", step=5050)
    async with watching(Scripted([*readings, event]), (80, 30)) as screen:
        assert ticks(screen)[:3] == ["step", "5,000", "5,050"]
        assert "5,050 ! moved" in screen.text("log")
        ribbon = screen.text("phi").splitlines()[-1]
        assert abs(ribbon.index("!") - (len(ribbon) + 7) / 2) <= 1
        await screen.press("home", "pagedown")
        assert "step 5,010" in screen.text("header")
        await screen.press("x")
        assert ticks(screen)[:3] == ["cycle", "0", "100"]
        assert "200 ! step 5,050: moved" in screen.text("log")


async def test_overlaid_runs_meet_at_their_steps_whatever_their_batches():
    def rise(step):
        return 0.2 if step < 150 else 0.8

    whole = training(range(200), 1, rise, run="a")
    resumed = training(range(100, 200), 8, rise, run="b", producer="p1")
    async with watching(Scripted(whole + resumed, live=False), paused=True) as screen:
        chart = screen.app.query_one("#phi")
        ours, theirs = (chart.envelope(one, "phi").high for one in screen.scene.listed())
        assert screen.scene.overlay
        assert abs(np.argmax(ours > 0.5) - np.argmax(theirs > 0.5)) <= 1
        assert abs(np.argmax(theirs > 0) - len(theirs) / 2) <= 1
        screen.app.controls.inspect(150)
        await screen.press("tab")
        assert "b · decoder" in screen.text("header")
        assert "step 150" in screen.text("header")


async def test_a_step_that_is_logged_after_its_reading_makes_the_axis_too():
    records = []
    for reading in map(make_reading, range(100)):
        records += [reading, Scalars(**reading.stamp(), step=700 + reading.cycle, values={})]
    async with watching(Scripted(records)) as screen:
        assert ticks(screen)[:2] == ["step", "700"]
