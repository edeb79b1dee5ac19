"""Thins one stream's readings to a rate, which its requests share."""

import math
from collections import deque

from msgspec.structs import replace

from monitor.lru import remember
from monitor.records import Reading, Scalars
from monitor.scalars import join_scalars

_MOST_WAITING = 16
_MOST_REQUESTS = 256


class Throttle:
    """A record waits until its turn comes, or until a later one says all that it does.

    So the last reading always leaves, and so does the one that bears a rarely logged scalar. A
    scalar is never moved to another cycle.
    """

    def __init__(self, rate: float) -> None:
        self.newest: Reading | None = None
        self.waiting: list[Reading | Scalars] = []
        self._interval = 1 / rate
        self._due = -math.inf
        self._gaps: deque[int] = deque(maxlen=_MOST_WAITING)
        """The cycles with a gap before them, until a reading that leaves has reported it."""
        self._owed: dict[str | None, bool] = {}
        """For each recent request, whether there has been a gap since its last reading left."""

    def add(self, record: Reading | Scalars) -> None:
        if isinstance(record, Reading):
            self.newest = record
            if record.gap:
                self._gaps.append(record.cycle)
        elif self.newest and self.waiting and self.waiting[-1] is self.newest:
            joined, *late = join_scalars([self.newest, record])
            if isinstance(joined, Reading) and not late:
                self.waiting.pop()
                self.newest = record = joined
        kept = [earlier for earlier in self.waiting if not _replaces(record, earlier)]
        self.waiting = [*kept, record][-_MOST_WAITING:]

    def take(self, now: float, *, everything: bool = False) -> list[Reading | Scalars]:
        """The next reading if its turn has come, with the scalars that wait before it."""
        if not self.waiting or (now < self._due and not everything):
            return []
        self._due = now + self._interval
        taken: list[Reading | Scalars] = []
        while self.waiting:
            record = self.waiting.pop(0)
            taken.append(self._with_gap(record) if isinstance(record, Reading) else record)
            if isinstance(record, Reading) and not everything:
                break
        return taken

    def interrupt(self) -> None:
        """What was taken lately may not have arrived: repeat the newest, and mark the gap."""
        if self.newest:
            self._gaps.appendleft(0)
            if not any(record is self.newest for record in self.waiting):
                self.waiting.insert(0, self.newest)

    def _with_gap(self, reading: Reading) -> Reading:
        while self._gaps and self._gaps[0] <= reading.cycle:
            self._gaps.popleft()
            self._owed = dict.fromkeys([*self._owed, reading.request], True)
        gap = self._owed.get(reading.request)
        remember(self._owed, reading.request, False, _MOST_REQUESTS)
        return replace(reading, gap=True) if gap else reading


def _replaces(later: Reading | Scalars, earlier: Reading | Scalars) -> bool:
    if isinstance(earlier, Reading) and not isinstance(later, Reading):
        return False
    return _names(later) >= _names(earlier)


def _names(record: Reading | Scalars) -> set[str]:
    return set(record.scalars if isinstance(record, Reading) else record.values)
