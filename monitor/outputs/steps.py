"""Gives transitions and events the step that a training loop logs after its backward pass."""

import time

from msgspec.structs import replace

from monitor.lru import remember
from monitor.records import Event, Reading, Record, Scalars, Status, StreamKey, Transition

_WAIT_SECONDS = 5.0
_MOST_STREAMS = 4096


class StepWaiter:
    """Holds a transition or event until its step comes, if its stream logs steps that way.

    Every other record passes at once. One that is held is let go without a step when its stream
    moves on, its run ends, or a record of any kind comes after a wait of five seconds.
    """

    def __init__(self) -> None:
        self._logged: dict[StreamKey, tuple[int, int]] = {}
        """The cycle and step that each stream logged last."""
        self._held: list[tuple[Transition | Event, float]] = []

    def add(self, record: Record) -> list[Record]:
        """The records that are now ready, of which `record` is the last unless it is held."""
        if isinstance(record, Scalars) and record.step is not None:
            remember(self._logged, record.key, (record.cycle, record.step), _MOST_STREAMS)
        ready: list[Record] = []
        held, self._held, now = self._held, [], time.monotonic()
        if isinstance(record, Transition | Event) and self._awaits_step(record):
            held.append((record, now + _WAIT_SECONDS))
            passing = []
        else:
            passing = [record]
        for waiting, due in held:
            cycle, step = self._logged.get(waiting.key, (None, None))
            if cycle == waiting.cycle:
                ready.append(replace(waiting, step=step))
            elif now > due or _ends_wait(record, waiting):
                ready.append(waiting)
            else:
                self._held.append((waiting, due))
        return ready + passing

    def release(self) -> list[Record]:
        """Stop waiting."""
        held, self._held = self._held, []
        return [record for record, _ in held]

    def _awaits_step(self, record: Transition | Event) -> bool:
        logged = self._logged.get(record.key)
        return record.step is None and logged is not None and record.cycle >= logged[0]


def _ends_wait(record: Record, waiting: Transition | Event) -> bool:
    if isinstance(record, Status):
        return record.run == waiting.run and record.state == "ended"
    later = isinstance(record, Reading | Scalars) and record.cycle > waiting.cycle
    return later and record.key == waiting.key
