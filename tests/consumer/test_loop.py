from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer import engine
from monitor.consumer.engine import Engine
from monitor.consumer.loop import Loop
from monitor.consumer.recent import Recent
from monitor.records import Estimates, Event, Pulse, Reading, Status
from monitor.window import assemble
from tests.recording.making import generation, serving
from tests.support import make_frame, random_maps

MAPS = random_maps(1, 4)


class Backlog(list):
    def receive(self, timeout):
        return self


def one_turn(messages, **settings):
    shown = []
    Loop(Engine(Settings(device="cpu", **settings)), shown.append).turn(Backlog(messages))
    return [r for r in shown if isinstance(r, Reading)], [r for r in shown if isinstance(r, Status)]


def test_a_backlog_within_the_bound_is_measured_whole():
    readings, (status,) = one_turn([make_frame(MAPS, cycle) for cycle in range(4)], max_latency=1e6)
    assert (len(readings), status.state, status.skipped) == (4, "live", 0)


def test_past_the_bound_each_stream_jumps_to_its_newest():
    frames = [make_frame(MAPS, cycle, stream=stream) for cycle in range(3) for stream in "ab"]
    readings, (status,) = one_turn(frames, max_latency=1e-12)
    assert [(r.stream, r.cycle, r.skipped, r.gap) for r in readings] == [
        ("a", 2, 2, True),
        ("b", 2, 2, True),
    ]
    assert (status.received, status.skipped) == (6, 4)


def test_past_the_bound_each_request_jumps_to_its_newest():
    frames = [make_frame(MAPS, seq // 2, seq=seq, request="ab"[seq % 2]) for seq in range(5)]
    readings, _ = one_turn(frames, max_latency=1e-12)
    assert [(r.request, r.cycle, r.gap) for r in readings] == [("b", 1, True), ("a", 2, True)]


def test_empty_cycles_are_counted_by_stream_in_readings_and_by_run_in_the_status():
    frames = [make_frame(MAPS, empty=2), make_frame(MAPS, stream="encoder", empty=1)]
    readings, (status,) = one_turn(frames)
    assert ([reading.empty for reading in readings], status.empty) == ([2, 1], 3)
    ends = [Pulse(run="run", producer=p, time=1, state="ended", empty=5) for p in ("p0", "p1")]
    _, statuses = one_turn([*frames, make_frame(MAPS, producer="p1"), *ends])
    assert [status.empty for status in statuses] == [5, 10]


@pytest.mark.parametrize("linked", [True, False])
def test_the_recent_past_is_kept_by_request(linked):
    loop = Loop(Engine(Settings(device="cpu", max_latency=1e6)), lambda record: None)
    loop.recent, messages = Recent(None), serving([20] * 3, linked=linked)
    loop.turn(Backlog(messages))
    key = messages[0].key
    for number in range(3):
        alone = assemble(generation(20, seed=number)[:16]).blocks[0]
        assert np.array_equal(loop.recent.maps(key, 15, f"r{number}").rows, alone.rows)
    assert loop.recent.maps(key, 15) is None


def test_lossless_frames_are_never_skipped():
    frames = [make_frame(MAPS, cycle, lossless=True) for cycle in range(4)]
    assert len(one_turn(frames, max_latency=1e-12)[0]) == 4


@pytest.mark.parametrize(
    ("state", "note"), [("ended", None), ("lost", "the producer vanished without closing")]
)
def test_a_run_ends_with_its_last_producer_and_keeps_their_counts(state, note):
    first = Pulse(run="run", producer="p0", time=1, state="ended", sent={"decoder": 3})
    last = replace(first, producer="p1", state=state)
    frames = [make_frame(MAPS), make_frame(MAPS, producer="p1")]
    _, (one_left, none_left) = one_turn([*frames, first, last])
    assert (one_left.state, none_left.state, none_left.note) == ("live", "ended", note)
    assert (none_left.received, none_left.dropped) == (2, 4)


def test_a_run_that_sends_only_probes_is_live():
    probe = Estimates(run="mlp", stream="model", cycle=0, time=0, kind="probe", rows=())
    assert one_turn([probe])[1][0].state == "live"


def unread(**stamp):
    event = Event(**make_frame(MAPS, 1).stamp(), kind="invalid_frame", message="cut short")
    return replace(event, **stamp)


@pytest.mark.parametrize("event", [unread(), unread(stream="", cycle=0)])
def test_a_frame_that_could_not_be_decoded_is_invalid_and_not_dropped(event):
    (_, last), (status,) = one_turn([make_frame(MAPS), event, make_frame(MAPS, 3)], max_latency=1e6)
    assert (last.invalid, last.dropped, last.gap) == (1, 1, True)
    assert (status.received, status.invalid, status.dropped) == (3, 1, 1)


def test_stray_bytes_excuse_no_later_drop():
    frames = [make_frame(MAPS, cycle) for cycle in (0, 1, 3)]
    readings, _ = one_turn([frames[0], unread(stream=""), *frames[1:]], max_latency=1e6)
    assert [(r.invalid, r.dropped) for r in readings] == [(0, 0), (1, 0), (1, 1)]


def test_bytes_of_no_known_stream_count_for_the_run():
    frames = [make_frame(MAPS, stream=stream) for stream in "ab"]
    assert one_turn([*frames, unread(stream="")])[1][0].invalid == 1


def test_an_error_in_measuring_costs_only_its_frame(monkeypatch):
    def measure(frame, *rest, real=engine.measure):
        if frame.cycle in (1, 2):
            raise RuntimeError("no convergence")
        return real(frame, *rest)

    monkeypatch.setattr(engine, "measure", measure)
    frames = [make_frame(MAPS, cycle) for cycle in range(4)]
    _, event, last = Engine(Settings(device="cpu")).process(frames)
    assert event.message == "cycle 1 was not measured: RuntimeError: no convergence"
    assert (last.cycle, last.invalid, last.gap) == (3, 2, True)


def test_an_output_that_fails_is_turned_off_and_the_others_go_on():
    broken, sound, shown = Mock(**{"write.side_effect": KeyError("k")}), Mock(), []
    loop = Loop(Engine(Settings(device="cpu", max_latency=1e6)), shown.append)
    loop.outputs += broken, sound
    loop.turn(Backlog(make_frame(MAPS, cycle) for cycle in range(3)))
    loop.close()
    (event,) = [record for record in shown if isinstance(record, Event)]
    assert (event.kind, "KeyError: 'k'" in event.message) == ("output_failed", True)
    assert (broken.write.call_count, sound.write.call_count) == (1, len(shown))
    assert (len(shown), broken.close.call_count, sound.close.call_count) == (5, 1, 1)
