"""A producer's sockets, and its entry in the runtime folder. Not thread-safe."""

import os
import shlex
import sys
import time
from contextlib import ExitStack, suppress

import zmq

from monitor.config import Settings
from monitor.records import Pulse
from monitor.transport.wire import Buffer
from monitor.transport.zmq import curve, discovery, endpoints, flow
from monitor.transport.zmq.endpoints import Endpoint, Ipc, Tcp

# Plain integers, since arithmetic on pyzmq's enums costs more than a send.
_LAST = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_READABLE = int(zmq.POLLIN)
_MAX_REQUEST_BYTES = 4096


class Outlet:
    """Listens on a private Unix socket and, if the settings give one, on an endpoint too."""

    def __init__(self, run: str, producer: str, settings: Settings) -> None:
        folder = discovery.runtime_folder(settings)
        local = discovery.socket_of(folder, producer)
        chosen = endpoints.parse(settings.endpoint, _local_rank()) if settings.endpoint else None
        self._keys = curve.server_keys(settings, chosen) if isinstance(chosen, Tcp) else None
        self._descriptors: list[int] = []
        with ExitStack() as self._stack:
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            self._stack.callback(context.destroy, linger=0)
            self._socket = _router(context)
            self.endpoint = self._bind(local)
            self.gate = self._keys.apply(self._socket) if self._keys else None
            """Readable when a client waits for `admit`."""
            if chosen:
                self.endpoint = self._bind(chosen)
            entry = self._entry = discovery.RunFile(folder, _describe(run, producer, self.endpoint))
            self._stack.callback(entry.remove)
            self._descriptors.append(entry.descriptor)
            self.signal = self._socket.fileno()
            """Turns readable when `request` may have news. Other calls can reset it."""
            self._stack = self._stack.pop_all()

    def request(self) -> tuple[bytes, bytes] | None:
        """The address of a monitor and what it has said, if any has spoken."""
        with suppress(zmq.ZMQError):  # A signal handler may have closed the socket.
            if int(self._socket.get(zmq.EVENTS)) & _READABLE:
                parts = self._socket.recv_multipart()
                return parts[0], parts[-1]
        return None

    def send(self, address: bytes, header: bytes, payload: Buffer) -> bool:
        """Queue a message, unless ZeroMQ is full. Raises `ConnectionError` if the monitor left."""
        try:
            self._socket.send(address, _MORE)
            self._socket.send(header, _MORE)
            self._socket.send(payload, _LAST)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            raise ConnectionError from error
        except BaseException:
            # After Ctrl-C between two parts, the next message would be glued to this one.
            self._socket.send(b"", _LAST)
            raise
        return True

    def admit(self) -> None:
        if self._keys and self.gate:
            self._keys.answer(self.gate)

    def disown(self) -> None:
        """In a forked child, let go of the port and the lock, which would outlive the parent."""
        for descriptor in self._descriptors:
            os.close(descriptor)

    def close(self, last: Pulse) -> None:
        self._entry.leave(last)
        self._stack.close()

    def _bind(self, endpoint: Endpoint) -> Endpoint:
        descriptor, endpoint = endpoints.listen(endpoint)
        self._descriptors.append(descriptor)
        if isinstance(endpoint, Ipc):
            self._stack.callback(endpoint.path.unlink, missing_ok=True)
        self._socket.use_fd = descriptor
        self._socket.bind(str(endpoint))
        return endpoint


def _router(context: zmq.Context[zmq.Socket[bytes]]) -> zmq.Socket[bytes]:
    """A ROUTER has a queue for each monitor, so a stalled one takes nothing from the others."""
    sock = context.socket(zmq.ROUTER)
    sock.router_mandatory = True
    sock.sndhwm = flow.HIGH_WATER_MARK
    sock.maxmsgsize = _MAX_REQUEST_BYTES
    sock.linger = 0
    endpoints.keep_alive(sock)
    return sock


def _local_rank() -> int:
    text = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID", "")
    return int(text) if text.isdecimal() else 0


def _describe(run: str, producer: str, endpoint: Endpoint) -> discovery.LiveRun:
    return discovery.LiveRun(
        name=run,
        producer=producer,
        endpoint=str(endpoint),
        pid=os.getpid(),
        started=time.time(),
        command=shlex.join(sys.orig_argv).encode(errors="replace").decode(),
        launcher=discovery.launcher(),
    )
