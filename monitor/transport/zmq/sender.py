"""The producer's end of the wire, which runs in the user's process.

Messages leave from the caller's thread, because handing each to another Python thread would cost
the host more than sending it. One thread greets monitors and sends pulses; unwatched, it sleeps.
"""

import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Self

import zmq
from msgspec.structs import replace

from monitor.config import Settings
from monitor.lru import remember
from monitor.records import Frame, Message, Pulse, RequestEnd
from monitor.transport import wire
from monitor.transport.zmq import discovery, flow
from monitor.transport.zmq.outlet import Outlet

_CLOSE_SECONDS = 0.7
_LAUNCHER_SECONDS = 60.0
_RECHECK_SECONDS = 0.05
_MOST_REQUESTS = 4096


class Sender:
    """Sends one producer's messages to every monitor that watches it. Thread-safe."""

    _gave_up = -math.inf
    """When a sender of this process last closed without hearing from a monitor."""

    def __init__(self, run: str, settings: Settings) -> None:
        # A name from the command line may hold bytes that are not text.
        self.run = run.encode(errors="replace").decode()
        self.producer = secrets.token_hex(8)
        self.watched = False
        """Whether any monitor is connected. Without one there is no need to capture."""
        self.joins = 0
        """Rises with each new monitor, which needs a whole window to start from."""
        self.calls = 0
        """For the producer to raise at each call of its model."""
        self.empty = 0
        """For the producer to raise at each cycle that has no real token."""
        self._lossless = settings.lossless
        self._started = time.monotonic()
        self._monitors: dict[bytes, flow.Backlog] = {}
        self._sent: dict[str, int] = {}
        self._newest: dict[tuple[str, str | None], int] = {}
        """The last `seq` of each open request, by stream and id."""
        self._ended = False
        # Ctrl-C in a condition's own `with`, which is Python code, would leave it locked.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._outlet = Outlet(self.run, self.producer, settings)
        self.endpoint = str(self._outlet.endpoint)
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._serve, name="phi-monitor sender", daemon=True)
        self._thread.start()
        # Unlike atexit, this also runs at the end of a multiprocessing worker.
        self._at_exit = Finalize(None, self.close, exitpriority=-10)
        _open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def now(self) -> float:
        """Seconds since this producer started."""
        return time.monotonic() - self._started

    def send(self, message: Message) -> None:
        """Send a copy of `message`. A monitor that is behind misses it, unless `lossless`."""
        is_frame = isinstance(message, Frame)
        with self._lock:
            if self.watched:
                self._read_requests()
            if self._lossless:
                self._wait(lambda: all(backlog.has_room(is_frame) for backlog in self._backlogs))
            if self._ended:
                return
            if isinstance(message, Frame):
                self._send_frame(message)
                return
            if isinstance(message, RequestEnd):
                self._newest.pop((message.stream, message.request), None)
            for address, backlog in list(self._monitors.items()):
                if backlog.has_room(is_frame):
                    self._post(address, wire.encode_header(message))

    def wait_for_launcher(self) -> None:
        """Under `run` or `demo`, wait until the monitor is there, so that it sees cycle 0."""
        with self._lock:
            self._wait(
                lambda: self.joins > 0 or self._ended or not discovery.launcher_is_watching(),
                math.inf if self._lossless else _LAUNCHER_SECONDS,
            )

    def close(self) -> None:
        """Say that the run has ended. Takes under a second, unless `lossless`."""
        with self._lock:
            if self._ended:
                return
            self._ended = True
        try:
            self._say_goodbye()
        finally:
            self._release()

    @property
    def _backlogs(self) -> list[flow.Backlog]:
        """A copy, since a signal handler may close the sender in the middle of a loop."""
        return list(self._monitors.values())

    def _say_goodbye(self) -> None:
        with self._lock:
            self._pulse(*self._monitors)
            self._read_requests()
            # ZeroMQ's linger can lose the last bytes, so wait until each monitor reports them.
            if not self._wait(
                lambda: all(backlog.empty for backlog in self._backlogs), self._patience()
            ):
                Sender._gave_up = time.monotonic()

    def _patience(self) -> float:
        if self._lossless:
            return math.inf
        # A process with several senders waits for a stalled monitor once, not once for each.
        return _RECHECK_SECONDS if time.monotonic() < self._gave_up + 1 else _CLOSE_SECONDS

    def _release(self) -> None:
        _open.discard(self)
        self._at_exit.cancel()
        with self._lock:
            self._monitors.clear()
            self.watched = False
            os.write(self._stop, b".")
            # Unlike a join, this frees the lock even if a signal handler closes in mid-send.
            while self._thread.is_alive():
                self._changed.wait(0.001)
            self._outlet.close(self._state())
        os.close(self._stop)
        os.close(self._stopped)

    def _send_frame(self, frame: Frame) -> None:
        seq = self._sent.get(frame.stream, 0)
        self._sent[frame.stream] = seq + 1
        previous = self._newest.get((frame.stream, frame.request))
        if frame.request is not None:
            remember(self._newest, (frame.stream, frame.request), seq, _MOST_REQUESTS)
        payload = None
        for address, backlog in list(self._monitors.items()):
            if backlog.has_room(is_frame=True):
                dropped = backlog.dropped[frame.stream]
                numbered = replace(
                    frame, seq=seq, previous=previous, dropped=dropped, lossless=self._lossless
                )
                header = wire.encode_header(numbered)
                payload = payload or wire.encode_payload(frame)
                if self._post(address, header, payload):
                    continue
            backlog.dropped[frame.stream] += 1

    def _pulse(self, *addresses: bytes) -> None:
        """Pulses go even to a monitor with no room: a failed send is how its death shows."""
        header = wire.encode_header(self._state())
        for address in addresses:
            self._post(address, header)

    def _state(self) -> Pulse:
        return Pulse(
            run=self.run,
            producer=self.producer,
            time=self.now(),
            state="ended" if self._ended else "alive",
            sent=self._sent,
            calls=self.calls,
            empty=self.empty,
        )

    def _post(self, address: bytes, header: bytes, payload: wire.Buffer = b"") -> bool:
        try:
            queued = self._outlet.send(address, header, payload)
        except ConnectionError:
            self._monitors.pop(address, None)
            self.watched = bool(self._monitors)
            return False
        if queued and (backlog := self._monitors.get(address)):
            backlog.add(bool(payload), len(header) + len(payload))
        return queued

    def _read_requests(self) -> None:
        while request := self._outlet.request():
            address, word = request
            if backlog := self._monitors.get(address):
                backlog.settle(int(word) if word.isdigit() and len(word) < 20 else 0)
            elif word == flow.HELLO:
                self._monitors[address] = flow.Backlog()
                self.joins += 1
                self.watched = True
                self._pulse(address)

    def _wait(self, condition: Callable[[], bool], seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and (left := deadline - time.monotonic()) > 0:
            self._changed.wait(min(left, _RECHECK_SECONDS))
        return condition()

    def _serve(self) -> None:
        poller = zmq.Poller()
        gate = self._outlet.gate
        for source in filter(None, (self._outlet.signal, self._stopped, gate)):
            poller.register(source, zmq.POLLIN)
        next_pulse = 0.0
        while True:
            with self._lock:
                if self.watched and self.now() >= next_pulse:
                    self._pulse(*self._monitors)
                    next_pulse = self.now() + flow.PULSE_SECONDS
                self._read_requests()  # Last, since a send can swallow the signal.
                self._changed.notify_all()
                timeout = max(0, math.ceil(1000 * (next_pulse - self.now())))
                watched = self.watched
            ready = dict(poller.poll(timeout if watched else None))
            if self._stopped in ready:
                return
            if gate in ready:
                self._outlet.admit()

    def _disown(self) -> None:
        self._lock = threading.RLock()  # The fork may have caught the old one held.
        self._changed = threading.Condition(self._lock)
        self._ended = True
        self._monitors = {}
        self.watched = False
        self._outlet.disown()


_open: set[Sender] = set()
_inherited: list[Sender] = []
"""Kept, so that a forked child never collects the parent's ZeroMQ objects."""


def _after_fork() -> None:
    while _open:
        _inherited.append(sender := _open.pop())
        sender._disown()


os.register_at_fork(after_in_child=_after_fork)
