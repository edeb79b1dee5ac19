from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.config import load_settings
from monitor.consumer.engine import Engine
from monitor.errors import RecordingError
from monitor.records import Event, Frame, Pulse, Reading, Scalars
from monitor.replay.publish import publish
from monitor.transport.zmq.receiver import Receiver
from tests.recording.making import SETTINGS, generation, only, record, training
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
