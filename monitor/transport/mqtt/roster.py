"""What a watcher knows of one run on the broker. There is no I/O here."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from monitor.lru import remember
from monitor.records import Reading, Status, StreamKey
from monitor.transport.mqtt.payloads import HEARTBEAT, MAX_STREAMS, Presence

SILENCE = 20.0
"""Seconds without a status, after which a run is no longer shown as live."""
_MISSED_BEATS = 2
_MOST_CONSUMERS = 256
_MOST_REQUESTS = 2 * MAX_STREAMS
_LIVELINESS = ("ended", "stalled", "waiting", "live")
_COUNTS = ("received", "dropped", "skipped", "invalid", "empty")


class Roster:
    """A run's streams, and its consumers: one for each node that serves some of its ranks."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.shown: Status | None = None
        self._consumers: dict[str, tuple[Presence, float]] = {}
        self._cycles: dict[tuple[StreamKey, str | None], int] = {}
        self._broken: set[tuple[StreamKey, str | None]] = set()

    def admit(self, reading: Reading) -> Reading | None:
        """The reading as it should be shown, or None if its request is already past it."""
        key = reading.key, reading.request
        if reading.cycle <= self._cycles.get(key, -1):
            return None
        remember(self._cycles, key, reading.cycle, _MOST_REQUESTS)
        if key in self._broken:
            self._broken.remove(key)
            return replace(reading, gap=True)
        return reading

    def interrupt(self) -> None:
        """Readings are being missed, so each request's next one follows a gap."""
        self._broken = set(self._cycles)

    def doubt(self) -> None:
        """A will may have been missed, so no consumer counts as there until it speaks again."""
        self._consumers = {name: (last, -math.inf) for name, (last, _) in self._consumers.items()}

    def hear(self, presence: Presence, now: float) -> None:
        if self._consumers.pop(presence.id, None) is None:
            self._forget_replaced(presence, now)
        self._consumers[presence.id] = presence, now
        if len(self._consumers) > _MOST_CONSUMERS:
            del self._consumers[next(iter(self._consumers))]

    def status(self, now: float) -> Status | None:
        """The liveliest of the consumers' states, with their counts summed."""
        views = list(self._views(now))
        if not views:
            return None
        best = max(views, key=lambda view: _LIVELINESS.index(view.state))
        notes = [view.note for view in (best, *views) if view.note]
        rates = [view.rate for view in views if view.rate is not None]
        latencies = [view.latency for view in views if view.latency is not None]
        return Status(
            run=self.run,
            state=best.state,
            note="; ".join(list(dict.fromkeys(notes))[:3]) or None,
            rate=sum(rates) if rates else None,
            latency=max(latencies, default=None),
            device=best.device,
            overhead=best.overhead,
            share=best.share,
            **{count: sum(getattr(view, count) for view in views) for count in _COUNTS},
        )

    def _views(self, now: float) -> Iterator[Presence]:
        for presence, heard in self._consumers.values():
            if _gone(presence) or now - heard <= SILENCE:
                yield presence
            else:
                note = f"no word from the consumer on {presence.node}"
                yield replace(presence, state="stalled", note=note, rate=None, latency=None)

    def _forget_replaced(self, new: Presence, now: float) -> None:
        """A new consumer succeeds the one that its node had, and those of a run that is over."""
        gone = {
            name: old.node
            for name, (old, heard) in self._consumers.items()
            if _gone(old) or now - heard > _MISSED_BEATS * HEARTBEAT
        }
        restarted = len(gone) == len(self._consumers)
        for name, node in gone.items():
            if restarted or node == new.node:
                del self._consumers[name]


def _gone(presence: Presence) -> bool:
    return presence.consumer != "online" or presence.state == "ended"
