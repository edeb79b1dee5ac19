import signal
import threading
from contextlib import ExitStack

import pytest

from monitor.errors import TransportError
from monitor.records import Event, Frame, Pulse, RequestEnd
from monitor.transport import wire
from monitor.transport.zmq import flow
from monitor.transport.zmq.receiver import INBOX_BYTES, Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import make_frame, wait_for
from tests.transport.peers import (
    SMALL,
    RawProducer,
    collect,
    connected,
    edited,
    is_last,
    only,
    python,
    send_frames,
    seqs,
    settings,
)

ONE_FRAME = """
sender = Sender("run", settings())
wait_for(lambda: sender.watched)
send_frames(sender, 1)
"""


def is_frame(message):
    return isinstance(message, Frame)


def test_a_name_takes_that_run_alone_whenever_it_starts():
    with Sender("run-70", settings()) as other, Receiver(settings(), ["run-7"]) as receiver:
        for _ in range(2):
            with Sender("run-7", settings()) as sender:
                wait_for(lambda sender=sender: sender.watched)
            assert {message.producer for message in collect(receiver, is_last)} == {sender.producer}
        assert other.joins == 0


def test_a_launcher_takes_only_its_own_runs(monkeypatch):
    with Sender("other", settings()) as other:
        monkeypatch.setenv("PHI_LAUNCHER", "4242")
        with Sender("mine", settings()) as mine, Receiver(settings(), launcher=4242):
            wait_for(lambda: mine.watched)
        assert other.joins == 0


def test_an_endpoint_is_joined_before_it_exists_and_after_each_restart():
    endpoint = f"ipc://{settings().runtime_dir}/chosen"
    with Receiver(settings(), [endpoint]) as receiver:
        for _ in range(2):
            with Sender("run", settings(endpoint=endpoint)) as sender:
                wait_for(lambda sender=sender: sender.watched)
                send_frames(sender, 2)
            assert seqs(collect(receiver, is_last)) == [0, 1]


def test_a_killed_producer_is_reported_lost_after_its_frames():
    with Receiver(settings()) as receiver, python(ONE_FRAME + "input()") as process:
        (frame,) = only(Frame, collect(receiver, is_frame))
        process.kill()
        pulse = collect(receiver, is_last)[-1]
    assert (pulse.state, pulse.producer, pulse.sent) == ("lost", frame.producer, {"decoder": 1})


def test_a_killed_producer_is_lost_even_while_its_forked_child_lives():
    code = ONE_FRAME + "os.fork() or print('forked', flush=True)\nsys.stdin.read()"
    with Receiver(settings()) as receiver, python(code) as process:
        process.stdout.readline()
        process.kill()
        assert collect(receiver, is_last)[-1].state == "lost"


def test_a_stopped_producer_is_not_given_up():
    with Receiver(settings()) as receiver, python(ONE_FRAME + "input()") as process:
        collect(receiver, is_frame)
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: not receiver.receive(1.5))
        process.send_signal(signal.SIGCONT)
        assert collect(receiver, bool)[0].state == "alive"


def test_a_flood_from_some_producers_does_not_keep_another_waiting():
    with ExitStack() as stack, Receiver(settings()) as receiver:
        *loud, quiet = [stack.enter_context(Sender(f"run{n}", settings())) for n in range(6)]
        wait_for(lambda: all(sender.watched for sender in (*loud, quiet)))
        for sender in loud:
            send_frames(sender, flow.QUEUE_MESSAGES)
        send_frames(quiet, 1)
        quiet.close()
        batches = [only(Frame, receiver.receive()) for _ in range(5)]
    runs = [frame.run for batch in batches for frame in batch]
    assert max(map(len, batches)) <= INBOX_BYTES // flow.cost(0)
    assert len(runs) - runs.index(quiet.run) > flow.QUEUE_MESSAGES


def test_bad_messages_become_events_on_their_own_cycle_where_that_is_known():
    first, second = make_frame(SMALL, 5), make_frame(SMALL, 6)
    with RawProducer() as producer, Receiver(settings(), [producer.endpoint]) as receiver:
        producer.greet()
        for parts in wire.encode(first), wire.encode(first), [b"?"], edited(second, heads=[9]):
            producer.send(parts)
        producer.send(wire.encode(second))
        producer.end()
        messages = collect(receiver, is_last)
    events = only(Event, messages)
    assert [(e.kind, e.run, e.producer, e.stream, e.cycle) for e in events] == [
        ("invalid_frame", "run", "p0", "decoder", 5),
        ("invalid_frame", "run", "p0", "", 0),
        ("invalid_frame", "run", "p0", "decoder", 6),
    ]
    assert "out of order" in events[0].message
    assert seqs(messages) == [5, 6]


def test_an_ended_run_ends_once():
    with connected() as (sender, receiver):
        sender.close()
        messages = collect(receiver, is_last) + receiver.receive(0.5)
    assert [pulse.state for pulse in only(Pulse, messages) if is_last(pulse)] == ["ended"]


def test_closing_wakes_a_waiting_caller():
    receiver = Receiver(settings())
    waiting = threading.Thread(target=receiver.receive, args=(1000,))
    waiting.start()
    receiver.close()
    waiting.join()
    receiver.close()
    assert receiver.receive() == []


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("tcp://127.0.0.1", "tcp://HOST:PORT"),
        ("tcp://127.0.0.1:*", "needs the producer's port"),
        ("tcp://127.0.0.1:70000", "past the highest"),
        ("ipc://", "ipc://PATH"),
    ],
)
def test_a_malformed_endpoint_is_refused(target, cause):
    with pytest.raises(TransportError, match=cause):
        Receiver(settings(), [target])


def test_frames_name_their_requests_frame_before_until_its_end():
    with connected() as (sender, receiver):
        for request in "a", "b", "a", None, "b", "end", "b", None:
            frame = make_frame(SMALL, request=request, producer=sender.producer)
            end = RequestEnd(**frame.stamp() | {"request": "b"})
            sender.send(end if request == "end" else frame)
        sender.empty += 2
        sender.close()
        messages = collect(receiver, is_last)
    assert seqs(messages) == list(range(7))
    assert [f.previous for f in only(Frame, messages)] == [None, None, 0, None, 1, None, None]
    assert (only(RequestEnd, messages), messages[-1].empty) == ([end], 2)


def test_a_message_of_a_later_type_is_passed_over_in_silence():
    with RawProducer() as producer, Receiver(settings(), [producer.endpoint]) as receiver:
        producer.greet()
        producer.send(edited(make_frame(SMALL), type="picture"))
        producer.send(wire.encode(make_frame(SMALL)))
        producer.end()
        assert [type(each) for each in collect(receiver, is_last)] == [Pulse, Frame, Pulse]
