"""The recorder's thread: gathers messages into chunks, and has them on the disk within a second."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from monitor.errors import RecordingError
from monitor.recording.format.codec import LANES, Manifest
from monitor.recording.write.files import ChunkEntry, FileWriter, check_room, part_path
from monitor.source import RecordingState

NEXT_PART: Final = None
SYNC_SECONDS = 0.5
"""Half of the second that a crash may lose. The other half is for compressing and syncing."""
CHUNK_BYTES = 1 << 20, 256 << 10, 256 << 10
"""For each of `LANES`: a chunk is the least that can be read, or lost."""
BACKLOG_BYTES = 32 << 20
PATIENCE_SECONDS = 2.0
_GROWTH_SECONDS = 10.0
_LANE = {int(topic): lane for lane, topics in enumerate(LANES) for topic in topics}


class WriterThread:
    """Takes entries from one caller at a time. `stopped` hears the cause of a fault.

    The `superseded` files are deleted once the first entry is on its way to replacing `path`.
    """

    def __init__(
        self,
        path: Path,
        manifest: Manifest,
        force: bool,
        superseded: list[Path],
        stopped: Callable[[str], None],
    ) -> None:
        self.state: RecordingState | None = RecordingState(path, 0, 0.0)
        self._path, self._manifest, self._force, self._stopped = path, manifest, force, stopped
        self._changed = threading.Condition()
        self._queue: deque[ChunkEntry | None] = deque()
        self._backlog = self._largest = 0
        self._closing = False
        self._taken = 0  # Bytes put since the part began, before compression.

        # The rest belongs to the thread.
        self._superseded = superseded
        self._file: FileWriter | None = None
        self._lanes: list[list[ChunkEntry]] = [[] for _ in LANES]
        self._lane_bytes = [0] * len(LANES)
        self._compressed = self._uncompressed = 0
        self._history = deque([(time.monotonic(), 0)])
        self._unsynced = False
        self._thread = threading.Thread(target=self._run, name="phi-recorder", daemon=True)
        self._thread.start()

    @property
    def expected_size(self) -> float:
        """The size of the newest part once all that is waiting has been compressed."""
        ratio = self._compressed / self._uncompressed if self._uncompressed else 0.5
        return self._taken * ratio

    def has_room(self, for_frame: bool, wait: bool) -> bool:
        """Whether the backlog can take more. Small records have room after frames have none."""
        limit = BACKLOG_BYTES if for_frame else self._largest + 2 * BACKLOG_BYTES
        with self._changed:
            return self._changed.wait_for(
                lambda: self._backlog < limit or self._closing, PATIENCE_SECONDS if wait else 0
            )

    def put(self, entry: ChunkEntry | None) -> None:
        size = entry.message.size if entry else 0
        self._taken = self._taken + size if entry else 0
        self._largest = max(self._largest, size)
        with self._changed:
            if not self._closing:
                self._queue.append(entry)
                self._backlog += size
                if self._backlog >= CHUNK_BYTES[0]:  # Waking for less costs more than it gains.
                    self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        cause = None
        try:
            self._spool()
        except OSError as error:
            cause = f"{part_path(self._path, self._manifest.part)}: {error.strerror}"
        except RecordingError as error:
            cause = str(error)
        finally:
            with self._changed:
                self.state, self._closing = None, True
                self._queue.clear()
                self._changed.notify_all()
            if self._file:
                with suppress(OSError):  # Closing flushes, and so meets the fault again.
                    self._file.close()
        if cause:
            self._stopped(cause)

    def _spool(self) -> None:
        due, closing = time.monotonic() + SYNC_SECONDS, False
        while not closing:
            with self._changed:
                self._changed.wait_for(self._has_work, max(0.0, due - time.monotonic()))
                closing = self._closing
                entries, self._queue = self._queue, deque()
            size = sum(entry.message.size for entry in entries if entry)
            while entries:
                self._add(entries.popleft())
            with self._changed:
                self._backlog -= size
                self._changed.notify_all()
            if not closing and time.monotonic() >= due:
                due = time.monotonic() + SYNC_SECONDS
                self._sync()
        self._finish()

    def _has_work(self) -> bool:
        return self._closing or self._backlog >= CHUNK_BYTES[0]

    def _add(self, entry: ChunkEntry | None) -> None:
        if entry is NEXT_PART:
            self._finish()
            self._manifest = replace(self._manifest, part=self._manifest.part + 1)
            return
        if self._file is None:
            path = part_path(self._path, self._manifest.part)
            self._file = FileWriter(path, self._manifest, entry.message.time - 1, self._force)
            while self._superseded:
                self._superseded.pop().unlink(missing_ok=True)
        lane = _LANE[entry.message.channel]
        self._lanes[lane].append(entry)
        self._lane_bytes[lane] += entry.message.size
        self._unsynced = True
        if self._lane_bytes[lane] >= CHUNK_BYTES[lane]:
            self._write_lanes(self._file, lane + 1)

    def _write_lanes(self, file: FileWriter, count: int = len(LANES)) -> None:
        """The first `count` lanes, in order, so that no reading is on the disk before its maps."""
        for lane in range(count):
            if self._lanes[lane]:
                before = file.size
                file.add_chunk(self._lanes[lane])
                self._compressed += file.size - before
                self._uncompressed += self._lane_bytes[lane]
                self._lanes[lane], self._lane_bytes[lane] = [], 0

    def _sync(self) -> None:
        if self._file is None:
            return
        if self._unsynced:
            self._write_lanes(self._file)
            self._file.sync()
            self._unsynced = False
            self._stop_before_full()
        now, history = time.monotonic(), self._history
        while len(history) > 1 and now - history[0][0] > _GROWTH_SECONDS:
            history.popleft()
        growth = (self._compressed - history[0][1]) / (now - history[0][0])
        history.append((now, self._compressed))
        self.state = RecordingState(self._file.path, self._file.size, growth)

    def _stop_before_full(self) -> None:
        try:
            check_room(self._path.parent)
        except OSError:
            self._finish()
            raise

    def _finish(self) -> None:
        if self._file:
            self._write_lanes(self._file)
            self._file.finish()
            self._file = None
