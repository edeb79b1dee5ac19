"""The newest frames and details of a live run, for stepping back through it."""

import threading
from bisect import bisect_left, bisect_right
from collections import deque
from itertools import islice
from operator import itemgetter
from typing import Generic, TypeVar

from monitor.limits import MAX_WINDOW
from monitor.records import Block, Detail, Frame, Reading, StreamKey
from monitor.window import assemble, shrink

T = TypeVar("T")
_Key = tuple[StreamKey, str | None]

_FRAME_BYTES = 256 << 20
_DETAIL_BYTES = 128 << 20
# Roughly what the Python objects around an item's arrays take.
_ITEM_OVERHEAD = 2048
_CYCLE = itemgetter(0)


class Ring(Generic[T]):
    """Items by stream, request and cycle. Past a number of bytes, the oldest of all go."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._requests: dict[_Key, deque[tuple[int, T]]] = {}
        self._ages: deque[tuple[_Key, int]] = deque()
        self._lock = threading.Lock()

    def add(self, key: _Key, cycle: int, item: T, size: int) -> None:
        """Keep an item. One that is not newer than the request's last is ignored."""
        with self._lock:
            items = self._requests.setdefault(key, deque())
            if items and cycle <= items[-1][0]:
                return
            items.append((cycle, item))
            self._ages.append((key, size + _ITEM_OVERHEAD))
            self._free -= size + _ITEM_OVERHEAD
            while self._free < 0 and len(self._ages) > 1:
                oldest, freed = self._ages.popleft()
                self._free += freed
                self._requests[oldest].popleft()
                if not self._requests[oldest]:
                    del self._requests[oldest]

    def between(self, key: _Key, first: int, last: int) -> dict[int, T]:
        """A request's items from cycle `first` to `last`, inclusive."""
        with self._lock:
            items = self._requests.get(key, deque())
            start, stop = (
                bisect_left(items, first, key=_CYCLE),
                bisect_right(items, last, key=_CYCLE),
            )
            return dict(islice(items, start, max(start, stop)))

    def until(self, key: _Key, last: int, count: int) -> dict[int, T]:
        """A request's newest `count` items up to cycle `last`, however far apart their cycles."""
        with self._lock:
            items = self._requests.get(key, deque())
            stop = bisect_right(items, last, key=_CYCLE)
            return dict(islice(items, max(0, stop - count), stop))


class Recent:
    """As much of each stream's recent past as a fixed number of bytes holds."""

    def __init__(self, window: int | None) -> None:
        self._window = window
        self._frames = Ring[Frame](_FRAME_BYTES)
        self.details = Ring[Detail](_DETAIL_BYTES)

    def add_frame(self, frame: Frame) -> None:
        self._frames.add((frame.key, frame.request), frame.cycle, frame, frame.nbytes)

    def add_reading(self, reading: Reading) -> None:
        if detail := reading.detail:
            size = sum(values.nbytes for values in detail.per_head.values()) + 64 * reading.tokens
            self.details.add((reading.key, reading.request), reading.cycle, detail, size)

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block | None:
        """A cycle's window as it was measured, if all of its rows are still held."""
        detail = self.details.between((key, request), cycle, cycle).get(cycle)
        if detail is None:
            return None
        frames = self._frames.until((key, request), cycle, MAX_WINDOW + 1)
        if cycle not in frames or (whole := assemble(frames.values())) is None:
            return None
        block = shrink(whole, self._window).blocks[0]
        return block if block.start == detail.start else None
