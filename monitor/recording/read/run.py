"""Files that play as one: the parts of a split, or several recordings of the same process."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from monitor.errors import RecordingError
from monitor.recording.format import codec
from monitor.recording.format.codec import Details, Stored, Topic
from monitor.recording.format.index import IndexTrack
from monitor.recording.read.attempts import Attempts
from monitor.recording.read.gaps import Gaps
from monitor.recording.read.marks import load_marks, save_mark
from monitor.recording.read.part import Part, Timed
from monitor.records import (
    Block,
    Detail,
    Event,
    Frame,
    Keyframe,
    Mark,
    Reading,
    RequestEnd,
    Scalars,
    Stamped,
    StreamKey,
)
from monitor.window import Assembler, assemble, shrink

_READINGS = frozenset({Topic.READINGS})
_READINGS_AND_ENDS = _READINGS | {Topic.REQUEST_ENDS}
_KEYFRAMES = frozenset({Topic.KEYFRAMES})
_CYCLES = codec.FRAMES | {Topic.READINGS, Topic.ESTIMATES}
_LAST_CYCLE = 2**63
_LAST_RECORDS = 256


class Extent(NamedTuple):
    """A stream's first and last cycle, and its number of readings."""

    first: int
    last: int
    readings: int


class RecordedRun:
    """One run, recorded in `parts` that follow each other."""

    def __init__(self, parts: list[Part], tell: Callable[[str], None]) -> None:
        self.parts = parts
        self.settings = parts[0].settings
        self.begins = min((track.begins for track in self.tracks), default=0)
        self.extents = _extents(parts)
        self.attempts = Attempts(part.manifest for part in parts)
        self._marks: list[Mark] = []
        for part in parts:
            marks, problem = load_marks(part.path)
            self._marks += marks
            if problem:
                tell(problem)
        self._resumptions: set[tuple[str, str, int]] = set()
        for before, after in pairwise(parts):
            _check_order(before, after, tell)
            if not _continues(before, after) or before.manifest.attempt != after.manifest.attempt:
                self._resumptions |= _openings(after, self.extents)

    @property
    def tracks(self) -> Iterator[IndexTrack]:
        return (track for part in self.parts for track in part.tracks)

    @property
    def longest(self) -> StreamKey | None:
        """The stream with the most readings, whose cycles stand for the run's."""
        return max(self.extents, key=lambda key: self.extents[key].readings, default=None)

    @cached_property
    def is_thinned(self) -> bool:
        """Whether maps were left out to save the disk."""
        events = (item for _, item in self.items({Topic.EVENTS}) if isinstance(item, Event))
        return any(event.kind == "recording_thinned" for event in events)

    def relabel(self, label: str) -> None:
        for part in self.parts:
            part.relabel(label)
        self.extents = _extents(self.parts)

    def count(self, topics: Collection[int], since: int = 0) -> int:
        """The number of items, counting all of the page that `since` falls in."""
        tracks = (track for track in self.tracks if track.channel in topics)
        return sum(track.count for track in tracks if track.ends >= since)

    def items(self, topics: Collection[int], since: int = 0) -> Iterator[Timed]:
        """What was written to `topics` from the log time `since` on, with the marks made since."""
        items: Iterator[Timed] = chain.from_iterable(p.items(topics, since) for p in self.parts)
        if self._resumptions:
            items = self._with_gaps(items)
        return self._with_marks(items, since) if self._marks and Topic.MARKS in topics else items

    def resumes_at(self, item: Stamped) -> bool:
        """Whether this cycle is its stream's first after a time that none of the files holds."""
        return (item.stream, item.producer, item.cycle) in self._resumptions

    def with_lead_in(self, topics: Collection[int], since: int) -> Iterator[Timed]:
        """`items`, after each stream's frames and ends from its last keyframe before `since`."""
        tracks = (track for track in self.tracks if track.channel in codec.FRAMES)
        keys = {track.key for track in tracks if track.ends >= since}
        starts = {key: self._keyframe_before(key, since) for key in keys}
        for time, item in self.items(topics, min(starts.values(), default=since)):
            leads_in = isinstance(item, Frame | Keyframe | RequestEnd)
            if time >= since or (leads_in and time >= starts.get(codec.stamp_of(item).key, since)):
                yield time, item

    def time_of(self, key: StreamKey, cycle: int) -> int | None:
        """The log time of the stream's first frame or reading from `cycle` on."""
        lanes = (self._find(each, key, cycle, _LAST_CYCLE) for each in (codec.FRAMES, _READINGS))
        return min((time for lane in lanes for time, _ in islice(lane, 1)), default=None)

    def stored_details(self, key: StreamKey, first: int, last: int) -> Iterator[Details]:
        """Those of every request."""
        found = (item for _, item in self._find(codec.DETAILS, key, first, last))
        return (item for item in found if isinstance(item, Details))

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None
    ) -> dict[int, Detail]:
        found = self.stored_details(key, first, last)
        return {item.cycle: item.detail for item in found if item.request == request}

    def first_detail(self, key: StreamKey) -> Detail | None:
        return next((item.detail for item in self.stored_details(key, 0, _LAST_CYCLE)), None)

    def reading(self, key: StreamKey, cycle: int, request: str | None) -> Reading | None:
        found = (item for _, item in self._find(_READINGS, key, cycle, cycle))
        return next((i for i in found if isinstance(i, Reading) and i.request == request), None)

    def last_records(self, key: StreamKey) -> list[Reading | Scalars]:
        """A stream's last few readings and scalars, the newest first."""
        found = self._find(_READINGS | {Topic.SCALARS}, key, 0, _LAST_CYCLE, backwards=True)
        last = (item for _, item in islice(found, _LAST_RECORDS))
        return [item for item in last if isinstance(item, Reading | Scalars)]

    def whole_frame(self, key: StreamKey, cycle: int, request: str | None) -> Frame | None:
        """A request's frame of one cycle, widened with the rows before it that survive."""
        # Of two frames that claim one cycle, the first was measured.
        found = self.stored_frames(key, cycle, cycle)
        if (newest := next((frame for frame in found if frame.request == request), None)) is None:
            return None
        needed = [newest]
        earlier = self._find(codec.FRAMES, key, 0, cycle - 1, backwards=True)
        while not _reaches_back(needed[-1], newest):
            follows = needed[-1].follows
            frames = (frame_of(item) for _, item in earlier)
            frame = next((frame for frame in frames if frame.seq <= follows), None)
            if frame is None or (frame.seq, frame.request) != (follows, request):
                break
            needed.append(frame)
        return assemble(reversed(needed))

    def window(self, key: StreamKey, cycle: int, request: str | None) -> Block | None:
        frame = self.whole_frame(key, cycle, request)
        return as_measured(frame, self.settings.window, self.reading(key, cycle, request))

    def stored_frames(
        self, key: StreamKey, first: int = 0, last: int = _LAST_CYCLE
    ) -> Iterator[Frame]:
        return (frame_of(item) for _, item in self._find(codec.FRAMES, key, first, last))

    def windows(self, key: StreamKey, first: int, last: int) -> Iterator[Block | None]:
        """For each reading of cycles `first` to `last`, its window, if the files still hold it."""
        assembler, whole = Assembler(), None
        lanes = (self._find(lane, key, first, last) for lane in (codec.FRAMES, _READINGS_AND_ENDS))
        for _, item in heapq.merge(*lanes, key=itemgetter(0)):
            if isinstance(item, RequestEnd):
                assembler.end(item.request)
            elif isinstance(item, Reading):
                own = whole and (whole.cycle, whole.request) == (item.cycle, item.request)
                yield as_measured(whole, None, item) if own else None
            else:
                frame = frame_of(item)
                if not (assembler.continues(frame) or all(block.whole for block in frame.blocks)):
                    frame = self.whole_frame(key, frame.cycle, frame.request) or frame
                whole = assembler.add(frame)

    def mark(self, mark: Mark) -> None:
        """Save a mark for the next time that these files are opened."""

        def holds(part: Part) -> bool:
            return any(each.key == mark.key and mark.cycle <= each.last for each in part.tracks)

        save_mark(next(filter(holds, self.parts), self.parts[-1]).path, mark)

    def _with_gaps(self, items: Iterator[Timed]) -> Iterator[Timed]:
        gaps = Gaps()
        for time, item in items:
            if isinstance(item, Reading):
                item = gaps.mark(item, resumes=self.resumes_at(item))
            yield time, item

    def _find(
        self, topics: frozenset[int], key: StreamKey, first: int, last: int, backwards: bool = False
    ) -> Iterator[Timed]:
        for part in reversed(self.parts) if backwards else self.parts:
            yield from part.find(topics, key, first, last, backwards)

    def _keyframe_before(self, key: StreamKey, time: int) -> int:
        """The log time of the stream's last keyframe up to `time`, or else `time`."""
        tracks = (each for each in self.tracks if each.channel in _KEYFRAMES and each.key == key)
        last = max((track.last for track in tracks if track.begins <= time), default=-1)
        found = self._find(_KEYFRAMES, key, 0, last, backwards=True)
        return next((when for when, _ in found if when <= time), time)

    def _with_marks(self, items: Iterator[Timed], since: int) -> Iterator[Timed]:
        """Puts each mark from beside the files after the reading that it was made on."""
        # By producer, since the run may have been relabelled or its file replaced by another run's.
        keys = {key[1:]: key for key in self.extents}
        waiting: list[Timed] = []
        for mark in self._marks:
            if key := keys.get(mark.key[1:]):
                found = self._find(_READINGS, key, 0, mark.cycle, backwards=True)
                time = next((time for time, _ in found), self.begins)
                waiting += [(time, replace(mark, run=key.run))] * (time >= since)
        waiting.sort(key=itemgetter(0))
        waiting.reverse()
        for timed in items:
            while waiting and waiting[-1][0] < timed[0]:
                yield waiting.pop()
            yield timed
        yield from reversed(waiting)


