"""Which chunks hold which cycles.

The writer leaves a page of index behind every stretch of chunks. A reader walks the pages from
the end of the file and scans only what no intact page covers, which is nothing in a finished
file and a short tail in one that was cut off. It keeps the pages' tracks, but not their rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from monitor.recording.format import codec
from monitor.recording.format.codec import Manifest, Topic
from monitor.recording.format.salvage import Container, messages
from monitor.records import Stamped, StreamKey

PAGE_NAME = "phi-monitor/index"

T = TypeVar("T")


class IndexTrack(Struct, gc=False):
    """The messages of one stream on one channel, within one page."""

    run: str
    stream: str
    producer: str
    channel: int
    first: int
    last: int
    """The lowest and the highest cycle."""
    begins: int
    ends: int
    """The first and the last log time."""
    count: int = 0

    @property
    def key(self) -> StreamKey:
        return StreamKey(self.run, self.stream, self.producer)


class Row(Struct, array_like=True, gc=False):
    """The messages of one track within one chunk."""

    track: int
    offset: int
    first: int
    last: int
    ends: int


class _Heading(Struct):
    offset: int
    """The page's own place, which gives away a page that another tool has moved."""
    start: int
    """It covers the chunks from here to itself."""
    manifest: Manifest
    tracks: list[IndexTrack]


class _Rows(Struct):
    rows: list[Row]


class PageBuilder:
    """Indexes chunks as they are written, or as a scan finds them."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.tracks: list[IndexTrack] = []
        self.rows: list[Row] = []
        self._newest: dict[tuple[StreamKey, int], Row] = {}

    def add(self, offset: int, channel: int, time: int, key: StreamKey, cycle: int) -> None:
        row = self._newest.get((key, channel))
        if row is None or row.offset != offset:
            number = len(self.tracks) if row is None else row.track
            row = self._newest[key, channel] = Row(number, offset, cycle, cycle, time)
            self.rows.append(row)
        if row.track == len(self.tracks):
            self.tracks.append(IndexTrack(*key, channel, cycle, cycle, time, time))
        track = self.tracks[row.track]
        for each in (row, track):
            each.first, each.last, each.ends = min(each.first, cycle), max(each.last, cycle), time
        track.count += 1

    def encode(self, offset: int, manifest: Manifest) -> bytes:
        heading = msgspec.structs.asdict(_Heading(offset, self.start, manifest, self.tracks))
        return msgspec.json.encode(heading | {"rows": self.rows})


class Page(NamedTuple):
    """The index of the bytes from `start` to `stop`."""

    start: int
    stop: int
    tracks: list[IndexTrack]
    scanned: list[Row] | None = None
    """The rows, where the file has no page at `stop` to read them from."""

    def rows(self, container: Container) -> list[Row] | None:
        if self.scanned is not None:
            return self.scanned
        attachment = container.attachment(self.stop)
        table = attachment and parse(attachment[0], _Rows)
        return table.rows if table else None


class Survey:
    """Finds a file's pages, oldest first, and the damage in what had to be scanned."""

    def __init__(self, container: Container, progress: Callable[[float], None]) -> None:
        self.pages: list[Page] = []
        self.damaged: set[int] = set()
        self.manifest: Manifest | None = None
        self._container, self._progress = container, progress
        data_end = container.data_end()
        self.finished = data_end is not None
        stop = data_end or container.size
        for heading, end in self._headings(stop):
            if end <= stop:
                self._scan(end, stop)
                self.pages.append(Page(heading.start, heading.offset, heading.tracks))
                self.manifest, stop = heading.manifest, heading.start
        self._scan(0, stop)
        self.pages.reverse()

    def _headings(self, stop: int) -> Iterator[tuple[_Heading, int]]:
        while stop > 0:
            for offset, data, end in self._container.attachments_before(stop, PAGE_NAME):
                heading = parse(data, _Heading)
                if heading and 0 <= heading.start < heading.offset == offset:
                    yield heading, end
                    stop = heading.start
                    break
            else:
                return

    def _scan(self, start: int, stop: int) -> None:
        if start == stop:
            return
        page, position = PageBuilder(start), max(start, 8)
        for offset, records, end in self._container.chunks(start, stop):
            self._check(position, offset)
            for channel, time, item in self._items(offset, records):
                page.add(offset, channel, time, item.key, item.cycle)
            position = end
            self._progress((end - start) / (stop - start))
        if stop < self._container.size:  # A torn tail is what being cut short means.
            self._check(position, stop)
        self.pages.append(Page(start, stop, page.tracks, page.rows))

    def _items(self, offset: int, records: bytes) -> Iterator[tuple[int, int, Stamped]]:
        for channel, time, data in messages(records):
            if not Topic.SETTINGS < channel <= max(Topic):
                continue
            if (item := codec.decode(channel, data)) is None:
                self.damaged.add(offset)
            else:
                yield channel, time, codec.stamp_of(item)

    def _check(self, start: int, stop: int) -> None:
        if not self._container.no_chunk_between(start, stop):
            self.damaged.add(start)


def parse(data: bytes | memoryview, kind: type[T]) -> T | None:
    """JSON of this shape, or None."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
