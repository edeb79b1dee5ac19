"""Puts the user's scalars on the reading of the cycle that produced them.

A frame leaves when the forward pass ends; its loss is logged later, after the backward pass.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from monitor.records import Event, Reading, Record, Scalars, Stamped, Transition


class ScalarJoiner:
    """Holds each producer's newest readings back until its next cycle, keeping their order."""

    def __init__(self) -> None:
        self._held: dict[str, list[Record]] = {}

    def add(self, record: Record) -> list[Record]:
        """The records that are now complete. Scalars that come too late stay a record."""
        if not isinstance(record, Stamped):
            return [record]
        held = self._held.get(record.producer, [])
        if isinstance(record, Reading):
            over = len(held) >= _MOST_READINGS or any(_precedes(one, record) for one in held)
            done = self.release(record.producer) if over else []
            self._held.setdefault(record.producer, []).append(record)
            return done
        if isinstance(record, Scalars) and _fold(record, held):
            return []
        if not held:
            return [record]
        held.append(record)
        others = sum(not isinstance(one, Reading) for one in held)
        return self.release(record.producer) if others >= _MOST_OTHERS else []

    def release(self, producer: str | None = None) -> list[Record]:
        """Stop waiting for one producer's scalars, or for everyone's."""
        producers = list(self._held) if producer is None else [producer]
        return [record for name in producers for record in self._held.pop(name, [])]


_MOST_READINGS = 256
_MOST_OTHERS = 64


def join_scalars(records: Iterable[Record]) -> Iterator[Record]:
    """`records` with their scalars folded into the readings."""
    joiner = ScalarJoiner()
    for record in records:
        yield from joiner.add(record)
    yield from joiner.release()


def _precedes(held: Record, reading: Reading) -> bool:
    """Whether `reading` shows that the stream has moved on from the cycle of `held`."""
    if not isinstance(held, Reading) or held.key != reading.key:
        return False
    return held.cycle != reading.cycle or held.request == reading.request


def _fold(scalars: Scalars, held: list[Record]) -> bool:
    """Put `scalars` on their readings, if any is held. With no request, they are the cycle's."""
    found = False
    for index, record in enumerate(held):
        if (
            isinstance(record, Reading | Transition | Event)
            and (record.key, record.cycle) == (scalars.key, scalars.cycle)
            and scalars.request in (None, record.request)
        ):
            record = replace(record, step=record.step if scalars.step is None else scalars.step)
            if isinstance(record, Reading):
                record, found = replace(record, scalars=record.scalars | scalars.values), True
            held[index] = record
    return found
