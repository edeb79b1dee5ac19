"""The monitor's end of the wire: finds producers, connects to them and gathers their messages."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

import zmq

from monitor.config import Settings
from monitor.errors import TransportError
from monitor.records import Message, notice
from monitor.transport.zmq import curve, discovery, endpoints, flow
from monitor.transport.zmq.endpoints import Endpoint, Ipc, Tcp
from monitor.transport.zmq.link import Link

INBOX_BYTES = 2 * flow.QUEUE_BYTES

_SCAN_SECONDS = 0.2
_TEND_SECONDS = 0.1
_SILENT_SECONDS = 1.0
_REFUSALS_BELIEVED = 3  # One failed handshake may be only a producer that was exiting.


class Receiver:
    """Receives from the runs that `targets` name, by name or endpoint, as they come and go.

    With no targets it takes every local run, or only those started under `launcher`.
    """

    def __init__(
        self, settings: Settings, targets: Sequence[str] = (), *, launcher: int | None = None
    ) -> None:
        self._endpoints = {_parse(target) for target in targets if endpoints.is_endpoint(target)}
        self._names = {target for target in targets if not endpoints.is_endpoint(target)}
        self._launcher = launcher
        remote = any(isinstance(endpoint, Tcp) for endpoint in self._endpoints)
        self._keys = curve.client_keys(settings) if remote else None
        self._folder = discovery.runtime_folder(settings) if self._names or not targets else None
        self._links: dict[Endpoint, Link] = {}
        self._entries: dict[Endpoint, discovery.HeldEntry] = {}
        self._refusals: Counter[Endpoint] = Counter()
        self._inbox: list[Message] = []
        self._inbox_bytes = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._poller = zmq.Poller()
        self._scan()
        self._thread = threading.Thread(target=self._tend, name="phi-monitor receiver", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def receive(self, timeout: float = 0.0) -> list[Message]:
        """What is waiting, up to `INBOX_BYTES`, after at most `timeout` seconds for the first."""
        deadline = time.monotonic() + timeout
        with self._lock:
            while not self._closed.is_set():
                left = 0.0 if self._inbox else deadline - time.monotonic()
                self._gather(min(max(left, 0.0), _TEND_SECONDS))
                if self._inbox or left <= 0:
                    break
            messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
        return messages

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        with self._lock:
            while self._links:
                self._links.popitem()[1].close()
            while self._entries:
                self._entries.popitem()[1].close()
            self._context.term()

    def _tend(self) -> None:
        """While the caller is busy, still join new runs and let ending ones go."""
        while not self._closed.wait(_TEND_SECONDS):
            if self._lock.acquire(blocking=False):
                try:
                    self._gather(0.0)
                finally:
                    self._lock.release()

    def _gather(self, timeout: float) -> None:
        if time.monotonic() >= self._next_scan:
            self._scan()
        if not self._links:
            self._closed.wait(timeout)
            return
        ready = dict(self._poller.poll(round(1000 * timeout)))
        links = list(self._links.values())
        self._take_turns([link for link in links if link.socket in ready])
        for link in links:
            if (link.events in ready or link.ending) and link.is_over():
                self._drop(link)

    def _take_turns(self, links: list[Link]) -> None:
        """One message from each in turn, starting with whichever has waited longest."""
        links.sort(key=lambda link: link.heard)
        while links and self._inbox_bytes < INBOX_BYTES:
            link = links.pop(0)
            if taken := link.take():
                self._inbox.append(taken[0])
                self._inbox_bytes += taken[1]
                links.append(link)

    def _scan(self) -> None:
        now = time.monotonic()
        self._next_scan = now + _SCAN_SECONDS
        wanted = self._endpoints | self._local_sockets()
        for endpoint in wanted - self._links.keys():
            keys = self._keys if isinstance(endpoint, Tcp) else None
            if isinstance(endpoint, Ipc) and endpoint.path.parent == self._folder:
                self._entries[endpoint] = discovery.HeldEntry(endpoint.path)
            link = self._links[endpoint] = Link(self._context, endpoint, keys)
            self._poller.register(link.socket, zmq.POLLIN)
            self._poller.register(link.events, zmq.POLLIN)
        # A dead producer's forked children can hold its connection open.
        for endpoint in self._links.keys() - wanted:
            link = self._links[endpoint]
            if now - link.heard > _SILENT_SECONDS and not link.socket.poll(0):
                self._drop(link)

    def _local_sockets(self) -> set[Endpoint]:
        if self._folder is None:
            return set()
        return {
            discovery.socket_of(self._folder, run.producer)
            for run in discovery.runs_in(self._folder)
            if (run.name in self._names if self._names else self._launcher in (None, run.launcher))
        }

    def _drop(self, link: Link) -> None:
        self._poller.unregister(link.socket)
        self._poller.unregister(link.events)
        del self._links[link.endpoint]
        link.close()
        entry = self._entries.pop(link.endpoint, None)
        left = entry.close() if entry else None
        if pulse := link.last_word():
            self._inbox.append(left or pulse)
        if link.answered:
            del self._refusals[link.endpoint]
        elif link.endpoint in self._endpoints and (reason := link.refusal()):
            self._refusals[link.endpoint] += 1
            if self._refusals[link.endpoint] == _REFUSALS_BELIEVED:
                message = f"{link.endpoint} refused the connection: {reason}"
                self._inbox.append(notice("refused", message, "error", str(link.endpoint)))


def _parse(target: str) -> Endpoint:
    endpoint = endpoints.parse(target)
    if isinstance(endpoint, Tcp) and not endpoint.port:
        raise TransportError(f"{target} needs the producer's port, which `ls` shows on its machine")
    return endpoint
