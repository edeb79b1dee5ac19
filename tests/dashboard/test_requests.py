import monitor
from monitor.dashboard.state import track as tracks
from monitor.dashboard.state.store import Store
from monitor.records import Reading, RequestEnd, Status, Transition
from monitor.replay.source import ReplaySource
from tests.dashboard.support import Scripted, watching
from tests.recording.making import only, record, serving
from tests.support import make_reading


def track_of(records):
    store = Store(live=True)
    store.add(records)
    (track,) = store.tracks.values()
    return track


def shown(track):
    """The request of each row, and `|` where the line is broken."""
    rows = zip(track.readings["cycle"].astype(int), track.readings["broken"], strict=True)
    return "".join("|" * int(broken) + (track.request_at(c)[0] or "-") for c, broken in rows)


def calls(text):
    """A reading for each small letter, with none for `-`, and an end for each capital."""
    for cycle, letter in enumerate(text):
        reading = make_reading(cycle, request=None if letter == "-" else letter.lower())
        yield RequestEnd(**reading.stamp()) if letter.isupper() else reading


def test_successive_requests_all_show_with_or_without_their_ends():
    track = track_of(calls("aaaAbbcB--dd"))
    assert (shown(track), track.follower.crowded) == ("|aaa|bb|c|--|dd", False)


def test_of_interleaved_requests_one_is_followed_to_its_end():
    track = track_of(calls("abababaBaa"))
    assert (shown(track), track.follower.crowded) == ("|a|bbb|aaa", True)


def test_a_request_that_falls_silent_gives_way_and_nothing_since_is_lost():
    assert shown(track_of(calls("abab" + "a" * 8))) == "|a|bb|" + "a" * 8


def test_the_requests_remembered_are_bounded(monkeypatch):
    monkeypatch.setattr(tracks, "MOST_REQUESTS", 64)
    track = track_of(make_reading(cycle, request=f"r{cycle}") for cycle in range(1000))
    known = [cycle for cycle in range(1000) if track.request_at(cycle)[0]]
    assert 32 < len(known) <= 64
    assert all(track.request_at(cycle)[0] == f"r{cycle}" for cycle in known)


async def test_every_pane_is_of_the_one_request_that_the_status_line_names(tmp_path):
    live = record(tmp_path / "run.mcap", serving([60, 50, 40]))
    readings = {(each.cycle, each.request): each for each in only(Reading, live)}

    source = ReplaySource(monitor.open(tmp_path / "run.mcap"))
    async with watching(source, (200, 60), paused=True) as driver:
        scene = driver.scene
        for cycle, request in (30, "r2"), (55, "r0"):
            scene.playhead.land(cycle)
            await driver.settle()
            reading = readings[cycle, request]
            assert f"one request of several: {request}" in driver.text()
            assert f"raw {reading.phi:.3f}" in driver.text()
            assert list(scene.inspector.detail.binding) == list(reading.detail.binding)
            assert scene.inspector.maps.end == cycle + 1
        moves = [entry.record for entry in scene.track.journal.transitions]
        assert moves
        assert moves == [
            move
            for move in only(Transition, live)
            if move.request == scene.track.request_at(move.cycle)[0]
        ]


async def test_the_status_line_counts_empty_cycles():
    records = [make_reading(empty=1), Status(run="run", state="live", empty=3)]
    async with watching(Scripted(records)) as driver:
        await driver.see("3 empty")
