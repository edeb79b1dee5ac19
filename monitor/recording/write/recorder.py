"""Records a run. The caller only encodes; a thread compresses, writes and syncs."""

import glob
import os
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from monitor.config import Settings
from monitor.errors import MonitorError, RecordingError
from monitor.recording.format import codec
from monitor.recording.format.codec import Details, Manifest, Stored
from monitor.recording.format.container import Message
from monitor.recording.read.part import Part
from monitor.recording.write.files import (
    ChunkEntry,
    check_free_to_write,
    check_room,
    is_being_written,
    part_path,
)
from monitor.recording.write.writer_thread import NEXT_PART, WriterThread
from monitor.records import (
    Estimates,
    Event,
    Frame,
    Keyframe,
    Reading,
    Record,
    Stamped,
    Status,
    StreamKey,
)
from monitor.source import RecordingState

KEYFRAME_EVERY = 256
"""A stream's frames for each keyframe, whether of the stream or of one of its requests."""
_MOST_EARLY = 256


class Recorder:
    """Writes frames and records to `path`, and to numbered files beside it if it is to split.

    A bad path raises `RecordingError` at once. A later fault, such as a full disk, stops the
    recording and goes to `emit`. No file is touched until there is a cycle to put in it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: Settings,
        *,
        force: bool = False,
        readings_only: bool = False,
        split_bytes: int | None = None,
        emit: Callable[[Event], None],
    ) -> None:
        path = _checked(Path(path), force, splitting=split_bytes is not None)
        manifest = Manifest(
            format=codec.VERSION,
            id=uuid.uuid4().hex,
            readings_only=readings_only,
            settings=codec.stored_settings(settings),
        )
        self._readings_only, self._split_bytes, self._emit = readings_only, split_bytes, emit
        self._lock = threading.Lock()
        self._until_keyframe: dict[StreamKey, int] = {}
        self._until_split = 0
        self._early: deque[Stamped] | None = deque(maxlen=_MOST_EARLY)
        self._latest = Stamped(run="", stream="", cycle=0, time=0.0)
        self._epoch = time.time_ns() - time.monotonic_ns()
        self._time = 0
        self._shedding = self._split_next = False
        self._writer = WriterThread(path, manifest, force, _later_parts(path), self._stopped)

    @property
    def state(self) -> RecordingState | None:
        """The file being written, or None once the recording has stopped."""
        return self._writer.state

    def needs_keyframe(self, key: StreamKey) -> bool:
        """Whether this stream's next frame should be written as a seekable `Keyframe`."""
        if self._readings_only or self.state is None:
            return False
        self._split_next = self._is_full()
        return self._split_next or self._until_keyframe.get(key, 0) <= 0

    def write(self, item: Frame | Keyframe | Record) -> None:
        """Take one item. A disk that is behind slows the caller; one that hangs loses items."""
        is_frame = isinstance(item, Frame | Keyframe)
        if isinstance(item, Status) and item.state == "ended":
            self._forget(item.run)
        if isinstance(item, Status) or self.state is None or (is_frame and self._readings_only):
            return
        with self._lock:
            was_shedding, self._latest = self._shedding, codec.stamp_of(item)
            if self._writer.has_room(is_frame, wait=not was_shedding):
                self._shedding = was_shedding and not self._writer.has_room(True, wait=False)
                self._take(item)
            else:
                self._shedding = True
                self._until_keyframe.pop(self._latest.key, None)
            began_shedding = self._shedding and not was_shedding
        if began_shedding:
            message = (
                "the disk is not keeping up; the recording has a gap in its maps until it does"
            )
            self._emit(self._event("recording_behind", message))

    def close(self) -> None:
        """Write what is waiting and finish the file."""
        self._writer.close()

    def _forget(self, run: str) -> None:
        with self._lock:
            self._until_keyframe = {k: n for k, n in self._until_keyframe.items() if k.run != run}

    def _take(self, item: Stored) -> None:
        if self._early is not None:
            # An event alone, such as a refused connection, is no reason to replace a file.
            if not isinstance(item, Frame | Keyframe | Reading | Estimates):
                self._early.append(item)
                return
            early, self._early = self._early, None
            for record in early:
                self._put(record)
        elif self._starts_a_part(item):
            self._writer.put(NEXT_PART)
            self._split_next = False
            self._until_keyframe.clear()
        if isinstance(item, Frame | Keyframe):
            self._count(item)
        elif isinstance(item, Reading) and item.detail is not None:
            self._put(Details(**item.stamp(), detail=item.detail))
            item = item.brief()
        self._put(item)

    def _count(self, item: Frame | Keyframe) -> None:
        """Bring the next keyframe and the next split one frame nearer, or put them off."""
        key = codec.stamp_of(item).key
        if isinstance(item, Frame):
            self._until_split = max(0, self._until_split - 1)
        elif item.seekable:
            self._until_keyframe[key] = 0
            self._until_split = max(1, self._until_split)  # Its state alone may fill a small part.
        else:  # Otherwise small parts would hold nothing but each request's keyframe.
            self._until_split += KEYFRAME_EVERY // 8
        if key in self._until_keyframe:
            self._until_keyframe[key] += KEYFRAME_EVERY * isinstance(item, Keyframe) - 1

    def _put(self, item: Stored) -> None:
        stamp = codec.stamp_of(item)
        try:
            topic, parts = codec.encode(item)
        except (MonitorError, UnicodeError):
            return  # The wire would refuse it too, so no reader could take it back out.
        # No two messages share a time, so sorting by it restores the order across lanes.
        self._time = max(self._time + 1, self._epoch + time.monotonic_ns())
        message = Message(int(topic), stamp.cycle & 0xFFFFFFFF, self._time, parts)
        self._writer.put(ChunkEntry(message, stamp.key, stamp.cycle))

    def _starts_a_part(self, item: Stored) -> bool:
        """A part starts with a cycle, and only once its caller has been asked for a keyframe."""
        if self._readings_only:
            return isinstance(item, Reading) and self._is_full()
        return self._split_next and isinstance(item, Frame | Keyframe)

    def _is_full(self) -> bool:
        if self._split_bytes is None or self._until_split:
            return False
        return self._writer.expected_size >= self._split_bytes

    def _stopped(self, cause: str) -> None:
        message = f"recording stopped: {cause}. Measuring goes on."
        self._emit(replace(self._event("recording_stopped", message), severity="error"))

    def _event(self, kind: str, message: str) -> Event:
        return Event(**self._latest.run_stamp(), kind=kind, message=message)


