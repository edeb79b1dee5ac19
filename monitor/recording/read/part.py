"""Reads one file of a recording."""

import heapq
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from monitor.config import Settings, with_overrides
from monitor.errors import ConfigError, RecordingError
from monitor.lru import remember
from monitor.recording.format import codec
from monitor.recording.format.codec import LANES, Manifest, Stored, Topic
from monitor.recording.format.container import MAGIC, PROFILE
from monitor.recording.format.index import IndexTrack, Row, Survey, parse
from monitor.recording.format.salvage import Container, messages
from monitor.recording.read.gaps import MOST_REQUESTS
from monitor.recording.write.files import is_being_written
from monitor.records import Keyframe, Reading, StreamKey

Timed = tuple[int, Stored]
"""An item and its log time."""
Progress = Callable[[float], None]

_HEAD_BYTES = 64 << 10
_SHORTEST_HEADER = 32


class _Versioned(Struct):
    """The one field that every version of the manifest has."""

    format: int


class Part:
    """One file. It is open only while it is being read, so a run may have any number of them."""

    def __init__(self, path: Path, tell: Callable[[str], None], progress: Progress) -> None:
        self.path = path
        self._location, self._tell = path.absolute(), tell
        with self._open() as container:
            manifest = _identify(path, container)
            survey = Survey(container, progress)
            self.size = container.size
        self._pages, self._label = survey.pages, ""
        manifest = manifest or survey.manifest or self._assumed_manifest()
        _check_version(path, manifest.format)
        self.manifest, self.settings = manifest, self._settings_of(manifest)
        self.finished = survey.finished
        self.damaged: set[int] = set()
        """The offsets of the damage found so far."""
        self._rows = lru_cache(4)(self._read_rows)
        self._small_chunk = lru_cache(16)(lambda *where: list(self._chunk(*where)))
        if not self.finished:
            state = "is still being recorded" if is_being_written(path) else "was cut short"
            tell(f"{path} {state}; reading it as far as it goes")
        for offset in sorted(survey.damaged):
            self._found_damage(offset)

    @property
    def tracks(self) -> Iterator[IndexTrack]:
        return (track for page in self._pages for track in page.tracks)

    def relabel(self, label: str) -> None:
        """Add `label` to the name of each run, to tell it from another of the same name."""
        self._label = label
        for track in self.tracks:
            track.run += label

    def items(self, topics: Collection[int], since: int = 0) -> Iterator[Timed]:
        """What was written to `topics` from the log time `since` on, in order."""
        lanes = [
            self._in_order(frozenset(wanted), since)
            for lane in LANES
            if (wanted := lane.intersection(topics))
        ]
        return heapq.merge(*lanes, key=itemgetter(0))

    def find(
        self, topics: frozenset[int], key: StreamKey, first: int, last: int, backwards: bool = False
    ) -> Iterator[Timed]:
        """The items of one stream and lane from cycle `first` to `last`."""

        def overlaps(span: IndexTrack | Row) -> bool:
            return span.first <= last and first <= span.last

        def wanted(track: IndexTrack) -> bool:
            return track.channel in topics and overlaps(track) and track.key == key

        for offset in self._offsets(wanted, overlaps, backwards):
            large = topics <= codec.FRAMES
            found = (
                list(self._chunk(offset, topics)) if large else self._small_chunk(offset, topics)
            )
            for time, item in reversed(found) if backwards else found:
                stamp = codec.stamp_of(item)
                if first <= stamp.cycle <= last and stamp.key == key:
                    yield time, item

    def size_of(self, topics: Collection[int]) -> int:
        """The bytes of the chunks that hold `topics`, which are of one lane."""
        total = 0
        for number, page in enumerate(self._pages):
            tracks = {index for index, track in enumerate(page.tracks) if track.channel in topics}
            chunks = (
                {row.offset: row.track in tracks for row in self._rows(number)} if tracks else {}
            )
            spans = pairwise([*sorted(chunks), page.stop])
            total += sum(stop - start for start, stop in spans if chunks[start])
        return total

    def verify(self, progress: Progress) -> None:
        """Check every chunk against its CRC."""
        with self._open() as container:
            for offset in self._offsets(lambda track: True, lambda row: True):
                if not container.chunk(offset):
                    self._found_damage(offset)
                progress(offset / self.size)

    def _in_order(self, topics: frozenset[int], since: int) -> Iterator[Timed]:
        before: dict[tuple[StreamKey, str | None], tuple[int, int]] = {}
        for offset in self._offsets(
            lambda track: track.channel in topics and track.ends >= since,
            lambda row: row.ends >= since,
        ):
            for time, item in self._chunk(offset, topics):
                if isinstance(item, Reading):
                    request = item.key, item.request
                    if self.damaged and self._lost_since(before.get(request), item.cycle, offset):
                        item = replace(item, gap=True)
                    remember(before, request, (item.cycle, offset), MOST_REQUESTS)
                if time >= since:
                    yield time, item

    def _lost_since(self, before: tuple[int, int] | None, cycle: int, offset: int) -> bool:
        if before is None or cycle == before[0] + 1:
            return False
        return any(before[1] <= place <= offset for place in tuple(self.damaged))

    def _offsets(
        self,
        track_wanted: Callable[[IndexTrack], bool],
        row_wanted: Callable[[Row], bool],
        backwards: bool = False,
    ) -> Iterator[int]:
        for number in range(len(self._pages))[:: -1 if backwards else 1]:
            page = self._pages[number]
            if tracks := {index for index, track in enumerate(page.tracks) if track_wanted(track)}:
                rows = (row for row in self._rows(number) if row.track in tracks)
                yield from sorted(
                    {row.offset for row in rows if row_wanted(row)}, reverse=backwards
                )

    def _read_rows(self, number: int) -> list[Row]:
        with self._open() as container:
            rows = self._pages[number].rows(container)
        if rows is None:
            raise RecordingError(
                f"{self.path} has changed since it was opened, or its index is bad"
            )
        return rows

    def _chunk(self, offset: int, topics: frozenset[int]) -> Iterator[Timed]:
        with self._open() as container:
            chunk = container.chunk(offset)
        if chunk is None:
            self._found_damage(offset)
            return
        for channel, time, data in messages(chunk[0]):
            if channel not in topics:
                continue
            if (item := codec.decode(channel, data)) is None:
                self._found_damage(offset)
            else:
                yield time, self._labelled(item) if self._label else item

    def _labelled(self, item: Stored) -> Stored:
        if isinstance(item, Keyframe):
            return replace(item, frame=replace(item.frame, run=item.frame.run + self._label))
        return replace(item, run=item.run + self._label)

    def _found_damage(self, offset: int) -> None:
        if not self.damaged:
            self._tell(
                f"{self.path} is damaged near byte {offset:,}; whatever fails its check is left out"
            )
        self.damaged.add(offset)

    def _open(self) -> AbstractContextManager[Container]:
        return _opened(self._location, self.path)

    def _assumed_manifest(self) -> Manifest:
        if not any(self.tracks):
            raise RecordingError(
                f"{self.path} is cut short or damaged, and nothing in it can be read"
            )
        self._tell(f"{self.path} has lost its settings; the defaults are assumed")
        return Manifest(format=codec.VERSION, id=str(self._location))

    def _settings_of(self, manifest: Manifest) -> Settings:
        known = {key: manifest.settings.get(key) for key in codec.stored_settings(Settings())}
        known["levels.noise"] = known["levels.noise"] or 0  # A file that lacks it had no band.
        try:
            return with_overrides(Settings(), known)
        except ConfigError as error:
            raise RecordingError(
                f"{self.path} holds settings that are not valid: {error}"
            ) from None


