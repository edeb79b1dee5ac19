"""A relay stands for an SSH tunnel: it accepts whether or not anything is at its far end."""

from contextlib import ExitStack, contextmanager

from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import wait_for
from tests.transport.peers import collect, is_last, python, send_frames, seqs, settings

RELAY = """
import contextlib, select, socket
near = socket.create_server(("127.0.0.1", {port}))
print(near.getsockname()[1], flush=True)
while True:
    with near.accept()[0] as a, socket.socket(socket.AF_UNIX) as b, contextlib.suppress(OSError):
        b.connect({far!r})
        while data := (source := select.select([a, b], [], [])[0][0]).recv(1 << 16):
            (b if source is a else a).sendall(data)
"""


@contextmanager
def tunnel(far, port=0):
    with python(RELAY.format(far=far, port=port)) as process:
        yield int(process.stdout.readline())


def test_a_monitor_outlasts_an_empty_tunnel_and_a_broken_one():
    far = f"{settings().runtime_dir}/far"
    with ExitStack() as stack:
        with tunnel(far) as port:
            receiver = stack.enter_context(Receiver(settings(), [f"tcp://127.0.0.1:{port}"]))
            assert "no producer is behind" in collect(receiver, bool)[0].message
            sender = stack.enter_context(Sender("run", settings(endpoint=f"ipc://{far}")))
            assert collect(receiver, bool)[0].run == "run"
        assert collect(receiver, is_last)[-1].state == "lost"
        wait_for(lambda: not sender.watched)
        send_frames(sender, 2)
        with tunnel(far, port):
            wait_for(lambda: sender.watched)
            send_frames(sender, 2)
            sender.close()
            assert seqs(collect(receiver, is_last)) == [2, 3]
