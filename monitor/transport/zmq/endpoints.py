"""Reads `ipc://` and `tcp://` endpoints, and opens the sockets that listen on them.

ZeroMQ's own bind replaces whatever lies at an ipc path, an ordinary file or another run's live
socket. So listeners are opened here, and handed to it ready made.
"""

import ipaddress
import os
import re
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq

from monitor.errors import TransportError

_TCP = re.compile(r"tcp://(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]+)):(?P<port>[0-9]{1,5}|\*)/?")
_MAX_PORT = 65_535


class Ipc(NamedTuple):
    """A Unix socket."""

    path: Path

    def __str__(self) -> str:
        return f"ipc://{self.path}"


class Tcp(NamedTuple):
    """A numeric address, and a port that is 0 for any free one."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if self.v6 else f"tcp://{self.host}:{self.port}"

    @property
    def v6(self) -> bool:
        return ":" in self.host

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback


Endpoint = Ipc | Tcp


def is_endpoint(text: str) -> bool:
    """Whether a target of `watch` is an endpoint, and so not a run's name."""
    return text.startswith(("ipc://", "tcp://"))


def parse(text: str, local_rank: int = 0) -> Endpoint:
    """The endpoint that `text` names. Each further rank on a machine gets one of its own."""
    if text.startswith("ipc://") and (path := text.removeprefix("ipc://")):
        return ipc(Path(f"{path}.{local_rank}" if local_rank else path))
    match = _TCP.fullmatch(text)
    if not match:
        raise TransportError(f"{text!r} is not an endpoint; write tcp://HOST:PORT or ipc://PATH")
    port = 0 if match["port"] == "*" else int(match["port"])
    port += local_rank if port else 0
    if port > _MAX_PORT:
        raise TransportError(f"{text}: port {port} is past the highest, {_MAX_PORT}")
    return Tcp(_resolve(match["v6"] or match["host"]), port)


def ipc(path: Path) -> Ipc:
    """The endpoint of a Unix socket, if the system can address it."""
    path = path.expanduser().absolute()
    if (size := len(os.fsencode(path))) > zmq.IPC_PATH_MAX_LEN:
        raise TransportError(
            f"the socket path {path} has {size} bytes, past the limit of {zmq.IPC_PATH_MAX_LEN}; "
            "set a shorter `runtime_dir` or `endpoint`"
        )
    return Ipc(path)


def listen(endpoint: Endpoint) -> tuple[int, Endpoint]:
    """The descriptor of a listening socket, and its endpoint with the real port."""
    try:
        if isinstance(endpoint, Tcp):
            family = socket.AF_INET6 if endpoint.v6 else socket.AF_INET
            listener = socket.create_server(endpoint, family=family)
            endpoint = Tcp(*listener.getsockname()[:2])
        else:
            listener = _listen_at(endpoint.path)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TransportError(
            f"cannot listen on {endpoint}: {reason}; choose another `endpoint`"
        ) from None
    listener.setblocking(False)
    return listener.detach(), endpoint


def remove_if_stale(path: Path) -> None:
    """Delete `path` if it is a socket that nothing listens on."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(path.lstat().st_mode):
            probe.setblocking(False)  # A stopped process with a full backlog is still alive.
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()


def keep_alive(sock: zmq.Socket[bytes]) -> None:
    """Notice within half a minute that the machine at the other end has gone."""
    sock.tcp_keepalive = 1
    sock.tcp_keepalive_idle = 15
    sock.tcp_keepalive_intvl = 5
    sock.tcp_keepalive_cnt = 3


def _resolve(host: str) -> str:
    if host == "*":
        return "0.0.0.0"
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise TransportError(f"cannot find the host {host!r}: {error}") from None
    # IPv4 first, so that both ends of `localhost` agree.
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def _listen_at(path: Path) -> socket.socket:
    remove_if_stale(path)
    if path.exists() and not path.is_socket():
        raise TransportError(f"{path} exists and is not a socket; choose another `endpoint`")
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        path.chmod(0o600)  # Before listening, so that no other user ever connects.
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
