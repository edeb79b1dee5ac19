"""How much of a run a recording has measured, and what became of the frames that it has not."""

from collections import Counter

from monitor.lru import remember
from monitor.recording.format.codec import StreamEnd
from monitor.records import Reading, Scalars

COUNTS = "dropped", "skipped", "invalid", "empty"
_RECENT_CYCLES = 256


class Coverage:
    """Takes one stream's readings and scalars in order, and then its ends."""

    def __init__(self) -> None:
        self.measured_cycles = 0
        self.last_cycle = 0
        self.lost_at_end = 0
        self.vanished = False
        self.steps: tuple[int, int] | None = None
        """The lowest and the highest."""
        self.redone: dict[int, tuple[int, int]] = {}
        """By attempt: the first and the last step that it did again."""
        self._recent: dict[int, None] = {}
        self._measured: set[int] = set()
        self._counts: dict[int, Counter[str]] = {}
        """By attempt, since each counts from 0."""

    @property
    def counts(self) -> Counter[str]:
        return sum(self._counts.values(), Counter())

    @property
    def measured_steps(self) -> int:
        return len(self._measured)

    def add(self, record: Reading | Scalars, attempt: int, earlier_step: int | None) -> None:
        self.last_cycle = max(self.last_cycle, record.cycle)
        if (step := record.step) is not None:
            low, high = self.steps or (step, step)
            self.steps = min(low, step), max(high, step)
            if earlier_step is not None and step <= earlier_step:
                self.redone[attempt] = self.redone.get(attempt, (step, step))[0], step
        if isinstance(record, Reading):
            # Requests share cycles, and those of different threads may come out of order.
            self.measured_cycles += record.cycle not in self._recent
            remember(self._recent, record.cycle, None, _RECENT_CYCLES)
            self._counts[attempt] = _counts_of(record)
            if step is not None:
                self._measured.add(step)

    def end(self, end: StreamEnd, attempt: int) -> int:
        """Take the last counts of an attempt. Returns the frames lost after its last reading."""
        lost = max(0, end.dropped - self._counts.get(attempt, Counter())["dropped"])
        self._counts[attempt] = _counts_of(end)
        self.lost_at_end += lost
        self.vanished |= end.vanished
        return lost


def _counts_of(record: Reading | StreamEnd) -> Counter[str]:
    return Counter({name: getattr(record, name) for name in COUNTS})
