"""Picks one request at a time from a stream, so that a line never mixes two sequences."""

from collections import deque

from monitor.lru import remember
from monitor.records import Reading, RequestEnd, Scalars, Transition

OfRequest = Reading | Transition | Scalars | RequestEnd

# The followed request has stopped, though no end was heard, once another has given this many
# readings without it, or so many seconds have passed, or so many records wait.
_MISSED_TURNS = 8
_SILENT_SECONDS = 2.0
_MOST_WAITING = 256


class RequestFollower:
    """Follows each new request at once, until two turn out to be running together.

    From then on it follows one until that ends or falls silent, and then the next that is heard.
    """

    def __init__(self) -> None:
        self.crowded = False
        """Requests have run together, so some are not shown."""
        self._left: dict[str | None, None] = {}
        """Requests that gave way to a new one before their end."""
        self._last: Reading | None = None
        """The newest reading of the followed request, while that is open."""
        self._waiting: list[OfRequest] = []
        """What other requests have given since."""

    def add(self, record: OfRequest) -> list[OfRequest]:
        """The records that are now to be shown."""
        if isinstance(record, Scalars) and record.request is None:
            return [record]
        if isinstance(record, RequestEnd):
            self._left.pop(record.request, None)
        elif isinstance(record, Reading) and not self.crowded:
            self.crowded = record.request in self._left
            if self._last and self._last.request != record.request and not self.crowded:
                remember(self._left, self._last.request, None, _MOST_WAITING)
                self._last = None
        shown, pending = [], deque([record])
        while pending:
            record = pending.popleft()
            if self._last is None or record.request == self._last.request:
                shown.append(record)
                if isinstance(record, Reading) and record.request is not None:
                    self._last, self._waiting = record, []
                over = isinstance(record, RequestEnd)
            elif self.crowded:
                self._waiting.append(record)
                over = self._has_stopped(self._last, record)
            else:
                shown.append(record)  # A broker may deliver a transition before its reading.
                over = False
            if over:
                pending.extendleft(reversed(self._waiting))
                self._last, self._waiting = None, []
        return shown

    def _has_stopped(self, last: Reading, other: OfRequest) -> bool:
        turns = sum(one.request == other.request for one in self._waiting if type(one) is Reading)
        return (
            turns >= _MISSED_TURNS
            or other.time - last.time > _SILENT_SECONDS
            or len(self._waiting) >= _MOST_WAITING
        )
