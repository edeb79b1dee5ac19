"""The one cursor that every pane shows, and the pace at which it moves."""

from monitor.dashboard.state.store import Store
from monitor.dashboard.state.track import Track

_SLOWEST, _FASTEST = 1 / 16, 4096.0
_LONGEST_WAIT = 2.0
"""Seconds that playback waits for the next reading, however long the run stood still."""


class Playhead:
    """Follows the newest reading, plays at `speed` on the producer's clock, or is paused."""

    def __init__(self, store: Store, *, speed: float = 1.0) -> None:
        self.store = store
        self.live = store.live
        self.speed = speed
        self.following = store.live
        self.paused = False
        self.cycle = 0
        self._clock: float | None = None
        self._chosen = False
        self._stays = False

    @property
    def track(self) -> Track | None:
        return self.store.shown

    @property
    def row(self) -> int | None:
        """The cursor's row in the track's timeline, if that has any."""
        track = self.track
        return track.timeline.row_at(self.cycle) if track and len(track.timeline) else None

    @property
    def at_end(self) -> bool:
        return self.track is None or self.cycle >= self.track.timeline.last

    def select(self, track: Track) -> int:
        """Show another track, and return its cycle at the cursor's moment."""
        old, timeline, cycle = self.track, track.timeline, self.cycle
        same_clock = old is not None and old.key.producer == track.key.producer
        if same_clock and self._clock is not None and len(timeline):
            cycle = int(timeline["cycle"][timeline.row_at(self._clock, "time")])
        self.store.shown, self._chosen = track, True
        self._stays = track.successor is not None  # Whoever opens an old run means to see it.
        self.land(timeline.last if self.following else cycle)
        return cycle

    def land(self, cycle: int) -> None:
        """Put the cursor on `cycle`, or as near as the history reaches."""
        if self.track is None or not len(timeline := self.track.timeline):
            return
        self.cycle = min(max(cycle, timeline.first), timeline.last)
        self._clock = float(timeline["time"][timeline.row_at(self.cycle)])

    def pause(self) -> None:
        self.paused, self.following = True, False

    def follow(self) -> None:
        self.paused, self.following, self.speed = False, True, 1.0
        if self.track:
            self.land(self.track.timeline.last)

    def scale_speed(self, factor: float) -> None:
        self.speed = min(max(self.speed * factor, _SLOWEST), _FASTEST)
        self.following = False

    def neighbour(self, rows: int) -> int:
        """The cycle that is `rows` readings away. Past the history, one a cycle is assumed."""
        if self.track is None or (row := self.row) is None:
            return self.cycle
        cycles = self.track.timeline["cycle"]
        held = min(max(row + rows, 0), len(cycles) - 1)
        return int(cycles[held]) + row + rows - held

    def advance(self, seconds: float) -> None:
        self._choose_track()
        if self.track is None or not len(timeline := self.track.timeline):
            return
        if self.following:
            self.land(timeline.last)
        elif self._clock is None or self.cycle < timeline.first:
            self.land(timeline.first)
        elif not self.paused and not self.at_end:
            due = float(timeline["time"][timeline.row_at(self.cycle) + 1])
            self._clock = max(self._clock + seconds * self.speed, due - _LONGEST_WAIT * self.speed)
            reached = int(timeline["cycle"][timeline.row_at(self._clock, "time")])
            self.cycle = max(self.cycle, reached)
        elif not self.paused and self.live and self.speed >= 1:
            self.follow()

    def _training_of(self, track: Track) -> Track | None:
        """The stream that takes the screen from an evaluation that happened to run first."""
        key = track.key._replace(stream=track.key.stream.removesuffix("/eval"))
        training = self.store.tracks.get(key)
        return training if training is not track and training and training.newest else None

    def _choose_track(self) -> None:
        """Show the first stream that has readings, and go on with a run that was restarted."""
        track = self.track
        if track is None or not (track.newest or self._chosen):
            tracks = self.store.tracks.values()
            first = next((one for one in tracks if one.newest), next(iter(tracks), None))
            if first is not track:
                self.store.shown, self._clock = first, None
        elif not (self._chosen or self.paused) and (training := self._training_of(track)):
            self.store.shown, self._clock = training, None
            self.land(0)
        elif (
            track.successor and (self.following or self.at_end) and not (self.paused or self._stays)
        ):
            self.store.shown, self._clock = track.successor, None
            self.land(0)
