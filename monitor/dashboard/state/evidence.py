"""Keeps the heads and maps around each live warning, which the source would soon forget."""

from typing import NamedTuple

from monitor.records import Block, Detail, StreamKey
from monitor.source import Source

_MOST_BYTES = 64 << 20
_MOST_CYCLES = 256


class CyclePlace(NamedTuple):
    """One reading of a stream."""

    cycle: int
    request: str | None


class Evidence:
    """Answers as the source does and, where that has nothing, from the newest cycles saved.

    It is used from the feed's thread alone.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._saved: dict[tuple[StreamKey, CyclePlace], tuple[Detail, Block | None]] = {}

    def save(self, key: StreamKey, places: list[CyclePlace]) -> None:
        for place in places:
            details = self._source.details(key, place.cycle, place.cycle, place.request)
            if detail := details.get(place.cycle):
                self._saved[key, place] = detail, self._source.maps(key, *place)
        size = sum(maps.nbytes for _, maps in self._saved.values() if maps)
        while size > _MOST_BYTES or len(self._saved) > _MOST_CYCLES:
            _, maps = self._saved.pop(next(iter(self._saved)))
            size -= maps.nbytes if maps else 0

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None
    ) -> dict[int, Detail]:
        saved = {
            place.cycle: detail
            for (stream, place), (detail, _) in self._saved.items()
            if (stream, place.request) == (key, request) and first <= place.cycle <= last
        }
        return saved | self._source.details(key, first, last, request)

    def maps(self, key: StreamKey, place: CyclePlace) -> Block | None:
        _, saved = self._saved.get((key, place), (None, None))
        return saved or self._source.maps(key, *place)
