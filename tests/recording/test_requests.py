"""Interleaved requests, from the recorder through to every way of reading a recording."""

import csv
from unittest.mock import patch

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor import window
from monitor.consumer.engine import Engine
from monitor.errors import RecordingError
from monitor.export.formats import export
from monitor.recording.format.codec import Topic
from monitor.recording.read.selection import Selection
from monitor.recording.write import recorder
from monitor.records import Event, Frame, Reading, RequestEnd, Scalars, Transition
from monitor.replay.recompute import RecomputeSource
from monitor.replay.source import ReplaySource
from monitor.window import Assembler
from tests.recording.making import (
    SETTINGS,
    as_json,
    drain,
    generation,
    only,
    record,
    serving,
    small_chunks,
)
from tests.support import cli, json_lines

LENGTHS = 70, 25, 50, 45, 3, 30


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


@pytest.fixture(params=[{}, {"threads": True}, {"linked": False}], ids=str)
def sent(request):
    """With a frame lost, and another invalid."""
    messages = serving(LENGTHS, **request.param)
    del messages[50]
    messages[100].blocks[0].rows[0] = np.nan
    with small_chunks(), patch.object(recorder, "KEYFRAME_EVERY", 12):
        yield messages


def recompute(*paths, start=None, **changes):
    source = RecomputeSource(monitor.open(*paths), SETTINGS, changes, start, detail=True)
    try:
        return drain(source)
    finally:
        source.close()


def true_window(reading):
    """From the request's own frames, with none lost."""
    number = int(reading.request[1:])
    assembler = Assembler()
    frames = generation(LENGTHS[number], seed=number)[: reading.detail.start + reading.tokens]
    rows = [assembler.add(frame) for frame in frames][-1].blocks[0].rows
    return rows[:, -reading.tokens :, -reading.tokens :]


