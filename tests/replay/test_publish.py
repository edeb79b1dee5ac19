from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.config import load_settings
from monitor.consumer.engine import Engine
from monitor.errors import RecordingError
from monitor.records import Event, Frame, Pulse, Reading, RequestEnd, Scalars
from monitor.replay.publish import publish
from monitor.transport.zmq.receiver import Receiver
from tests.recording.making import SETTINGS, generation, only, record, serving, training
from tests.support import wait_for


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def watch(path, **options):
    """What a real receiver gets from publishing `path`."""
    settings, messages = replace(load_settings(), lossless=True), []

    def ended():
        messages.extend(receiver.receive(0.05))
        return any(pulse.state == "ended" for pulse in only(Pulse, messages))

    with ThreadPoolExecutor(1) as pool, Receiver(settings, ["run"]) as receiver:
        done = pool.submit(publish, monitor.open(path), settings, speed=1e6, tell=print, **options)
        wait_for(ended)
        done.result()
    return messages


def values(records):
    return [(each.cycle, each.phi, each.phi_ema, each.dphi_dt) for each in only(Reading, records)]


def test_a_watcher_measures_what_was_measured_live_even_across_a_gap(path):
    frames = generation()
    live = record(path, frames[:30] + frames[33:])
    messages = watch(path)
    assert values(Engine(SETTINGS).process(messages)) == values(live)
    assert only(Frame, messages)[20].blocks[0].size == 1


@pytest.mark.parametrize("linked", [True, False])
def test_interleaved_requests_and_their_ends_are_sent_as_they_came(path, linked):
    sent = serving([60, 25, 50, 45], linked=linked)
    live = record(path, sent[:40] + sent[41:])
    messages = watch(path)
    again = Engine(SETTINGS).process(messages)
    assert values(again) == values(live)
    assert [(type(r), r.request) for r in again] == [(type(r), r.request) for r in live]
    assert {frame.blocks[0].size for frame in only(Frame, messages)} == {1}
    assert len(only(RequestEnd, messages)) == 4


def test_starting_midway_sends_each_requests_whole_window_first(path):
    record(path, serving([60, 25, 50, 45]))
    frames = only(Frame, watch(path, start=40))
    assert [frame.blocks[0].size for frame in frames[:6]] == [8, 8, 8, 1, 1, 1]
    for frame in frames[:3]:
        expected = monitor.open(path).maps(40, request=frame.request)
        assert np.array_equal(frame.blocks[0].rows, expected)


def test_starting_midway_sends_a_whole_window_first(path):
    record(path, generation())
    first = only(Frame, watch(path, start=40))[0]
    assert first.cycle == 40
    assert np.array_equal(first.blocks[0].rows, monitor.open(path).maps(40))


def test_scalars_and_the_producers_events_are_sent_but_not_the_old_monitors(path):
    messages = list(training(3))
    events = [
        Event(**messages[-1].stamp(), kind=kind, message="") for kind in ("collapse", "capture_off")
    ]
    record(path, messages + events)
    received = watch(path)
    assert [each.values for each in only(Scalars, received)] == [
        each.values for each in messages[1::2]
    ]
    assert [event.kind for event in only(Event, received)] == ["capture_off"]


def test_a_readings_only_file_is_refused(path):
    record(path, generation(3), readings_only=True)
    with pytest.raises(RecordingError, match="no attention maps"):
        publish(monitor.open(path), SETTINGS, tell=print)
