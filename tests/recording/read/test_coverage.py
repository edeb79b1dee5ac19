"""`info` agrees with the live counts, and says how much of the run was measured."""

import json
import signal

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from monitor.cli import main
from monitor.consumer.engine import Engine
from monitor.consumer.loop import Loop
from monitor.recording.write.recorder import Recorder
from monitor.records import Frame, Pulse, Status
from tests.recording.making import SETTINGS, Backlog, only, record, training
from tests.transport import peers


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def info(path):
    text, data = (CliRunner().invoke(main, ["info", str(path), *more]) for more in ([], ["--json"]))
    return text.stdout, json.loads(data.stdout)["streams"]


def watch(path, messages):
    shown = []
    loop = Loop(Engine(replace(SETTINGS, max_latency=1e6)), shown.append)
    loop.engine.recorder = Recorder(path, SETTINGS, emit=loop.post)
    loop.turn(Backlog(messages))
    loop.close()
    return only(Status, shown)[-1]


def pulse(state, **sent):
    return Pulse(run="run", producer="p0", time=0.0, state=state, sent=sent)


def test_frames_lost_after_the_last_reading_are_counted_alike(path):
    live = watch(path, [pulse("alive"), *training(7), pulse("ended", decoder=150, encoder=5)])
    text, streams = info(path)
    assert (live.dropped, [stream["dropped"] for stream in streams]) == (148, [143, 5])
    assert "complete" not in text
    assert "lacks the run's last frames" in text
    assert "7 of 150 cycles (4.6%)" in text


def test_a_producer_that_vanished_may_have_sent_more(path):
    watch(path, [*training(3), pulse("lost", decoder=3)])
    assert "may lack the run's last frames" in info(path)[0]


def test_invalid_frames_at_the_end_count_when_the_monitor_stops_first(path):
    frames = only(Frame, training(4))
    for frame in frames[2:]:
        frame.blocks[0].rows[:] = -1
    live = watch(path, frames)
    text, (stream,) = info(path)
    assert (live.invalid, stream["invalid"], "complete" in text) == (2, 2, True)


def test_info_gives_the_share_of_steps_that_were_measured(path):
    """Two micro-batches a step, of which every eighth is captured."""
    messages = [replace(m, step=m.cycle // 2) for m in training(40)]
    record(path, [m for m in messages if not isinstance(m, Frame) or m.cycle % 8 == 0])
    assert "5 of 20 steps (25%), 5 of 40 cycles (12.5%)" in info(path)[0]


def test_a_monitor_that_was_stopped_until_the_producer_closed_learns_what_was_sent():
    code = """
with Receiver(settings()) as receiver:
    messages = collect(receiver, is_last)
print(len(seqs(messages)), messages[-1].state, messages[-1].sent["decoder"], flush=True)
"""
    with peers.python(code) as watcher:
        with peers.Sender("run", peers.settings()) as sender:
            peers.wait_for(lambda: sender.watched)
            peers.send_frames(sender, 1)
            watcher.send_signal(signal.SIGSTOP)
            peers.send_frames(sender, 149, peers.MEBIBYTE)
        watcher.send_signal(signal.SIGCONT)
        received, state, sent = watcher.stdout.readline().split()
    assert (int(received) < 150, state, sent) == (True, "ended", "150")
