"""What happened to a stream, in cycle order: transitions, marks and events."""

import re
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

from monitor.records import DIAGNOSES, Event, Mark, StreamKey, Transition

MOST_ENTRIES = 10_000
_REPEATS_WITHIN = 16
"""Cycles. The same event after a longer quiet is news again."""
_CYCLE = attrgetter("cycle")
_FINDINGS = DIAGNOSES | {"difference"}


@dataclass(slots=True)
class JournalEntry:
    cycle: int
    """Its place on this stream, which for another stream's event is not the event's own."""
    record: Transition | Mark | Event
    count: int = 1


class Journal:
    """The newest entries. An event that keeps repeating is one entry with a count."""

    def __init__(self, key: StreamKey) -> None:
        self._key = key
        self.entries: list[JournalEntry] = []
        self.transitions: list[JournalEntry] = []
        self.findings: list[JournalEntry] = []
        """What `n` goes to: the transitions, shifts and diagnoses, and where two runs part."""
        self.severities: Counter[str] = Counter()
        """Events so far, also those no longer held."""
        self._last_event = 0

    def add(self, cycle: int, record: Transition | Mark | Event) -> None:
        if isinstance(record, Event):
            self.severities[record.severity] += 1
            previous, self._last_event = self._last_event, cycle
            close = abs(cycle - previous) <= _REPEATS_WITHIN
            if close and self.entries and _repeats(self.entries[-1].record, record):
                self.entries[-1].count += 1
                return
        if isinstance(record, Mark) and record in self.records_at(cycle):
            return  # The source gives back a mark that was made on this screen.
        entry = JournalEntry(cycle, record)
        insort(self.entries, entry, key=_CYCLE)
        if isinstance(record, Transition):
            insort(self.transitions, entry, key=_CYCLE)
        if self._is_finding(record):
            insort(self.findings, entry, key=_CYCLE)
        if len(self.entries) > MOST_ENTRIES * 9 // 8:
            self.keep(MOST_ENTRIES)

    def records_at(self, cycle: int) -> list[Transition | Mark | Event]:
        first, stop = (count_until(self.entries, edge) for edge in (cycle - 1, cycle))
        return [entry.record for entry in self.entries[first:stop]]

    def keep(self, count: int) -> None:
        """Forget all but the newest `count`."""
        self.entries = self.entries[max(0, len(self.entries) - count) :]
        self.transitions = [e for e in self.entries if isinstance(e.record, Transition)]
        self.findings = [entry for entry in self.entries if self._is_finding(entry.record)]

    def diagnosis_at(self, cycle: int) -> Event | None:
        """Of this stream's shifts and diagnoses on `cycle`, the one most worth looking at."""
        events = [
            record
            for record in self.records_at(cycle)
            if isinstance(record, Event) and record.kind in DIAGNOSES and record.key == self._key
        ]
        return max(events, key=lambda one: (one.severity != "info", bool(one.heads)), default=None)

    def _is_finding(self, record: Transition | Mark | Event) -> bool:
        if isinstance(record, Event):
            return record.key == self._key and record.kind in _FINDINGS
        return isinstance(record, Transition)


def count_until(entries: list[JournalEntry], cycle: float) -> int:
    """How many entries lie at or before `cycle`."""
    return bisect_right(entries, cycle, key=_CYCLE)


def beside(entries: list[JournalEntry], cycle: int, direction: int) -> JournalEntry | None:
    """The nearest entry after `cycle` or, with a negative direction, before it."""
    after = direction > 0
    index = count_until(entries, cycle) if after else bisect_left(entries, cycle, key=_CYCLE) - 1
    return entries[index] if 0 <= index < len(entries) else None


def _repeats(old: object, new: Event) -> bool:
    """Whether two events say the same, but for their numbers, and point to the same place."""
    if not isinstance(old, Event) or (old.key, old.kind) != (new.key, new.kind):
        return False
    same_words = re.split(r"\d+", old.message) == re.split(r"\d+", new.message)
    return same_words and _place(old) == _place(new)


def _place(event: Event) -> tuple[object, ...]:
    return event.layer, [(change.layer, change.head) for change in event.heads[:1]], event.period
