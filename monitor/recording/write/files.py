"""Puts one file of a recording on the disk, so that a crash at any moment leaves it readable."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, Self

import msgspec

from monitor.errors import RecordingError
from monitor.recording.format.codec import CHANNELS, Manifest, Stored, Topic, encode, stamp_of
from monitor.recording.format.container import ContainerWriter, Message
from monitor.recording.format.index import PAGE_NAME, PageBuilder
from monitor.records import StreamKey

RESERVE_BYTES = 256 << 20
"""Room left to the run's own checkpoints and logs; a twentieth of a small disk."""
PAGE_BYTES = 32 << 20
PAGE_ROWS = 2048
_ROW_BYTES, _TRACK_BYTES = 80, 400
"""More than each takes in a page of index."""


class ChunkEntry(NamedTuple):
    """A message, and the cycle that the index files it under."""

    message: Message
    key: StreamKey
    cycle: int

    @classmethod
    def of(cls, item: Stored, time: int) -> Self:
        stamp, (topic, parts) = stamp_of(item), encode(item)
        return cls(
            Message(int(topic), stamp.cycle & 0xFFFFFFFF, time, parts), stamp.key, stamp.cycle
        )


def part_path(path: Path, part: int) -> Path:
    """`run.mcap`, then `run.0002.mcap` and so on."""
    return path if part == 1 else path.with_name(f"{path.stem}.{part:04}{path.suffix}")


def first_part_path(path: Path, part: int) -> Path:
    """The name of the first part, where `path` is number `part`."""
    return path.with_name(path.name.replace(f".{part:04}", "", 1)) if part > 1 else path


def next_part_path(path: Path, part: int) -> Path:
    """The name of the part after `path`, which is number `part`."""
    return part_path(first_part_path(path, part), part + 1)


def lack_of_room(total: int, free: int) -> str | None:
    """Why nothing more may be written to a disk, if that is so."""
    if free < min(RESERVE_BYTES, total // 20):
        return f"the disk is nearly full ({free / 1e6:,.0f} MB left)"
    return None


def check_free_to_write(path: Path, force: bool) -> None:
    """Refuse a path that holds something which must not be replaced."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise RecordingError(f"{path} is not a regular file; choose another name")
    check_not_being_written(path)
    if not force:
        raise RecordingError(f"{path} exists; choose another name, or add --force to replace it")


def check_not_being_written(path: Path) -> None:
    if is_being_written(path):
        raise RecordingError(f"{path} is being recorded by another monitor; choose another name")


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

    @property
    def peak_size(self) -> int:
        """The most that it will take of the disk if it is finished now.

        For a moment the summary is there twice: in its spool, and in the file.
        """
        index = _ROW_BYTES * len(self._page.rows) + _TRACK_BYTES * len(self._page.tracks)
        return self.size + index + 2 * self._container.summary_size

    @property
    def is_deleted(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink == 0

    @property
    def has_lost_its_name(self) -> bool:
        """Whether it has been moved or deleted. NFS shows both alike."""
        try:
            return not os.path.samestat(os.fstat(self._file.fileno()), self._name.stat())
        except FileNotFoundError:
            return True

    @property
    def _name(self) -> Path:
        return self._draft or self.path

    def disk_usage(self) -> tuple[int, int, int]:
        """The total, used and free bytes of its disk, even if its folder has been renamed."""
        try:
            return shutil.disk_usage(self.path.parent)
        except FileNotFoundError:
            return shutil.disk_usage(self._file.fileno())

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
        """Complete the file. It stays locked until `close`."""
        if self._page.rows:
            self._end_page()
        self._container.finish()
        self.sync()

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
