"""Sorts records into tracks, and keeps the lot within a memory budget."""

from collections import deque
from collections.abc import Iterable

from monitor.dashboard.state.follower import OfRequest
from monitor.dashboard.state.table import CAPACITY
from monitor.dashboard.state.track import Track
from monitor.records import (
    Estimates,
    Event,
    Mark,
    Reading,
    Record,
    RequestEnd,
    Stamped,
    Status,
    StreamKey,
)

MOST_TRACKS = 1024
BUDGET = 192 << 20
"""Bytes for all tracks but the one on screen, which its own capacity bounds."""
_TIDY_EVERY = 8192


class Store:
    """Everything that the source has said, as far as it is still held."""

    def __init__(self, *, live: bool, capacity: int = CAPACITY, budget: int = BUDGET) -> None:
        self.live = live
        """Live, a new producer under an old name is a restart. In recordings it is another run."""
        self.capacity = capacity
        self.budget = budget
        self.tracks: dict[StreamKey, Track] = {}
        self.statuses: dict[str, Status] = {}
        """By run; the source's own is under the empty name."""
        self.events: deque[Event] = deque(maxlen=64)
        self.shown: Track | None = None
        """The track on screen, which is never evicted or trimmed to make room."""
        self.version = 0
        self._own: deque[Mark | Event] = deque(maxlen=1024)
        self._until_tidy = _TIDY_EVERY

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Status):
                self._add_status(record)
            elif isinstance(record, Event):
                self._add_event(record)
            elif not isinstance(record, RequestEnd) or record.key in self.tracks:
                self._add_to_track(record)
            self._until_tidy -= 1
            if not self._until_tidy:
                self._tidy()

    def add_own(self, record: Mark | Event) -> None:
        """Add a record made on this screen, which a recording will not give back after a seek."""
        self._own.append(record)
        self.add([record])

    def clear(self) -> None:
        """Empty the tracks, for a source that is about to start again elsewhere."""
        for track in self.tracks.values():
            track.clear()
        # A recording tells of its own damage only once.
        damage = [event for event in self.events if event.kind == "recording"]
        self.events.clear()
        self.add([*damage, *self._own])

    def _add_to_track(self, record: OfRequest | Estimates | Mark) -> None:
        track = self.tracks.get(record.key) or self._open(record)
        if isinstance(record, Estimates):
            track.add_estimates(record)
        elif isinstance(record, Mark):
            track.journal.add(record.cycle, record)
        else:
            track.add(record)
        if isinstance(record, Reading) and track.successor and track.successor.newest:
            track.successor.predecessor, track.successor = None, None  # Both go on: no restart.
        track.version += 1
        self.version += 1

    def _open(self, first: Stamped) -> Track:
        key = first.key
        track = Track(key, self.capacity)
        for event in self.events:
            if (
                event.run == key.run
                and event.producer in ("", key.producer)
                and event.kind != "status"
            ):
                track.journal.add(event.cycle if event.key == key else first.cycle, event)
        if old := next(
            (one for one in reversed(self.tracks.values()) if one.key[:2] == key[:2]), None
        ):
            track.ordinal = old.ordinal + 1
        if old and self.live:
            old.successor, track.predecessor = track, old
            message = "restarted: a new process has this run's name, so smoothing starts again"
            restart = Event(**first.stamp(), kind="restart", message=message, severity="info")
            track.journal.add(first.cycle, restart)
        if len(self.tracks) >= MOST_TRACKS:
            self._evict()
        self.tracks[key] = track
        return track

    def _add_event(self, event: Event) -> None:
        """Show an event on every stream of its run and, if it would go unseen, on the screen."""
        self.events.append(event)
        tracks = [
            track
            for track in self.tracks.values()
            if track.key.run == event.run
            and (event.producer == track.key.producer or not track.successor)
            and (event.producer in ("", track.key.producer) or self.live)
        ]
        homeless = not tracks and (not event.run or event.severity == "warning")
        if self.shown and self.shown not in tracks and (homeless or event.severity == "error"):
            tracks.append(self.shown)
        for track in tracks:
            own = event.key == track.key
            track.journal.add(event.cycle if own else max(0, track.timeline.last), event)
            track.version += 1
        self.version += 1

    def _add_status(self, status: Status) -> None:
        """Keep the status and, where it has a new cause, put that in the log."""
        old = self.statuses.pop(status.run, None)
        self.statuses[status.run] = status
        if len(self.statuses) > MOST_TRACKS:
            del self.statuses[next(iter(self.statuses))]
        if status != old:
            self.version += 1
        if not status.note or status.state == "waiting" or (old and old.note == status.note):
            return
        if any(status.run in ("", key.run) for key in self.tracks):
            stamp = Stamped(run=status.run, stream="", cycle=0, time=0).stamp()
            self._add_event(Event(**stamp, kind="status", message=status.note))

    def _evict(self) -> None:
        """Drop the oldest track that was restarted, or else that ended, or else the oldest."""

        def worth(track: Track) -> tuple[bool, bool, bool]:
            status = self.statuses.get(track.key.run)
            return track is self.shown, not track.successor, not status or status.state != "ended"

        gone = self.tracks.pop(min(self.tracks.values(), key=worth).key)
        if gone.successor:
            gone.successor.predecessor = gone.predecessor
        if gone.predecessor:
            gone.predecessor.successor = gone.successor

    def _tidy(self) -> None:
        self._until_tidy = _TIDY_EVERY
        sizes = {track: track.nbytes for track in self.tracks.values() if track is not self.shown}
        excess = sum(sizes.values()) - self.budget
        for track in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess <= 0:
                break
            track.halve()
            excess -= sizes[track] - track.nbytes
