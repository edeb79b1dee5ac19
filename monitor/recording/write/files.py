"""Puts one file of a recording on the disk, so that a crash at any moment leaves it readable."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from monitor.errors import RecordingError
from monitor.recording.format.codec import CHANNELS, Manifest, Topic
from monitor.recording.format.container import ContainerWriter, Message
from monitor.recording.format.index import PAGE_NAME, PageBuilder
from monitor.records import StreamKey

RESERVE_BYTES = 256 << 20
"""Room left to the run's own checkpoints and logs; a twentieth of a small disk."""
PAGE_BYTES = 32 << 20
PAGE_ROWS = 2048


class ChunkEntry(NamedTuple):
    """A message, and the cycle that the index files it under."""

    message: Message
    key: StreamKey
    cycle: int


def part_path(path: Path, part: int) -> Path:
    """`run.mcap`, then `run.0002.mcap` and so on."""
    return path if part == 1 else path.with_name(f"{path.stem}.{part:04}{path.suffix}")


def next_part_path(path: Path, part: int) -> Path:
    """The name of the part after `path`, which is number `part`."""
    first = path.with_name(path.name.replace(f".{part:04}", "", 1)) if part > 1 else path
    return part_path(first, part + 1)


def check_room(folder: Path) -> None:
    usage = shutil.disk_usage(folder)
    if usage.free < min(RESERVE_BYTES, usage.total // 20):
        raise OSError(errno.ENOSPC, f"the disk is nearly full ({usage.free / 1e6:,.0f} MB left)")


def check_free_to_write(path: Path, force: bool) -> None:
    """Refuse a path that holds something which must not be replaced."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise RecordingError(f"{path} is not a regular file; choose another name")
    if is_being_written(path):
        raise RecordingError(f"{path} is being recorded by another monitor; choose another name")
    if not force:
        raise RecordingError(f"{path} exists; choose another name, or add --force to replace it")


def is_being_written(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class FileWriter:
    """One file. It takes its name at the first `sync`, so the name never holds an empty shell."""

    def __init__(self, path: Path, manifest: Manifest, time: int, force: bool) -> None:
        self.path = path
        self._manifest, self._force = manifest, force
        with ExitStack() as stack:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
            descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".phi-", suffix=".tmp")
            self._draft: Path | None = Path(name)
            stack.callback(self._draft.unlink, missing_ok=True)
            self._file = stack.enter_context(os.fdopen(descriptor, "wb"))
            _lock(self._file)
            self._container = ContainerWriter(self._file, spool, CHANNELS)
            self._container.add_chunk(
                [Message(Topic.SETTINGS, 0, time, [msgspec.json.encode(manifest)])]
            )
            self._page = PageBuilder(0)
            self._end_page()  # A second copy of the manifest, should the first be damaged.
            self._open = stack.pop_all()

    @property
    def size(self) -> int:
        return self._container.size

    def add_chunk(self, entries: Sequence[ChunkEntry]) -> None:
        offset = self._container.add_chunk([entry.message for entry in entries])
        for message, key, cycle in entries:
            self._page.add(offset, message.channel, message.time, key, cycle)
        if self.size - self._page.start >= PAGE_BYTES or len(self._page.rows) >= PAGE_ROWS:
            self._end_page()

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        if self._draft:
            check_free_to_write(self.path, self._force)
            self._draft.replace(self.path)
            self._draft = None
            _sync_folder(self.path.parent)

    def finish(self) -> None:
        if self._page.rows:
            self._end_page()
        self._container.finish()
        self.sync()
        self.close()

    def close(self) -> None:
        self._open.close()

    def _end_page(self) -> None:
        self._container.attach(PAGE_NAME, self._page.encode(self.size, self._manifest))
        self._page = PageBuilder(self.size)


def _lock(file: IO[bytes]) -> None:
    """Tell readers, and other recorders, that the file is in use."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return  # Cluster file systems are often mounted without locks.


def _sync_folder(folder: Path) -> None:
    """Make a new name survive a power cut, on the file systems that offer it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return
