"""Shows a stretch that the files lack as a gap in every request that was open across it."""

from msgspec.structs import replace

from monitor.lru import remember
from monitor.records import Reading, StreamKey

MOST_REQUESTS = 4096
"""The most recent requests that a reader keeps track of."""


class Gaps:
    """Takes readings in order."""

    def __init__(self) -> None:
        self._last: dict[tuple[StreamKey, str | None], int] = {}
        self._resumed: dict[StreamKey, int] = {}

    def mark(self, reading: Reading, *, resumes: bool) -> Reading:
        """`reading`, with `gap` set if it `resumes` its stream, or is its request's first since."""
        if resumes:
            self._resumed[reading.key] = reading.cycle
        last = self._last.get((reading.key, reading.request))
        remember(self._last, (reading.key, reading.request), reading.cycle, MOST_REQUESTS)
        spans = last is not None and last < self._resumed.get(reading.key, 0) <= reading.cycle
        return replace(reading, gap=True) if resumes or spans else reading