def frame_of(item: Stored) -> Frame:
    frame = item.frame if isinstance(item, Keyframe) else item
    assert isinstance(frame, Frame)
    return frame


def as_measured(whole: Frame | None, window: int | None, reading: Reading | None) -> Block | None:
    """The first window of a frame as its reading saw it, unless damage has taken some rows."""
    if whole is None:
        return None
    if reading is None:
        return shrink(whole, window).blocks[0]
    # After an invalid frame the consumer started the window again, which only the reading tells.
    block = shrink(whole, reading.tokens).blocks[0]
    return block if block.size == reading.tokens else None


def gather(parts: Iterable[Part], tell: Callable[[str], None]) -> list[RecordedRun]:
    """`parts` sorted into runs. Two runs of one name are told apart by file."""
    unique = list({(each.manifest.id, each.manifest.part): each for each in parts}.values())
    groups: list[tuple[set[object], list[Part]]] = []
    for part in reversed(unique):
        ties: set[object] = {part.manifest.id}
        ties |= {(track.run, track.producer) for track in part.tracks if track.channel in _CYCLES}
        members = [part]
        for group in [group for group in groups if group[0] & ties]:
            groups.remove(group)
            ties, members = ties | group[0], members + group[1]
        groups.insert(0, (ties, members))
    runs = [RecordedRun(sorted(members, key=_place), tell) for _, members in groups]
    names = Counter(name for run in runs for name in {key.run for key in run.extents})
    stems = Counter(run.parts[0].path.stem for run in runs)
    for run in runs:
        if any(names[key.run] > 1 for key in run.extents):
            path = run.parts[0].path
            run.relabel(f" ({path.stem if stems[path.stem] == 1 else path})")
    return runs