def test_replay_and_recompute_give_the_live_records_from_any_start(path, sent):
    live = record(path, sent)
    recording = monitor.open(path)
    assert only(Transition, live)
    assert recording.runs[0].count({Topic.REQUEST_KEYFRAMES}) > 4
    assert as_json(drain(ReplaySource(recording, detail=True))) == as_json(live)
    assert as_json(recompute(path)) == as_json(live)
    last = max(each.cycle for each in live)
    for start in range(3, last, last // 9):
        first = next(i for i, each in enumerate(live) if each.cycle >= start)
        assert as_json(recompute(path, start=start)) == as_json(live[first:])


def test_each_part_of_a_split_recomputes_alone(path, sent):
    live = record(path, sent, split_bytes=20_000)
    parts = sorted(path.parent.glob("*.mcap"), key=lambda part: (len(part.name), part.name))
    assert len(parts) > 1
    assert as_json([each for part in parts for each in recompute(part)]) == as_json(live)
    assert as_json(recompute(*parts)) == as_json(live)


def test_a_recording_begun_midway_recomputes_exactly(path, sent):
    engine = Engine(SETTINGS)
    engine.process(sent[:70])
    live = record(path, sent[70:], engine=engine)
    assert as_json(recompute(path)) == as_json(live)


def test_letting_requests_go_recomputes_exactly_from_any_start(path, monkeypatch):
    monkeypatch.setattr(window, "_MOST_REQUESTS", 3)
    monkeypatch.setattr(recorder, "KEYFRAME_EVERY", 4)
    messages = serving([30, 6, 6, 30, 6, 30, 6], at_once=3)
    live = record(path, only(Frame, messages))
    assert [event.kind for event in only(Event, live)] == ["too_many_requests"]
    for start in range(0, 40, 3):
        expected = [each for each in live if each.cycle >= start]
        assert as_json(recompute(path, start=start)) == as_json(expected)


def test_other_settings_give_what_they_would_have_given_live(path, sent):
    record(path, sent)
    assert as_json(recompute(path, window=5)) == as_json(
        Engine(replace(SETTINGS, window=5)).process(sent)
    )


def test_every_reading_has_its_own_window_and_detail(path, sent):
    readings = only(Reading, record(path, sent))
    recording = monitor.open(path)
    export(Selection(recording), path.with_suffix(".npz"), maps=True)
    arrays = dict(np.load(path.with_suffix(".npz")))
    assert arrays["request"].tolist() == [reading.request for reading in readings]
    frames = {(frame.cycle, frame.request): frame for frame in recording.frames()}
    again = RecomputeSource(recording, SETTINGS, {})
    drain(again)
    for reading, exported in list(zip(readings, arrays["maps"], strict=True))[::2]:
        cycle, request, size = reading.cycle, reading.request, reading.tokens
        expected = true_window(reading)
        assert np.array_equal(recording.maps(cycle, request=request), expected)
        assert np.array_equal(again.maps(reading.key, cycle, request).rows, expected)
        assert np.array_equal(exported[:, :size, :size], expected)
        assert np.array_equal(frames[cycle, request].blocks[0].rows[:, -size:, -size:], expected)
        details = [
            recording.details(cycle, cycle, request=request)[cycle],
            again.details(reading.key, cycle, cycle, request)[cycle],
        ]
        assert as_json(details) == as_json([reading.detail] * 2)
    again.close()


def test_a_cycle_needs_a_request_only_if_it_has_several(path):
    record(path, serving([20, 10]))
    recording = monitor.open(path)
    assert recording.window(15).end == 16
    assert list(recording.details(10, 12)) == [10, 11, 12]
    for ambiguous in lambda: recording.maps(5), lambda: recording.details(9, 12):
        with pytest.raises(RecordingError, match=r"2 requests \('r0', 'r1'\).*request="):
            ambiguous()
    with pytest.raises(RecordingError, match="no maps of cycle 15 in request 'r1'"):
        recording.maps(15, request="r1")


def test_a_stretch_between_two_recordings_is_a_gap_in_every_open_request(path):
    engine, messages, later = Engine(SETTINGS), serving([30] * 3), path.with_name("later.mcap")
    record(path, messages[:30], engine=engine)
    engine.process(messages[30:46])
    record(later, messages[46:], engine=engine)
    for readings in monitor.open(path, later).readings(), only(Reading, recompute(path, later)):
        gaps = [(reading.cycle, reading.request) for reading in readings if reading.gap]
        assert gaps == [(15, "r1"), (15, "r2"), (16, "r0")]


def test_short_requests_add_no_keyframes_of_their_own(path):
    record(path, serving([4] * 300, at_once=4))
    run = monitor.open(path).runs[0]
    assert run.count({Topic.KEYFRAMES, Topic.REQUEST_KEYFRAMES}) <= 1200 // 256 + 4
    assert run.count({Topic.REQUEST_ENDS}) == 300


def test_small_parts_are_not_filled_with_keyframes(path):
    record(path, serving([100] * 8, at_once=8), split_bytes=5000)
    run = monitor.open(*path.parent.glob("*.mcap")).runs[0]
    assert len(run.parts) > 1
    assert run.count({Topic.KEYFRAMES, Topic.REQUEST_KEYFRAMES}) < 800 / 16


def test_signals_survive_widening_cropping_and_recording(path):
    frames = [
        replace(f, blocks=(replace(f.blocks[0], signals={"max_logit": np.arange(4.0) + f.cycle}),))
        for f in generation(20)
    ]
    record(path, frames, replace(SETTINGS, window=5))
    block = monitor.open(path).window(15)
    assert (block.size, block.signals["max_logit"].tolist()) == (5, [15, 16, 17, 18])


def test_an_id_stays_text_and_a_cycles_scalars_reach_all_its_requests(path):
    names = {"r0": "007", "r1": "=1+1"}
    frames = [replace(f, request=names[f.request]) for f in only(Frame, serving([1, 1]))]
    cycle = replace(frames[0], request=None).stamp()
    own = Scalars(**frames[1].stamp(), values={"surprisal": 2.0})
    record(path, [*frames, RequestEnd(**frames[0].stamp()), Scalars(**cycle, step=3), own])
    recording = monitor.open(path)
    rows = [(row["request"], row["step"], row.get("surprisal")) for row in recording.rows()]
    assert rows == [("007", 3, None), ("=1+1", 3, 2.0)]
    export(Selection(recording), path.with_suffix(".csv"))
    with path.with_suffix(".csv").open(encoding="utf-8-sig") as file:
        assert [row["request"] for row in csv.DictReader(file)] == ["'007", "'=1+1"]
    lines = json_lines(cli("replay", path, "--json").stdout)
    assert [(line["type"], line["request"]) for line in lines] == [
        ("reading", "007"),
        ("reading", "=1+1"),
        ("request_end", "007"),
    ]


def test_info_shows_the_empty_cycles(path):
    record(path, generation(3, empty=4))
    assert "unmeasured 4 empty" in cli("info", path).stdout
