"""The recorder's thread: gathers messages into chunks, and has them on the disk within a second."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from monitor.errors import RecordingError
from monitor.recording.format.codec import FRAMES, LANES, Manifest
from monitor.recording.write.allowance import Allowance, Usage
from monitor.recording.write.destination import Destination
from monitor.recording.write.files import ChunkEntry, FileWriter, lack_of_room, part_path
from monitor.records import Event
from monitor.source import RecordingState

NEXT_PART: Final = None
SYNC_SECONDS = 0.5
"""Half of the second that a crash may lose. The other half is for compressing and syncing."""
CHUNK_BYTES = 1 << 20, 256 << 10, 256 << 10
"""For each of `LANES`: a chunk is the least that can be read, or lost."""
BACKLOG_BYTES = 32 << 20
PATIENCE_SECONDS = 2.0
_GROWTH_SECONDS = 10.0
_MESSAGE_OVERHEAD = 47
"""A message's record header, and its entry in its chunk's index."""
_LANE = {int(topic): lane for lane, topics in enumerate(LANES) for topic in topics}


def cost_of(entry: ChunkEntry) -> int:
    """What an entry takes of the disk if it does not compress at all."""
    return entry.message.size + _MESSAGE_OVERHEAD


class WriterThread:
    """Takes entries from one caller at a time.

    Earlier parts have `used` some of the `allowance`.
    `event` makes an event of a kind and a message, and `emit` is given those about the files.
    """

    def __init__(
        self,
        destination: Destination,
        manifest: Manifest,
        used: Usage,
        allowance: Allowance,
        event: Callable[[str, str], Event],
        emit: Callable[[Event], None],
    ) -> None:
        self.state: RecordingState | None = RecordingState(
            part_path(destination.path, manifest.part), 0, 0.0
        )
        self._destination, self._manifest, self._allowance = destination, manifest, allowance
        self._event, self._emit = event, emit
        self._changed = threading.Condition()
        self._queue: deque[ChunkEntry | None] = deque()
        self._backlog = self._largest = 0
        self._closing = self._hurry = False
        self._cause: str | None = None
        """Why the recording ends before its run does."""
        self._taken = 0  # Bytes put since the part began, before compression.
        self._written = used
        self._waiting = Usage()

        # The rest belongs to the thread.
        self._file: FileWriter | None = None
        self._previous: FileWriter | None = None
        """Stays locked until the next part has its name, so that one part always is."""
        self._finished_bytes = used.total
        self._lanes: list[list[ChunkEntry]] = [[] for _ in LANES]
        self._lane_bytes = [0] * len(LANES)
        self._compressed = self._uncompressed = self._newest_time = 0
        self._history = deque([(time.monotonic(), 0)])
        self._unsynced = self._moved = False
        self._thread = threading.Thread(target=self._run, name="phi-recorder", daemon=True)
        self._thread.start()

    @property
    def expected_size(self) -> float:
        """The size of the newest part once all that is waiting has been compressed."""
        ratio = self._compressed / self._uncompressed if self._uncompressed else 0.5
        return self._taken * ratio

    def usage(self) -> Usage:
        """The recording's size, with what is waiting counted as if it would not compress.

        Where that could be off by more than the allowance's tolerance, it is written first.
        """
        with self._changed:
            if self._waiting.total > self._allowance.tolerance and not self._hurry:
                self._hurry = True  # If the disk hangs, this stays set and nobody waits again.
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._hurry or self._closing, PATIENCE_SECONDS)
            written, waiting = self._written, self._waiting
        return Usage(written.total + waiting.total, written.maps + waiting.maps)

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
                if entry:
                    self._add_waiting(cost_of(entry), entry.message.channel in FRAMES)
                if self._backlog >= CHUNK_BYTES[0]:  # Waking for less costs more than it gains.
                    self._changed.notify_all()

    def stop(self, cause: str | None = None) -> None:
        """Take nothing more, and finish the file with an event that gives any `cause`."""
        with self._changed:
            if not self._closing:
                self._closing, self._cause = True, cause
                self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _add_waiting(self, size: int, are_maps: bool) -> None:
        self._waiting = Usage(self._waiting.total + size, self._waiting.maps + size * are_maps)

    def _run(self) -> None:
        try:
            self._spool()
        except OSError as error:
            path = part_path(self._destination.path, self._manifest.part)
            self._cause = f"{path}: {error.strerror}"
        except RecordingError as error:
            self._cause = str(error)
        finally:
            with self._changed:
                self.state, self._closing = None, True
                self._queue.clear()
                self._changed.notify_all()
            for file in filter(None, (self._file, self._previous)):
                with suppress(OSError):  # Closing flushes, and so meets the fault again.
                    file.close()
        if self._cause:
            self._emit(self._last_event())

    def _last_event(self) -> Event:
        message = f"recording stopped: {self._cause}. Measuring goes on."
        return replace(self._event("recording_stopped", message), severity="error")

    def _spool(self) -> None:
        due, closing = time.monotonic() + SYNC_SECONDS, False
        while not closing:
            with self._changed:
                self._changed.wait_for(self._has_work, max(0.0, due - time.monotonic()))
                closing, hurry = self._closing, self._hurry
                entries, self._queue = self._queue, deque()
            size = sum(entry.message.size for entry in entries if entry)
            while entries:
                self._add(entries.popleft())
            if hurry and self._file:
                self._write_lanes(self._file)
            with self._changed:
                self._backlog -= size
                self._hurry &= not hurry
                self._changed.notify_all()
            if not closing and time.monotonic() >= due:
                due = time.monotonic() + SYNC_SECONDS
                self._sync()
        if self._cause and self._file:
            self._add(ChunkEntry.of(self._last_event(), self._newest_time + 1))
        self._finish()

    def _has_work(self) -> bool:
        return self._closing or self._hurry or self._backlog >= CHUNK_BYTES[0]

    def _add(self, entry: ChunkEntry | None) -> None:
        if entry is NEXT_PART:
            if self._file:
                self._finish()
                self._manifest = replace(self._manifest, part=self._manifest.part + 1)
            return
        if self._file is None:
            self._file = self._destination.open(self._manifest, entry.message.time - 1)
        lane = _LANE[entry.message.channel]
        self._lanes[lane].append(entry)
        self._lane_bytes[lane] += entry.message.size
        self._newest_time, self._unsynced = max(self._newest_time, entry.message.time), True
        if self._lane_bytes[lane] >= CHUNK_BYTES[lane]:
            self._write_lanes(self._file, lane + 1)

    def _write_lanes(self, file: FileWriter, count: int = len(LANES)) -> None:
        """The first `count` lanes, in order, so that no reading is on the disk before its maps."""
        for lane, entries in enumerate(self._lanes[:count]):
            if not entries:
                continue
            before, are_maps = file.size, LANES[lane] == FRAMES
            file.add_chunk(entries)
            self._compressed += file.size - before
            self._uncompressed += self._lane_bytes[lane]
            self._lanes[lane], self._lane_bytes[lane] = [], 0
            maps = self._written.maps + (file.size - before) * are_maps
            with self._changed:
                self._written = Usage(self._finished_bytes + file.peak_size, maps)
                self._add_waiting(-sum(map(cost_of, entries)), are_maps)

    def _sync(self) -> None:
        if self._file is None:
            return
        self._check_name(self._file)
        if grew := self._unsynced:
            self._write_lanes(self._file)
            self._file.sync()
            self._unsynced = False
            self._release_previous()
        self._watch_disk(self._file, grew)
        now, history = time.monotonic(), self._history
        while len(history) > 1 and now - history[0][0] > _GROWTH_SECONDS:
            history.popleft()
        growth = (self._compressed - history[0][1]) / (now - history[0][0])
        history.append((now, self._compressed))
        self.state = RecordingState(self._file.path, self._file.size, growth)

    def _watch_disk(self, file: FileWriter, grew: bool) -> None:
        total, _, free = file.disk_usage()
        self._allowance.observe(free, self._finished_bytes + file.size)
        if grew and (shortage := lack_of_room(total, free)):
            self.stop(f"{file.path}: {shortage}")

    def _check_name(self, file: FileWriter) -> None:
        if file.is_deleted:
            raise RecordingError(f"{file.path} was deleted while it was being written")
        if file.has_lost_its_name and not self._moved:
            self._moved = True
            message = f"{file.path} was moved or deleted; the recording goes on in the same file"
            self._emit(self._event("recording_moved", message))

    def _finish(self) -> None:
        if file := self._file:
            self._check_name(file)
            self._write_lanes(file)
            file.finish()
            self._release_previous()
            self._finished_bytes += file.size
            self._file, self._previous, self._moved = None, file, False

    def _release_previous(self) -> None:
        if self._previous:
            self._previous.close()
            self._previous = None
