"""How each run is doing: waiting, live, stalled or ended, and how fast."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from monitor.consumer.tally import Tally
from monitor.records import Estimates, Event, Frame, Message, Pulse, State, Status, StreamKey

# A run is stalled after this long without a frame, or five of its usual intervals if that is more.
_STALL_SECONDS = 3.0
_SILENT_SECONDS = 5.0
_COUNTS = ("received", "dropped", "skipped", "invalid")


@dataclass
class _Run:
    producers: dict[str, int] = field(default_factory=dict)
    """The calls that each has reported."""
    empty: dict[str, int] = field(default_factory=dict)
    """The cycles with no real token that each producer has reported."""
    last_call: float = -math.inf
    lost: bool = False
    heard: float = 0.0
    last_frame: float | None = None
    interval: float = 0.0
    readings: deque[float] = field(default_factory=lambda: deque(maxlen=64))
    latency: float | None = None
    overhead: float | None = None
    share: float | None = None
    counts: Counter[str] = field(default_factory=Counter)
    """Of producers that have ended, and of bytes that belonged to no stream."""


class Runs:
    """Follows the runs that a live consumer hears from."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def __len__(self) -> int:
        """The number of runs that have not ended."""
        return len(self._runs)

    def hear(self, message: Message) -> None:
        if isinstance(message, Frame | Estimates | Pulse):
            run = self._runs.setdefault(message.run, _Run())
            run.heard = now = time.monotonic()
            calls = run.producers.setdefault(message.producer, 0)
            empty = run.empty.setdefault(message.producer, 0)
            if isinstance(message, Pulse):
                run.producers[message.producer] = message.calls
                run.empty[message.producer] = max(message.empty, empty)
                run.last_call = now if message.calls > calls else run.last_call
            else:  # A model with no attention sends only probes.
                if run.last_frame is not None:
                    run.interval = max(now - run.last_frame, 0.9 * run.interval)
                run.last_frame = now
            if isinstance(message, Frame):
                run.overhead, run.share = message.overhead, message.share

    def count_stray(self, event: Event) -> None:
        """Count bytes that were no message, and cannot be put down to one of the run's streams."""
        if run := self._runs.get(event.run):
            run.counts["invalid"] += 1

    def measured(self, frame: Frame) -> None:
        run = self._runs[frame.run]
        run.readings.append(time.monotonic())
        run.latency = max(0.0, time.time() - frame.wall) if frame.wall else None

    def end(self, pulse: Pulse, tallies: dict[StreamKey, Tally], device: str) -> Status:
        """The run's status now that this producer has gone. With its last, the run is let go."""
        run = self._runs[pulse.run]
        del run.producers[pulse.producer]
        run.lost |= pulse.state == "lost"
        status = self._status(pulse.run, tallies, device)
        run.counts.update(_total(t for key, t in tallies.items() if key.producer == pulse.producer))
        run.counts["empty"] += _empty(pulse.producer, run.empty.pop(pulse.producer), tallies)
        if not run.producers:
            del self._runs[pulse.run]
        return status

    def statuses(self, tallies: dict[StreamKey, Tally], device: str) -> list[Status]:
        return [self._status(name, tallies, device) for name in self._runs]

    def _status(self, name: str, tallies: dict[StreamKey, Tally], device: str) -> Status:
        run, now = self._runs[name], time.monotonic()
        state, note = _state(run, now)
        counts = run.counts + _total(tally for key, tally in tallies.items() if key.run == name)
        counts["empty"] += sum(_empty(each, count, tallies) for each, count in run.empty.items())
        span = run.readings[-1] - run.readings[0] if run.readings else 0
        return Status(
            run=name,
            state=state,
            note=note,
            rate=(len(run.readings) - 1) / span if span and state == "live" else None,
            latency=run.latency,
            device=device,
            overhead=run.overhead,
            share=run.share,
            received=counts["received"],
            dropped=counts["dropped"],
            skipped=counts["skipped"],
            invalid=counts["invalid"],
            empty=counts["empty"],
        )


def _state(run: _Run, now: float) -> tuple[State, str | None]:
    if not run.producers:
        return "ended", "the producer vanished without closing" if run.lost else None
    if now - run.heard > _SILENT_SECONDS:
        return "stalled", "the producer does not answer"
    if run.last_frame is None:
        return "waiting", "connected, but no cycle has come yet"
    if now - max(run.last_frame, run.last_call) > max(_STALL_SECONDS, 5 * run.interval):
        return "stalled", "the producer is alive, but sends no cycles"
    if run.last_call - run.last_frame > _STALL_SECONDS:
        return "live", "the model runs, but `budget` or `every` leaves these cycles out"
    return "live", "one of its producers vanished" if run.lost else None


def _empty(producer: str, reported: int, tallies: dict[StreamKey, Tally]) -> int:
    """A producer's cycles with no real token, by its last pulse or by any frames since."""
    return max(reported, sum(t.empty for key, t in tallies.items() if key.producer == producer))


def _total(tallies: Iterable[Tally]) -> Counter[str]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update({name: getattr(tally, name) for name in _COUNTS})
    return total
