import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from monitor.records import Event, Frame, Pulse, Scalars
from monitor.transport.zmq import flow
from monitor.transport.zmq.discovery import live_runs
from monitor.transport.zmq.receiver import INBOX_BYTES, Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import make_frame, wait_for
from tests.transport.peers import (
    MEBIBYTE,
    SMALL,
    collect,
    connected,
    is_last,
    only,
    python,
    resident_bytes,
    send_frames,
    seqs,
    settings,
    tell,
)

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@contextmanager
def stalled_monitor(sender):
    joins = sender.joins
    with python("receiver = Receiver(settings())\ninput()") as process:
        wait_for(lambda: sender.joins > joins)
        process.send_signal(signal.SIGSTOP)
        yield process


def test_watched_and_joins_follow_the_monitors():
    with Sender("run", settings()) as sender:
        assert (sender.watched, sender.joins) == (False, 0)
        with Receiver(settings()), Receiver(settings()):
            wait_for(lambda: sender.joins == 2)
            assert sender.watched
        wait_for(lambda: not sender.watched)


def test_a_late_joiner_first_hears_how_many_frames_came_before():
    with Sender("run", settings()) as sender:
        send_frames(sender, 5)
        with Receiver(settings()) as receiver:
            pulse = collect(receiver, bool)[0]
            send_frames(sender, 1)
            (frame,) = only(Frame, collect(receiver, lambda message: isinstance(message, Frame)))
    assert (pulse.state, pulse.sent) == ("alive", {"decoder": 5})
    assert (frame.seq, frame.dropped) == (5, 0)


def test_the_caller_may_reuse_its_arrays_at_once():
    frame = make_frame(MEBIBYTE + 0.5)
    with connected() as (sender, receiver):
        sender.send(frame)
        frame.blocks[0].rows[:] = 0
        sender.close()
        (got,) = only(Frame, collect(receiver, is_last))
    assert (got.blocks[0].rows == 0.5).all()


def test_threads_may_send_at_once():
    with connected(lossless=True) as (sender, receiver):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: send_frames(sender, 200, stream=f"s{n % 2}"), range(4)))
        sender.close()
        frames = only(Frame, collect(receiver, is_last))
    for stream in "s0", "s1":
        assert [frame.seq for frame in frames if frame.stream == stream] == list(range(400))


@pytest.mark.parametrize(("rows", "count"), [(MEBIBYTE, 300), (SMALL, 5000)], ids=["1MiB", "tiny"])
def test_a_slow_monitor_misses_frames_but_no_event_and_can_count_them(rows, count):
    stamp = make_frame(SMALL).stamp()
    with connected() as (sender, receiver):
        send_frames(sender, count, rows)
        sender.send(Scalars(**stamp))
        sender.send(Event(**stamp, kind="note", message="kept"))
        messages = collect(receiver, lambda message: isinstance(message, Event))
        queued = only(Frame, messages)
        messages += collect(receiver, lambda message: isinstance(message, Pulse))

        def one_more_arrives():
            send_frames(sender, 1)
            messages.extend(receiver.receive(0.05))
            return seqs(messages)[-1] >= count

        wait_for(one_more_arrives)
    frames = only(Frame, messages)
    held = sum(flow.cost(frame.nbytes) for frame in queued[2:])
    assert held <= flow.QUEUE_BYTES + INBOX_BYTES
    assert len(only(Scalars, messages)) == 1
    assert frames[-1].dropped > 0
    assert len(frames) + frames[-1].dropped == frames[-1].seq + 1


@linux
def test_a_stalled_monitor_leaves_memory_flat():
    with Sender("run", settings()) as sender, stalled_monitor(sender):
        before = resident_bytes()
        send_frames(sender, 500, MEBIBYTE)
        assert resident_bytes() - before < flow.QUEUE_BYTES + (16 << 20)


def test_a_stalled_monitor_takes_nothing_from_another():
    with connected() as (sender, receiver), stalled_monitor(sender):
        for seq in range(60):
            send_frames(sender, 1, MEBIBYTE)
            (frame,) = only(Frame, collect(receiver, lambda message: isinstance(message, Frame)))
            assert (frame.seq, frame.dropped) == (seq, 0)


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:*"])
def test_a_stalled_monitor_does_not_hold_up_the_exit(endpoint):
    host = f"""
sender = Sender("run", settings(endpoint={endpoint!r}))
print(sender.endpoint, flush=True)
wait_for(lambda: sender.watched)
print(flush=True)
input()
send_frames(sender, 100, MEBIBYTE)
"""
    with python(host) as producer:
        target = producer.stdout.readline().strip()
        with python(f"receiver = Receiver(settings(), [{target!r}])\ninput()") as monitor:
            producer.stdout.readline()
            monitor.send_signal(signal.SIGSTOP)
            tell(producer)
            assert producer.wait(30) == 0
    assert list(Path(settings().runtime_dir).iterdir()) == []