def _checked(path: Path, force: bool, splitting: bool) -> Path:
    """`path`, absolute and past any link, if a recording can go there."""
    try:
        check_free_to_write(path, force)
        path = path.resolve()
        tempfile.TemporaryFile(dir=path.parent).close()
        check_room(path.parent)
        if splitting:
            with suppress(FileNotFoundError):
                part_path(path, 2).stat()  # Raises if the longer name is too long.
            for part in _numbered(path):
                check_free_to_write(part, force)
    except OSError as error:
        raise RecordingError(f"cannot record to {path}: {error.strerror}") from None
    return path


def _numbered(path: Path) -> list[Path]:
    """The files that are named like further parts of `path`."""
    pattern = f"{glob.escape(path.stem)}.{'[0-9]' * 4}{glob.escape(path.suffix)}"
    return sorted(path.parent.glob(pattern))


def _later_parts(path: Path) -> list[Path]:
    """The rest of the recording that starts in `path`, which would replay with its successor."""
    numbered = _numbered(path)
    if not numbered or (recording := _id_of(path)) is None:
        return []
    return [part for part in numbered if _id_of(part) == recording and not is_being_written(part)]


def _id_of(path: Path) -> str | None:
    try:
        return Part(path, lambda problem: None, lambda share: None).manifest.id
    except RecordingError:
        return None