def peek_manifest(path: Path) -> Manifest | None:
    """A file's manifest, without reading its index. None if it is not a readable recording."""
    try:
        with _opened(path, path) as container:
            return _identify(path, container)
    except RecordingError:
        return None


@contextmanager
def _opened(location: Path, name: Path) -> Iterator[Container]:
    try:
        if location.exists() and not location.is_file():
            raise RecordingError(f"{name} is not a regular file, so it cannot be replayed")
        with location.open("rb", buffering=0) as file:
            yield Container(file)
    except OSError as error:
        raise RecordingError(f"cannot read {name}: {error.strerror}") from None


def _identify(path: Path, container: Container) -> Manifest | None:
    """The first chunk's manifest. Refuses a foreign file without reading through it."""
    head = container.read(0, _HEAD_BYTES)
    if not head:
        raise RecordingError(f"{path} is empty")
    first = next(container.chunks(0, _HEAD_BYTES), None)
    if not (MAGIC.startswith(head[: len(MAGIC)]) or first or container.data_end()):
        raise RecordingError(f"{path} is not a phi-monitor recording, nor any MCAP file")
    if head.startswith(MAGIC) and _names_another_profile(head):
        raise RecordingError(f"{path} is an MCAP file, but not a phi-monitor recording")
    for channel, _, data in messages(first[1] if first else b""):
        if channel == Topic.SETTINGS and (versioned := parse(data, _Versioned)):
            _check_version(path, versioned.format)
            return parse(data, Manifest)
    return None


def _check_version(path: Path, version: int) -> None:
    if version > codec.VERSION:
        raise RecordingError(
            f"{path} is in recording format {version}, which is newer than this "
            f"phi-monitor reads ({codec.VERSION}); upgrade phi-monitor"
        )


def _names_another_profile(head: bytes) -> bool:
    """Ours is named several times near the start, so that no one fault can hide it."""
    return PROFILE.encode() not in head and len(head.rstrip(b"\0")) >= _SHORTEST_HEADER