@linux
def test_an_unwatched_sender_never_wakes():
    before = set(threading.enumerate())
    with Sender("run", settings()):
        (thread,) = set(threading.enumerate()) - before
        status = Path(f"/proc/self/task/{thread.native_id}/status")

        def stays_asleep():
            switches = status.read_text().split("voluntary_ctxt_switches", 1)[1]
            thread.join(3 * flow.PULSE_SECONDS)
            return status.read_text().endswith(switches)

        wait_for(stays_asleep, timeout=10)


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:*"])
def test_lossless_delivers_every_frame_of_a_program_that_just_exits(endpoint):
    host = f"""
sender = Sender("run", settings(lossless=True, endpoint={endpoint!r}))
print(sender.endpoint, flush=True)
wait_for(lambda: sender.watched)
send_frames(sender, 120, MEBIBYTE)
"""
    with python(host) as producer:
        target = producer.stdout.readline().strip()
        with Receiver(settings(), [target]) as receiver:
            # A pause longer than an ordinary sender would wait, with the tail still unread.
            with pytest.raises(subprocess.TimeoutExpired):
                producer.wait(2)
            messages = collect(receiver, is_last)
            assert producer.wait() == 0
    assert seqs(messages) == list(range(120))
    assert all(frame.lossless for frame in only(Frame, messages))
    assert messages[-1].state == "ended"


@pytest.mark.parametrize("count", [100, 1], ids=["in send", "in close"])
def test_a_lossless_wait_ends_when_the_monitor_dies(count):
    def work():
        send_frames(sender, count, MEBIBYTE)
        sender.close()

    sender = Sender("run", settings(lossless=True))
    host = threading.Thread(target=work)
    with stalled_monitor(sender):
        host.start()
        host.join(1.2)
        assert host.is_alive()
    host.join(30)
    assert not host.is_alive()


LAUNCHED = """
sender = Sender("run", settings())
print(flush=True)
sender.wait_for_launcher()
send_frames(sender, 3)
"""


def test_a_launched_program_that_ends_at_once_loses_nothing(monkeypatch):
    monkeypatch.setenv("PHI_LAUNCHER", str(os.getpid()))
    with python(LAUNCHED) as producer:
        producer.stdout.readline()
        with Receiver(settings(), launcher=os.getpid()) as receiver:
            assert producer.wait() == 0
            assert seqs(collect(receiver, is_last)) == [0, 1, 2]


@pytest.mark.parametrize("how", ["dies", "leaves"])
def test_the_wait_for_a_launcher_ends_when_it(how, monkeypatch, tmp_path):
    (file := tmp_path / "watching").touch()
    with python("input()") as launcher:
        monkeypatch.setenv("PHI_LAUNCHER", str(launcher.pid))
        monkeypatch.setenv("PHI_LAUNCHER_FILE", str(file))
        with python(LAUNCHED) as producer:
            producer.stdout.readline()
            (launcher.kill if how == "dies" else file.unlink)()
            assert producer.wait(30) == 0


def test_a_forked_child_is_inert_and_leaves_its_parent_sending():
    host = """
sender = Sender("run", settings(lossless=True))
wait_for(lambda: sender.watched)
send_frames(sender, 1)
if not (child := os.fork()):
    send_frames(sender, 5, stream="child")
    sender.close()
    sys.exit(sender.watched)
assert os.waitpid(child, 0)[1] == 0
assert len(os.listdir(settings().runtime_dir)) == 2
send_frames(sender, 1)
"""
    with Receiver(settings()) as receiver, python(host) as producer:
        messages = collect(receiver, is_last)
        assert producer.wait() == 0
    assert seqs(messages) == [0, 1]


def test_a_forked_child_does_not_keep_its_dead_parents_port():
    host = """
sender = Sender("run", settings(endpoint="tcp://127.0.0.1:*"))
os.fork() or print(sender.endpoint, flush=True)
sys.stdin.read()
"""
    with python(host) as producer:
        endpoint = producer.stdout.readline().strip()
        producer.kill()
        producer.wait()
        with Sender("again", settings(endpoint=endpoint)):
            assert [run.name for run in live_runs(settings())] == ["again"]


def test_a_multiprocessing_worker_ends_its_own_run():
    host = """
import multiprocessing
def work():
    sender = Sender("run", settings())
    wait_for(lambda: sender.watched)
    send_frames(sender, 2)
multiprocessing.get_context("fork").Process(target=work).start()
"""
    with Receiver(settings()) as receiver, python(host):
        messages = collect(receiver, is_last)
    assert (seqs(messages), messages[-1].state) == ([0, 1], "ended")


@pytest.mark.parametrize("action", ["raise KeyboardInterrupt", "sender.close()"])
def test_a_signal_in_the_middle_of_a_send_still_ends_the_run(action):
    host = f"""
import signal
def handle(*_):
    {action}
sender = Sender("run", settings(lossless=True))
wait_for(lambda: sender.watched)
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.05)
frame = make_frame(SMALL)
try:
    while sender.watched:
        sender.send(frame)
except KeyboardInterrupt:
    pass
"""
    with Receiver(settings()) as receiver, python(host) as producer:
        messages = collect(receiver, is_last)
        assert producer.wait() == 0
    assert messages[-1].state == "ended"


@linux
def test_closing_gives_back_every_thread_and_descriptor():
    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    before = held()
    for _ in range(3):
        with connected(endpoint="tcp://127.0.0.1:*") as (sender, _):
            sender.close()
        send_frames(sender, 1)
    wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
