"""CURVE encryption for TCP: key files, and the check of who may connect."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.auth.certs import load_certificate
from zmq.utils import z85

from monitor.config import Settings
from monitor.errors import TransportError
from monitor.transport.zmq.endpoints import Tcp

_KEY_CHARACTERS = 40
_MAX_FILE_BYTES = 1 << 16


class ClientKeys(NamedTuple):
    """What a monitor needs to reach a producer that uses CURVE."""

    secret: bytes
    server: bytes

    def apply(self, sock: zmq.Socket[bytes]) -> None:
        sock.curve_secretkey = self.secret
        sock.curve_publickey = zmq.curve_public(self.secret)
        sock.curve_serverkey = self.server


class ServerKeys(NamedTuple):
    """A producer's secret key, and the folder of the public keys that it lets in."""

    secret: bytes
    clients: Path

    def apply(self, sock: zmq.Socket[bytes]) -> zmq.Socket[bytes]:
        """Guard the endpoints that `sock` binds next. Returns the socket for `answer`."""
        # Without this handler, ZeroMQ lets in anyone who knows the server's public key.
        gate: zmq.Socket[bytes] = sock.context.socket(zmq.REP)
        gate.bind("inproc://zeromq.zap.01")
        sock.curve_secretkey = self.secret
        sock.curve_server = True
        return gate

    def answer(self, gate: zmq.Socket[bytes]) -> None:
        """Admit or refuse one waiting client, by the protocol of ZeroMQ's RFC 27."""
        version, request, *_, key = gate.recv_multipart()
        status = b"200" if z85.encode(key) in self.allowed() else b"400"
        gate.send_multipart([version, request, status, b"", b"", b""])

    def allowed(self) -> set[bytes]:
        """Read anew for each client, so that keys can come and go during a run."""
        keys = set()
        with suppress(OSError):
            for path in self.clients.glob("*.key"):
                with suppress(TransportError):
                    keys.add(_read_key(path, "curve.clients"))
        return keys


def client_keys(settings: Settings) -> ClientKeys | None:
    """A monitor's keys, if its settings name a server key."""
    curve = settings.curve
    if not curve.server_key:
        return None
    if not curve.secret_key:
        raise TransportError("`curve.server_key` needs `curve.secret_key`, this monitor's own key")
    return ClientKeys(
        _read_key(Path(curve.secret_key), "curve.secret_key", secret=True),
        _read_key(Path(curve.server_key), "curve.server_key"),
    )


def server_keys(settings: Settings, endpoint: Tcp) -> ServerKeys | None:
    """A producer's keys for `endpoint`, or None where it may go without."""
    curve = settings.curve
    if not curve.secret_key and not curve.clients:
        if endpoint.loopback or settings.insecure:
            return None
        raise TransportError(
            f"{endpoint} is open to other machines, and frames hold prompt text; set "
            "`curve.secret_key` and `curve.clients` (see `phi-monitor keygen`), bind 127.0.0.1 "
            "and use an SSH tunnel, or pass --insecure"
        )
    if not curve.secret_key or not curve.clients:
        raise TransportError(
            "a producer needs both `curve.secret_key` and `curve.clients`, "
            "the folder of public keys that may connect"
        )
    secret = _read_key(Path(curve.secret_key), "curve.secret_key", secret=True)
    keys = ServerKeys(secret, Path(curve.clients).expanduser().absolute())
    if not keys.allowed():
        raise TransportError(f"`curve.clients`: {keys.clients} is no folder of public *.key files")
    return keys


def write_keys(pairs: list[tuple[Path, Path]]) -> None:
    """Write a new key pair to each public and secret path, unless any of them exists."""
    for path in (path for pair in pairs for path in pair):
        if os.path.lexists(path):
            raise TransportError(f"{path} exists, and keys are never overwritten")
    for public_path, secret_path in pairs:
        public, secret = zmq.curve_keypair()
        text = b'curve\n    public-key = "%b"\n' % public
        _create(public_path, text, 0o644)
        _create(secret_path, text + b'    secret-key = "%b"\n' % secret, 0o600)


def _create(path: Path, data: bytes, mode: int) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
    except OSError as error:
        raise TransportError(f"cannot write {path}: {error.strerror}") from None


def _read_key(path: Path, setting: str, *, secret: bool = False) -> bytes:
    path = path.expanduser()
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError
        public, private = load_certificate(path)
    except OSError as error:
        raise TransportError(f"`{setting}`: {path}: {error.strerror or 'cannot be read'}") from None
    except (ValueError, IndexError):
        raise TransportError(f"`{setting}`: {path} is not a key file as `keygen` writes") from None
    key = private if secret else public
    if key is None:
        raise TransportError(f"`{setting}`: {path} holds a public key; name the .key_secret file")
    if len(key) != _KEY_CHARACTERS or not set(key) <= set(z85.Z85CHARS):
        raise TransportError(f"`{setting}`: the key in {path} is damaged; copy the file again")
    return key
