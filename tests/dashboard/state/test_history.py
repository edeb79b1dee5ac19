import numpy as np
import pytest

from monitor.dashboard.state import journal, store
from monitor.dashboard.state.store import Store
from monitor.dashboard.state.table import Table
from monitor.dashboard.state.track import MOST_SCALARS, Series
from monitor.records import Event, Level, Mark, Scalars, Status
from tests.dashboard.support import story
from tests.support import make_reading


def filled(records, *, live=True, **options):
    held = Store(live=live, **options)
    held.add(records)
    return held


def only_track(records, **options):
    (track,) = filled(records, **options).tracks.values()
    return track


def event(cycle=0, **fields):
    defaults = {"kind": "collapse", "message": "entropy fell"}
    return Event(**make_reading(cycle).stamp() | defaults | fields)


def test_a_table_keeps_its_newest_rows_in_bounded_memory():
    table = Table(1000, value=np.float32)
    for cycle in range(50_000):
        table.append(cycle, cycle % 7)
    assert 1000 <= len(table) <= 1400
    assert table["cycle"].tolist() == list(range(50_000 - len(table), 50_000))
    assert (table["value"] == table["cycle"] % 7).all()
    assert table.nbytes <= 1400 * 12


@pytest.mark.parametrize("value", [None, float("nan"), float("inf"), -1e300])
def test_a_value_that_cannot_be_charted_is_held_as_missing(value):
    table = Table(10, value=np.float32)
    table.append(0, value)
    assert table.value("value", 0) is None


def test_a_reading_delivered_twice_is_held_once():
    track = only_track([make_reading(cycle) for cycle in (0, 1, 1, 0, 2)])
    assert track.readings["cycle"].tolist() == [0, 1, 2]


def test_time_at_each_level_leaves_out_warming_and_long_gaps():
    track = only_track(
        [
            make_reading(0, 0.1, time=0, warming=True),
            make_reading(1, 0.1, time=5),
            make_reading(2, 0.6, time=7),
            make_reading(3, 0.6, time=10),
            make_reading(9, 0.6, time=500, gap=True),
        ]
    )
    assert [track.readings[level][-1] for level in Level] == [2, 0, 3, 0]


def test_scalars_logged_late_land_on_their_cycle_with_their_step():
    reading = make_reading(4)
    track = only_track([reading, Scalars(**reading.stamp(), step=40, values={"loss": 2.5})])
    assert track.value_at(Series("loss", logged=True), 4) == 2.5
    assert track.value_at(Series("loss", logged=True), 3) is None
    assert track.readings["step"].tolist() == [40]


def test_a_scalar_named_like_a_measure_is_its_own_series():
    track = only_track([make_reading(entropy=3.0, scalars={"entropy": 0.5})])
    assert [track.value_at(series, 0) for series in track.series] == [0.5, 3.0]


def test_ever_new_scalar_names_take_bounded_room():
    track = only_track([make_reading(cycle, scalars={f"s{cycle}": 1.0}) for cycle in range(500)])
    assert len(track.scalars) == MOST_SCALARS


def test_a_repeating_event_is_one_entry_with_a_count():
    events = [event(cycle, message=f"cycle {cycle} is NaN") for cycle in [*range(300), 900]]
    track = only_track([make_reading(), *events])
    assert [(entry.cycle, entry.count) for entry in track.journal.entries] == [(0, 300), (900, 1)]


def test_the_journal_keeps_its_newest_entries(monkeypatch):
    monkeypatch.setattr(journal, "MOST_ENTRIES", 80)
    track = only_track(story([0.2, 0.4] * 500))
    assert 80 <= len(track.journal.entries) <= 90
    assert track.journal.transitions == track.journal.entries
    assert track.journal.entries[-1].cycle == 999


def test_a_mark_that_the_source_gives_back_is_listed_once():
    mark = Mark(**make_reading().stamp())
    held = filled([make_reading()])
    held.add_own(mark)
    held.add([mark])
    assert [entry.record for entry in held.tracks[mark.key].journal.entries] == [mark]


def test_an_event_before_the_first_reading_is_kept_for_its_run_alone():
    held = filled([event(stream=""), make_reading(5), make_reading(5, run="other")])
    assert [len(track.journal.entries) for track in held.tracks.values()] == [1, 0]


def test_a_status_note_is_logged_once_however_often_it_is_repeated():
    lost = Status(run="run", state="ended", note="the producer vanished")
    track = only_track([make_reading(), lost, lost, lost])
    assert [(one.record.message, one.count) for one in track.journal.entries] == [(lost.note, 1)]


def test_two_processes_that_both_go_on_under_one_name_are_no_restart():
    readings = [make_reading(cycle, producer=name) for cycle in (0, 1) for name in "ab"]
    first, second = filled(readings).tracks.values()
    assert (first.successor, second.predecessor) == (None, None)
    assert (first.name, second.name) == ("run · decoder", "run (2) · decoder")


def test_endless_restarts_keep_a_bounded_number_of_tracks(monkeypatch):
    monkeypatch.setattr(store, "MOST_TRACKS", 20)
    held = filled([make_reading(run="steady")])
    held.add(make_reading(producer=f"p{restart}") for restart in range(500))
    tracks = list(held.tracks.values())
    assert len(tracks) == 20
    assert tracks[0].key.run == "steady"
    assert all(track.predecessor in (None, *tracks) for track in tracks)


def test_many_streams_share_a_budget_that_spares_the_one_on_screen():
    held = filled([make_reading(run="r0")], budget=1 << 20)
    (held.shown,) = held.tracks.values()
    held.add(make_reading(cycle, run=f"r{run}") for cycle in range(1, 3000) for run in range(30))
    others = [track for track in held.tracks.values() if track is not held.shown]
    assert len(held.shown.readings) == 3000
    assert sum(track.nbytes for track in others) < 3.3e6  # All of it would take 9 MB.
    assert all(track.readings["cycle"][-1] == 2999 for track in others)
