import stat
from unittest.mock import patch

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.errors import RecordingError
from monitor.recording.format import codec, salvage
from monitor.recording.read.marks import marks_path
from monitor.recording.write.recorder import Recorder
from monitor.records import Event, Mark, Reading, StreamKey
from monitor.replay.source import BATCH, ReplaySource
from tests.recording.making import (
    SETTINGS,
    as_json,
    brief,
    drain,
    generation,
    only,
    record,
    small_chunks,
)
from tests.support import make_reading

KEY = StreamKey("run", "decoder", "p0")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


@pytest.fixture
def live(path):
    with small_chunks():
        return record(path, generation())


def play(*paths, **options):
    return ReplaySource(monitor.open(*paths), **options)


def test_replay_gives_the_live_records_with_details_on_request(path, live):
    assert drain(play(path)) == brief(live)
    assert as_json(drain(play(path, detail=True))) == as_json(live)


def test_details_and_maps_come_through_the_source(path, live):
    source, reading = play(path), only(Reading, live)[33]
    assert as_json(source.details(KEY, 33, 33).values()) == as_json([reading.detail])
    assert source.maps(KEY, 33).tokens == reading.detail.tokens
    other = KEY._replace(stream="other")
    assert (source.maps(KEY, 99), source.details(other, 0, 9), source.extent(other)) == (
        None,
        {},
        None,
    )


def test_seeking_goes_both_ways_even_after_the_end(path, live):
    source = play(path)
    assert source.extent(KEY) == (0, 59)
    for cycle in (59, 3, 41, 0):
        source.seek(KEY, cycle)
        assert drain(source) == [each for each in brief(live) if each.cycle >= cycle]


def test_start_begins_at_a_cycle_and_refuses_one_past_the_end(path, live):
    source = play(path, start=50)
    assert ([each.cycle for each in only(Reading, drain(source))], source.extent(KEY)) == (
        [*range(50, 60)],
        (50, 59),
    )
    with pytest.raises(RecordingError, match=r"cycle 60.*ends at 59"):
        play(path, start=60)


def test_a_long_history_comes_in_bounded_batches_with_progress(path):
    recorder = Recorder(path, SETTINGS, emit=print)
    for cycle in range(2 * BATCH + 1):
        recorder.write(make_reading(cycle))
    recorder.close()
    source = play(path)
    assert (len(source.poll()), source.finished) == (BATCH, False)
    assert source.progress == pytest.approx(0.5, abs=0.01)
    assert (len(drain(source)), source.progress) == (BATCH + 1, None)


def test_the_history_is_read_without_unpacking_maps_or_details(path, live):
    source, unpacked, chunk = play(path), [], salvage.Container.chunk
    with patch.object(
        salvage.Container, "chunk", lambda *at: unpacked.append(chunk(*at)) or unpacked[-1]
    ):
        drain(source)
    channels = {channel for data, _ in unpacked for channel, _, _ in salvage.messages(data)}
    assert {codec.Topic.READINGS} <= channels <= codec.RECORDS


def test_a_cut_is_announced_once_ahead_of_the_readings(path, live):
    path.write_bytes(path.read_bytes()[:-3000])
    source = play(path)
    first, *rest = drain(source)
    assert "was cut short" in first.message
    source.seek(KEY, 0)
    assert "recording" not in {event.kind for event in only(Event, rest + drain(source))}


def test_overlaid_runs_start_together_and_seek_to_the_same_cycle(tmp_path):
    record(tmp_path / "a.mcap", generation(run="a"))
    record(tmp_path / "b.mcap", generation(run="b", producer="p1"))
    source = play(tmp_path / "a.mcap", tmp_path / "b.mcap")
    runs = [reading.run for reading in only(Reading, drain(source))]
    assert (runs.count("a"), runs.count("b")) == (60, 60)
    assert runs.index("b") < 59
    source.seek(KEY._replace(run="a"), 58)
    assert sorted(each.cycle for each in only(Reading, drain(source))) == [58, 58, 59, 59]


def test_seeking_crosses_the_parts_of_a_split(path):
    live = record(path, generation(200), split_bytes=20_000)
    source = play(*path.parent.iterdir())
    source.seek(KEY, 150)
    assert drain(source) == [each for each in brief(live) if each.cycle >= 150]
    assert np.array_equal(source.details(KEY, 0, 199)[0].side, live[0].detail.side)


def mark_at(cycle, label=""):
    return Mark(**make_reading(cycle).stamp(), label=label)


def test_marks_are_kept_beside_the_file_and_come_back_in_place(path, live):
    before, source = path.read_bytes(), play(path)
    source.mark(mark_at(40, "later\n"))
    source.mark(mark_at(7))
    assert path.read_bytes() == before
    assert stat.S_IMODE(marks_path(path).stat().st_mode) == 0o600
    records = drain(play(path))
    assert only(Mark, records) == [mark_at(7), mark_at(40, "later\n")]
    assert records[records.index(mark_at(7)) - 1].cycle == 7
    assert only(Mark, drain(play(path, start=10))) == [mark_at(40, "later\n")]


def test_marks_do_not_pass_to_another_run_recorded_under_the_same_name(path, live):
    play(path).mark(mark_at(7))
    record(path, generation(producer="p1"), force=True)
    assert list(monitor.open(path).marks()) == []


def test_a_mark_made_in_an_overlay_belongs_to_its_own_file(tmp_path):
    record(tmp_path / "a.mcap", generation(9))
    record(tmp_path / "b.mcap", generation(9, producer="p1"))
    play(tmp_path / "a.mcap", tmp_path / "b.mcap").mark(
        replace(mark_at(7), run="run (b)", producer="p1")
    )
    assert list(monitor.open(tmp_path / "b.mcap").marks()) == [replace(mark_at(7), producer="p1")]
    assert list(monitor.open(tmp_path / "a.mcap").marks()) == []


def test_a_torn_line_of_marks_is_reported_and_costs_no_other(path, live):
    play(path).mark(mark_at(1))
    marks_path(path).write_bytes(marks_path(path).read_bytes() + b'{"type":"ma')
    play(path).mark(mark_at(2))
    recording = monitor.open(path)
    assert list(recording.marks()) == [mark_at(1), mark_at(2)]
    assert "line 2: not a mark" in recording.problems[0]


def test_a_mark_that_cannot_be_saved_is_an_error(path, live):
    source = play(path)
    marks_path(path).mkdir()
    with pytest.raises(RecordingError, match="the mark was not saved"):
        source.mark(mark_at(1))
