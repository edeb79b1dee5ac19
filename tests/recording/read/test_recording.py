import logging
import shutil

import numpy as np
import pandas
import pytest
from msgspec.structs import replace

import monitor
from monitor.consumer.engine import Engine
from monitor.errors import RecordingError
from monitor.records import Event, Mark, Reading, Scalars, Transition
from monitor.window import Assembler
from tests.recording.making import (
    SETTINGS,
    as_json,
    brief,
    generation,
    only,
    record,
    small_chunks,
    training,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def test_readings_and_transitions_come_back_exactly(path):
    with small_chunks():
        live = record(path, generation())
    recording = monitor.open(path)
    assert list(recording.readings()) == brief(only(Reading, live))
    assert list(recording.transitions()) == only(Transition, live) != []
    assert as_json(recording.records(detail=True)) == as_json(live)
    assert (recording.settings, recording.cut_short, recording.problems) == (SETTINGS, False, [])


def test_a_logged_loss_lands_on_its_cycle_in_pandas(path):
    record(path, training(5))
    table = pandas.DataFrame(monitor.open(path).rows())
    assert table["loss"].tolist() == [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]
    assert table["step"].tolist() == [0, 10, 20, 30, 40]
    assert (table["phi"].dtype, type(table["level"][0])) == (float, str)


def test_a_scalar_named_like_a_field_does_not_replace_it(path):
    live = record(path, generation(3, scalars={"phi": 7.0}))
    row = next(monitor.open(path).rows())
    assert (row["phi"], row["scalars.phi"]) == (live[0].phi, 7.0)


def test_transitions_make_a_table_too(path):
    first = only(Transition, record(path, generation()))[0]
    row = pandas.DataFrame(monitor.open(path).rows("transitions")).iloc[0]
    assert (row["cycle"], row["from"], row["to"]) == (first.cycle, first.before, first.after)
    assert first.tokens[0].text in row["tokens"]


def test_maps_are_the_windows_that_the_consumer_assembled(path):
    frames = generation(300)
    del frames[100:103]
    with small_chunks():
        record(path, frames)
    recording, assembler = monitor.open(path), Assembler()
    for frame, stored in zip(frames, recording.frames(), strict=True):
        expected = assembler.add(frame).blocks[0]
        window = recording.window(frame.cycle)
        assert np.array_equal(window.rows, expected.rows)
        assert np.array_equal(stored.blocks[0].rows, expected.rows)
        assert (window.end, window.tokens) == (expected.end, expected.tokens)


@pytest.mark.parametrize("window", [None, 5])
def test_maps_give_the_recorded_phi_again(path, window):
    frames = generation(40)
    frames[20].blocks[0].rows[0] = np.nan
    live = record(path, frames, replace(SETTINGS, window=window))
    recording = monitor.open(path)
    for reading in only(Reading, live):
        maps = recording.maps(reading.cycle)
        assert maps.shape == (4, reading.tokens, reading.tokens)
        assert float(monitor.phi(maps).value) == pytest.approx(reading.phi, abs=1e-5)


def test_a_cycle_that_is_not_there_is_refused_with_the_range(path):
    record(path, generation(10))
    with pytest.raises(RecordingError, match=r"no maps of cycle 10.*cycles 0 to 9"):
        monitor.open(path).maps(10)


def test_several_streams_are_chosen_by_name(path):
    both = zip(generation(10), generation(10, seed=1, stream="encoder"), strict=True)
    live = record(path, [frame for pair in both for frame in pair])
    recording = monitor.open(path)
    assert list(recording.readings("encoder")) == brief(only(Reading, live)[1::2])
    assert not np.array_equal(recording.maps(9, "encoder"), recording.maps(9, "decoder"))
    with pytest.raises(RecordingError, match="2 streams"):
        recording.maps(9)
    with pytest.raises(RecordingError, match="only 'decoder', 'encoder'"):
        recording.readings("typo")


def test_a_readings_only_file_keeps_details_and_says_why_it_has_no_maps(path):
    live = only(Reading, record(path, generation(), readings_only=True))
    recording = monitor.open(path)
    details = recording.details(10, 12)
    assert list(details) == [10, 11, 12]
    assert np.array_equal(details[11].per_head["ei"], live[11].detail.per_head["ei"])
    assert not recording.has_maps
    with pytest.raises(RecordingError, match="--record-readings-only"):
        recording.maps(11)


def test_events_and_marks_are_kept(path):
    frames = generation(3)
    mark = Mark(**frames[1].stamp(), label="here")
    event = Event(**frames[1].stamp(), kind="capture_off", message="why")
    record(path, [*frames[:2], mark, event, frames[2]])
    recording = monitor.open(path)
    assert (list(recording.marks()), list(recording.events())) == ([mark], [event])


@pytest.mark.parametrize("readings_only", [False, True])
def test_the_parts_of_a_split_stand_alone_and_read_as_one_in_any_order(path, readings_only):
    live = record(path, generation(200), split_bytes=20_000, readings_only=readings_only)
    parts = sorted(path.parent.glob("run*.mcap"), reverse=True)
    assert len(parts) > 3
    assert as_json(monitor.open(*parts, parts[0]).records(detail=True)) == as_json(live)
    alone = monitor.open(path.with_name("run.0003.mcap"))
    first = next(alone.readings(detail=True))
    assert (first.cycle > 0, first.detail is not None) == (True, True)
    if not readings_only:
        assert np.array_equal(alone.maps(first.cycle), monitor.open(*parts).maps(first.cycle))
        assert alone.maps(first.cycle).shape == (4, 8, 8)


def test_a_missing_part_is_reported(path, caplog):
    record(path, generation(200), split_bytes=20_000)
    with caplog.at_level(logging.WARNING):
        recording = monitor.open(path, third := path.with_name("run.0003.mcap"))
    assert "missing between" in caplog.text
    gaps = [reading.cycle for reading in recording.readings() if reading.gap]
    assert gaps == [next(monitor.open(third).readings()).cycle]


def test_two_recordings_of_one_process_read_as_one_with_a_gap(tmp_path):
    frames = generation()
    before = record(tmp_path / "a.mcap", frames[:20])
    first, *rest = record(tmp_path / "b.mcap", frames[30:])
    live = [*before, replace(first, gap=True), *rest]
    recording = monitor.open(tmp_path / "b.mcap", tmp_path / "a.mcap")
    assert list(recording.records()) == brief(live)


def test_two_recordings_of_the_same_cycles_are_not_mixed(tmp_path):
    for name in "ab":
        record(tmp_path / name, generation(5))
    with pytest.raises(RecordingError, match="same cycles of the same run"):
        monitor.open(tmp_path / "a", tmp_path / "b")


def test_different_runs_of_one_name_are_told_apart_by_file(tmp_path):
    record(tmp_path / "a.mcap", generation(5))
    record(tmp_path / "b.mcap", generation(7, producer="p1"), replace(SETTINGS, window=4))
    recording = monitor.open(tmp_path / "a.mcap", tmp_path / "b.mcap")
    assert [key.run for key in recording.streams] == ["run (a)", "run (b)"]
    assert [len(list(recording.readings(key))) for key in recording.streams] == [5, 7]
    assert recording.maps(6, recording.streams[1]).shape == (4, 4, 4)
    assert "different methods or windows" in recording.problems[0]


def test_a_recording_begun_midway_starts_with_a_full_window(path):
    frames, engine = generation(), Engine(SETTINGS)
    engine.process(frames[:30])
    record(path, frames[30:], engine=engine)
    assert monitor.open(path).window(30).tokens == tuple(f"t{n}" for n in range(23, 31))


def test_a_file_that_goes_away_while_open_is_a_clear_error(path):
    record(path, generation(5))
    recording = monitor.open(path)
    shutil.move(path, path.with_name("elsewhere"))
    with pytest.raises(RecordingError, match=r"run\.mcap: No such file"):
        list(recording.readings())


def test_a_transition_has_the_step_that_was_logged_for_its_cycle(tmp_path):
    messages = []
    for frame in generation():
        messages += frame, Scalars(**frame.stamp(), step=10 * frame.cycle)
    record(tmp_path / "run.mcap", messages)
    rows = list(monitor.open(tmp_path / "run.mcap").rows("transitions"))
    assert rows
    assert [row["step"] for row in rows] == [10 * row["cycle"] for row in rows]
