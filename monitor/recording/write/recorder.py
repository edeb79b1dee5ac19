"""Records a run. The caller only encodes; a thread compresses, writes and syncs."""

import os
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from pathlib import Path

from monitor.config import Settings
from monitor.errors import MonitorError, RecordingError
from monitor.recording.format import codec
from monitor.recording.format.codec import Details, Manifest, Stored, StreamEnd
from monitor.recording.write.allowance import (
    LEAST_BYTES,
    Allowance,
    Keeping,
    Plan,
    Usage,
    size_text,
)
from monitor.recording.write.destination import Destination
from monitor.recording.write.files import ChunkEntry, part_path
from monitor.recording.write.resuming import Resumption
from monitor.recording.write.thinning import Thinner, group_length
from monitor.recording.write.writer_thread import NEXT_PART, WriterThread, cost_of
from monitor.records import (
    Estimates,
    Event,
    Frame,
    Keyframe,
    Mark,
    Reading,
    Record,
    Severity,
    Stamped,
    Status,
    StreamKey,
    Transition,
)
from monitor.source import RecordingState

KEYFRAME_EVERY = 256
"""A stream's frames for each keyframe, whether of the stream or of one of its requests."""
_MOST_EARLY = 256


class Recorder:
    """Writes frames and records to `path`, and to numbered files beside it if it is to split.

    A bad path raises `RecordingError` at once. A later fault, such as a full disk, stops the
    recording and goes to `emit`. No file is touched until there is a cycle to put in it.
    All the files together stay within `max_bytes`, or else within the default of `Allowance`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: Settings,
        *,
        force: bool = False,
        resume: bool = False,
        readings_only: bool = False,
        split_bytes: int | None = None,
        max_bytes: int | None = None,
        emit: Callable[[Event], None],
    ) -> None:
        if max_bytes is not None and max_bytes < LEAST_BYTES:
            raise RecordingError(f"--max-size must be at least {size_text(LEAST_BYTES)}")
        destination = Destination(
            Path(path), force=force, resume=resume, splitting=split_bytes is not None
        )
        manifest = Manifest(
            format=codec.VERSION,
            id=uuid.uuid4().hex,
            readings_only=readings_only,
            settings=codec.stored_settings(settings),
        )
        self.resumption = Resumption(destination.earlier, manifest) if destination.earlier else None
        """Where a recording is continued, it must see each message before that is measured."""
        used = self.resumption.used if self.resumption else Usage()
        self._split_bytes, self._emit = split_bytes, emit
        self._lock = threading.Lock()
        self._allowance = Allowance(destination.free, used.total, max_bytes)
        self._most = Keeping.HEADS if readings_only else Keeping.ALL_MAPS
        self._plan, self._peak = Plan(self._most), Usage()
        self._thinners = defaultdict[StreamKey, Thinner](Thinner)
        self._until_keyframe: dict[StreamKey, int] = {}
        self._until_split = 0
        self._early: deque[Stamped] | None = deque(maxlen=_MOST_EARLY)
        self._latest = Stamped(run="", stream="", cycle=0, time=0.0)
        self._epoch = time.time_ns() - time.monotonic_ns()
        self._time = 0
        self._shedding = self._split_next = False
        self._untold: list[tuple[str, str, Severity]] = []
        if max_bytes and max_bytes > (bound := self._allowance.bound):
            message = (
                f"the disk has no room for --max-size; the recording may take {size_text(bound)}"
            )
            self._untold.append(("recording_limited", message, "warning"))
        if self.resumption:  # Another machine's clock may be behind.
            manifest, self._time = self.resumption.manifest, self.resumption.log_time + 1
            part = part_path(destination.path, manifest.part)
            self._untold.append(("recording_resumed", f"the recording goes on in {part}", "info"))
        self._writer = WriterThread(destination, manifest, used, self._allowance, self._event, emit)

    @property
    def state(self) -> RecordingState | None:
        """The file being written, or None once the recording has stopped."""
        return self._writer.state

    def needs_keyframe(self, key: StreamKey) -> bool:
        """Whether this stream's next frame should be written as a seekable `Keyframe`."""
        if not self._keeps_maps or self.state is None:
            return False
        self._split_next = self._is_full()
        return self._split_next or self._until_keyframe.get(key, 0) <= 0

    def write(self, item: Frame | Keyframe | Record | StreamEnd) -> None:
        """Take one item. A disk that is behind slows the caller; one that hangs loses items."""
        is_frame = isinstance(item, Frame | Keyframe)
        if isinstance(item, Status) and item.state == "ended":
            self._forget(item.run)
        if isinstance(item, Status) or self.state is None or (is_frame and not self._keeps_maps):
            return
        with self._lock:
            was_shedding = self._shedding
            if not isinstance(item, StreamEnd):
                self._latest = codec.stamp_of(item)
            if self.resumption and (message := self.resumption.announce_redone(item)):
                self._untold.append(("recording_redoes_steps", message, "info"))
            if self._writer.has_room(is_frame, wait=not was_shedding):
                self._shedding = was_shedding and not self._writer.has_room(True, wait=False)
                self._take(item)
                self._replan()
            else:
                self._shedding = True
                self._until_keyframe.pop(self._latest.key, None)
            if self._shedding and not was_shedding:
                message = (
                    "the disk is not keeping up; the recording has a gap in its maps until it does"
                )
                self._untold.append(("recording_behind", message, "warning"))
            untold, self._untold = self._untold, []
        for each in untold:
            self._emit(self._event(*each))

    def close(self) -> None:
        """Write what is waiting and finish the file."""
        with self._lock:
            self._keep_last_maps(list(self._thinners))
        self._writer.close()

    @property
    def _keeps_maps(self) -> bool:
        return self._plan.keeping >= Keeping.SOME_MAPS

    def _forget(self, run: str) -> None:
        with self._lock:
            self._until_keyframe = {k: n for k, n in self._until_keyframe.items() if k.run != run}
            self._keep_last_maps([key for key in self._thinners if key.run == run])

    def _keep_last_maps(self, keys: list[StreamKey]) -> None:
        for key in keys:
            self._put(self._thinners.pop(key).keep_surroundings())

    def _replan(self) -> None:
        # Sizes shrink a little as they are compressed, which must not undo a change of plan.
        self._peak = Usage(*map(max, self._peak, self._writer.usage()))
        plan = min(self._allowance.plan(self._peak), Plan(self._most))
        if plan.keeping != self._plan.keeping:
            self._until_keyframe.clear()
            self._thinners.clear()
            message = self._allowance.explain(plan.keeping, self._peak.total)
            is_less = plan.keeping < self._plan.keeping
            self._untold.append(("recording_thinned", message, "warning" if is_less else "info"))
        self._plan = plan

    def _take(self, item: Stored) -> None:
        if self._early is not None:
            # An event alone, such as a refused connection, is no reason to replace a file.
            if not isinstance(item, Frame | Keyframe | Reading | Estimates):
                self._early.append(item)
                return
            early, self._early = self._early, None
            for record in early:
                self._put(self._encoded(record))
        elif self._starts_a_part(item):
            self._writer.put(NEXT_PART)
            self._split_next = False
            self._until_keyframe.clear()
        if isinstance(item, Frame | Keyframe):
            self._put(self._chosen(item))
            self._count(item)
            return
        if isinstance(item, Reading) and item.detail is not None:
            if self._plan.keeping >= Keeping.HEADS:
                self._put(self._encoded(Details(**item.stamp(), detail=item.detail)))
            item = item.brief()
        elif isinstance(item, Transition | Event | Mark) and item.stream and self._plan.one_in > 1:
            self._put(self._thinners[item.key].keep_surroundings())
        self._put(self._encoded(item))

    def _count(self, item: Frame | Keyframe) -> None:
        """Bring the next keyframe and the next split one frame nearer, or put them off."""
        frame = item.frame if isinstance(item, Keyframe) else item
        if isinstance(item, Frame):
            self._until_split = max(0, self._until_split - 1)
        elif item.seekable:
            self._until_keyframe[frame.key] = 0
            self._until_split = max(1, self._until_split)  # It alone may fill a small part.
        else:  # Otherwise small parts would hold nothing but each request's keyframe.
            self._until_split += KEYFRAME_EVERY // 8
        if frame.key in self._until_keyframe:
            every = group_length(frame) if self._plan.one_in > 1 else KEYFRAME_EVERY
            self._until_keyframe[frame.key] += every * isinstance(item, Keyframe) - 1

    def _chosen(self, item: Frame | Keyframe) -> list[ChunkEntry]:
        """The frames that are to be written now that `item` has come."""
        entries = self._encoded(item)
        if self._plan.one_in == 1:
            return entries
        key = codec.stamp_of(item).key
        thinner = self._thinners[key]
        # An invalid frame cannot be a keyframe, and a diverged model sends no others.
        is_due = self._until_keyframe.get(key, 0) <= 0
        starts = is_due or (isinstance(item, Keyframe) and item.seekable)
        return (thinner.start_group(self._plan.one_in) if starts else []) + thinner.add(entries)

    def _encoded(self, item: Stored) -> list[ChunkEntry]:
        # No two messages share a time, so sorting by it restores the order across lanes.
        self._time = max(self._time + 1, self._epoch + time.monotonic_ns())
        try:
            stored = self.resumption.rename(item) if self.resumption else item
            return [ChunkEntry.of(stored, self._time)]
        except (MonitorError, UnicodeError):
            return []  # The wire would refuse it too, so no reader could take it back out.

    def _put(self, entries: Iterable[ChunkEntry]) -> None:
        for entry in entries:
            if self._allowance.fits(self._writer.usage().total + cost_of(entry)):
                self._writer.put(entry)
            elif entry.message.channel in codec.FRAMES | codec.DETAILS:
                self._give_up_on(entry)
                return
            else:
                bound = size_text(self._allowance.bound)
                self._writer.stop(f"it has reached its bound of {bound} (--max-size)")

    def _give_up_on(self, entry: ChunkEntry) -> None:
        """Keep no more of a kind of message that is too large for all the room that is left."""
        is_frame = entry.message.channel in codec.FRAMES
        self._most = min(self._most, Keeping.HEADS if is_frame else Keeping.READINGS)

    def _starts_a_part(self, item: Stored) -> bool:
        """A part starts with a cycle, and only once its caller has been asked for a keyframe."""
        if not self._keeps_maps:
            return isinstance(item, Reading) and self._is_full()
        return self._split_next and isinstance(item, Frame | Keyframe)

    def _is_full(self) -> bool:
        if self._split_bytes is None or (self._until_split and self._keeps_maps):
            return False
        return self._writer.expected_size >= self._split_bytes

    def _event(self, kind: str, message: str, severity: Severity = "warning") -> Event:
        return Event(**self._latest.run_stamp(), kind=kind, message=message, severity=severity)
