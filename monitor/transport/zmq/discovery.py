"""Finds this user's live runs on this machine.

Each producer keeps a socket and an entry in the runtime folder, and holds a lock on the entry.
The kernel drops that lock however the process ends, so no process id has to be trusted.
"""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

import msgspec

from monitor.config import Settings
from monitor.errors import TransportError
from monitor.records import Pulse
from monitor.transport.zmq import endpoints

LAUNCHER_VARIABLE = "PHI_LAUNCHER"
LAUNCHER_FILE_VARIABLE = "PHI_LAUNCHER_FILE"
"""Names a file that the launcher deletes when it stops watching."""
_ENTRIES = "[0-9a-f]" * 16 + ".run"
_UNREADABLE = OSError, msgspec.DecodeError, UnicodeDecodeError


class LiveRun(msgspec.Struct, frozen=True, kw_only=True):
    """One producer. The ranks of a run are several, with one name."""

    name: str
    producer: str
    endpoint: str
    pid: int
    started: float
    """Unix time."""
    command: str
    launcher: int | None = None
    """The process id of the `run` or `demo` that started it."""


class RunFile:
    """A producer's place in the runtime folder, from now until `remove`."""

    def __init__(self, folder: Path, run: LiveRun) -> None:
        self._path = folder / f"{run.producer}.run"
        draft = self._path.with_suffix(".new")  # Unlocked, an entry would be cleaned up as stale.
        try:
            self.descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX)
                os.write(self.descriptor, msgspec.json.encode(run))
                draft.rename(self._path)
            except OSError:
                os.close(self.descriptor)
                draft.unlink()
                raise
        except OSError as error:
            raise _unusable(folder, error.strerror) from None

    def leave(self, last: Pulse) -> None:
        """Put the last pulse in the entry's place, for the monitors that hold it open.

        On the socket of one that is far behind, that pulse waits behind frames that never come.
        """
        with suppress(OSError):  # The host is exiting, and must not fail for this.
            self._path.unlink(missing_ok=True)
            os.ftruncate(self.descriptor, 0)
            os.pwrite(self.descriptor, msgspec.json.encode(last), 0)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self.descriptor)


class HeldEntry:
    """A monitor's hold on the entry of the producer behind a local socket."""

    def __init__(self, socket: Path) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):  # It has ended already.
            self._descriptor = os.open(socket.with_suffix(".run"), os.O_RDONLY)

    def close(self) -> Pulse | None:
        """Let go, and return the last pulse if the producer has left one."""
        if self._descriptor is not None:
            with suppress(*_UNREADABLE), os.fdopen(self._descriptor, "rb") as file:
                return msgspec.json.decode(file.read(), type=Pulse)
        return None


def runtime_folder(settings: Settings) -> Path:
    """The folder of this user's sockets, made if need be."""
    # Not $XDG_RUNTIME_DIR or $TMPDIR: a batch job and a login shell disagree on both.
    folder = Path(settings.runtime_dir or f"/tmp/phi-monitor-{os.getuid()}").expanduser()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        link, target = folder.lstat(), folder.stat()
    except OSError as error:
        raise _unusable(folder, error.strerror) from None
    if {link.st_uid, target.st_uid} != {os.getuid()}:
        raise _unusable(folder, "it belongs to another user")
    if target.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise _unusable(folder, "other users can write to it (`chmod 700` mends that)")
    return folder.absolute()


def socket_of(folder: Path, producer: str) -> endpoints.Ipc:
    """Where a local monitor reaches a producer, whatever other endpoint that has."""
    return endpoints.ipc(folder / f"{producer}.sock")


def live_runs(settings: Settings) -> list[LiveRun]:
    """The live runs, oldest first. What dead ones left behind is removed."""
    return runs_in(runtime_folder(settings))


def runs_in(folder: Path) -> list[LiveRun]:
    """`live_runs` for a folder that has been checked."""
    runs = [run for path in folder.glob(_ENTRIES) if (run := _read(path))]
    return sorted(runs, key=lambda run: run.started)


def launcher() -> int | None:
    """The process that started this one in order to watch it."""
    text = os.environ.get(LAUNCHER_VARIABLE, "")
    return int(text) if text.isdecimal() else None


def launcher_is_watching() -> bool:
    """Whether there is a launcher, and it has neither died nor left the program to run alone."""
    pid, file = launcher(), os.environ.get(LAUNCHER_FILE_VARIABLE)
    return pid is not None and _is_running(pid) and (not file or Path(file).exists())


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError):  # Only Linux says which have exited but are not yet reaped.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return True


def _read(path: Path) -> LiveRun | None:
    with suppress(*_UNREADABLE), path.open("rb") as file:
        run = msgspec.json.decode(file.read(), type=LiveRun)
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return run
        path.with_suffix(".sock").unlink(missing_ok=True)
        if run.endpoint.startswith("ipc://"):
            endpoints.remove_if_stale(Path(run.endpoint.removeprefix("ipc://")))
        path.unlink()
    return None


def _unusable(folder: Path, reason: str | None) -> TransportError:
    return TransportError(f"cannot keep sockets in {folder}: {reason}; set another `runtime_dir`")