def _place(part: Part) -> tuple[int, int]:
    return min((track.begins for track in part.tracks), default=0), part.manifest.part


def _extents(parts: Iterable[Part], topics: Collection[int] = _CYCLES) -> dict[StreamKey, Extent]:
    extents: dict[StreamKey, Extent] = {}
    tracks = (track for part in parts for track in part.tracks if track.channel in topics)
    for track in tracks:
        first, last, readings = extents.get(track.key, (track.first, track.last, 0))
        readings += track.count * (track.channel == Topic.READINGS)
        extents[track.key] = Extent(min(first, track.first), max(last, track.last), readings)
    return extents


def _continues(before: Part, after: Part) -> bool:
    one, other = before.manifest, after.manifest
    return (one.id, one.part + 1) == (other.id, other.part)


def _openings(part: Part, extents: dict[StreamKey, Extent]) -> set[tuple[str, str, int]]:
    """The first frame and reading in `part` of each stream that began earlier."""
    return {
        (key.stream, key.producer, extent.first)
        for topics in (codec.FRAMES, _READINGS)
        for key, extent in _extents([part], topics).items()
        if extent.first > extents[key].first
    }


def _check_order(before: Part, after: Part, tell: Callable[[str], None]) -> None:
    if before.manifest.id == after.manifest.id:
        if not _continues(before, after):
            tell(f"a part of the recording is missing between {before.path} and {after.path}")
        return
    earlier = _extents([before])
    for key, extent in _extents([after]).items():
        if key in earlier and extent.first <= earlier[key].last:
            raise RecordingError(
                f"{before.path} and {after.path} hold the same cycles of the same run; "
                "open one at a time"
            )


def _reaches_back(frame: Frame, newest: Frame) -> bool:
    """Whether no row before `frame` can be in the windows of `newest`."""
    starts = {block.sequence: block.end - newest.window for block in newest.blocks}
    return all(
        block.whole or block.start <= starts.get(block.sequence, block.start)
        for block in frame.blocks
    )
