"""Real producers and monitors for tests, in this process or in another."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import zmq

from monitor.config import load_settings
from monitor.records import Frame, Pulse
from monitor.transport import wire
from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import make_frame, random_maps, wait_for

ROOT = Path(__file__).parents[2]
SMALL = random_maps(2, 6)
MEBIBYTE = np.zeros((128, 64, 64), np.float16)

_PRELUDE = """
import os, sys, time
from tests.transport.peers import *
"""


def settings(**overrides):
    return load_settings(overrides={key.replace("__", "."): v for key, v in overrides.items()})


def send_frames(sender, count, rows=SMALL, **fields):
    for cycle in range(count):
        sender.send(make_frame(rows, cycle, run=sender.run, producer=sender.producer, **fields))


@contextmanager
def connected(**overrides):
    """A sender, and a receiver that it has greeted."""
    with Receiver(settings()) as receiver, Sender("run", settings(**overrides)) as sender:
        wait_for(lambda: sender.watched)
        yield sender, receiver


def collect(receiver, last):
    """Messages, up to the batch in which one satisfies `last`."""
    messages = []

    def arrived():
        batch = receiver.receive(0.05)
        messages.extend(batch)
        return any(map(last, batch))

    wait_for(arrived)
    return messages


def is_last(message):
    return isinstance(message, Pulse) and message.state != "alive"


def only(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def seqs(messages):
    return [frame.seq for frame in only(Frame, messages)]


@contextmanager
def started(command, **options):
    """A process that is killed on the way out, whatever became of the test."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT} | options
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def python(code, **options):
    """A process that runs `code`, with this module's names in scope."""
    return started([sys.executable, "-c", _PRELUDE + code], **options)


def tell(process):
    """Let a process past its next `input()`."""
    print(file=process.stdin, flush=True)


def resident_bytes(pid="self"):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("VmRSS:")[1].split()[0])


def edited(message, **changes):
    """The encoded `message` with fields of its header changed, to anything at all."""
    header, payload = wire.encode(message)
    return [header[:4] + json.dumps(json.loads(header[4:]) | changes).encode(), payload]


class RawProducer:
    """Sends whatever bytes it is given."""

    def __init__(self):
        self._socket = zmq.Context().socket(zmq.ROUTER)
        self._socket.rcvtimeo = 60_000
        self.endpoint = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.context.destroy(linger=0)

    def greet(self):
        self._monitor, _ = self._socket.recv_multipart()
        self.send(wire.encode(Pulse(run="run", producer="p0", time=0.0)))

    def send(self, parts):
        self._socket.send_multipart([self._monitor, *parts], copy=False)

    def end(self, **sent):
        self.send(wire.encode(Pulse(run="run", producer="p0", time=9.0, state="ended", sent=sent)))
