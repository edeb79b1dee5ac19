"""Everything that the panes show, and the choices that the user has made about it."""

from concurrent.futures import Future
from typing import Literal, NamedTuple

import numpy as np

from monitor.dashboard.state.differences import Differences, HeadDifferences
from monitor.dashboard.state.feed import Feed
from monitor.dashboard.state.inspector import Inspector
from monitor.dashboard.state.playhead import Playhead
from monitor.dashboard.state.scales import BY_CYCLE, Scale
from monitor.dashboard.state.store import Store
from monitor.dashboard.state.table import CAPACITY, Floats
from monitor.dashboard.state.track import Track
from monitor.dashboard.state.transcript import Transcript
from monitor.labels import layer_position
from monitor.records import Detail, Event, StreamKey, Transition
from monitor.signals import SIGNALS
from monitor.source import Program, Source

View = Literal["main", "head", "overview"]
Dialog = Literal["help", "quit"]

HEAD_MODES = ("phi", "share", *(name for name in SIGNALS if name not in ("phi", "nats")))
MOST_OVERLAID = 4
_GREETING_SECONDS = 2.0
_NARROWEST, _FIRST_SPAN = 8, 48


class AxisRange(NamedTuple):
    """The steps or cycles at the left and right edges of the charts."""

    left: float
    right: float


class Scene:
    def __init__(
        self,
        source: Source,
        program: Program | None = None,
        *,
        speed: float = 1.0,
        capacity: int = CAPACITY,
        comparing: Future[Differences] | None = None,
    ) -> None:
        self.source = source
        self.store = store = Store(live=source.live, capacity=capacity)
        self.program = program
        self.playhead = Playhead(store, speed=speed)
        self.feed = Feed(source, self.playhead)
        self.inspector = Inspector(self.feed)
        self.transcript = Transcript()

        self.view: View = "main"
        self.dialog: Dialog | None = None
        self.panes: dict[str, bool] = {}
        """The panes that the user has switched on or off. The rest come and go with the room."""
        self.zoom: float | None = None
        """Steps or cycles across the charts, or None for all."""
        self.prefers_steps = True
        self.full_scale = False
        self.line = 0
        """Which of the track's other series is charted first."""
        self.chosen_mode: str | None = None
        """What the user, or an event, has set the heatmap to."""
        self._focus: Event | None = None
        self._mode_before_focus: str | None = None
        self.comparing = comparing
        self._differences: dict[StreamKey, HeadDifferences] = {}
        self.head: tuple[int, int] | None = None
        self.query = 0
        """The open head's chosen query, counted back from the newest token."""
        self.enlarged = False
        """The lower panes have most of the screen."""
        self.overlay = False
        self.pinned: list[Track] = []
        self.highlighted: Track | None = None
        """The overview's selection."""
        self.by_phi = False
        self.notice = ""
        """A passing message, in place of the key hints."""
        self.notice_until = 0.0
        self.seeking = False
        self.greeted = False
        self._greeting_ends = 0.0

    @property
    def track(self) -> Track | None:
        return self.store.shown

    @property
    def waiting(self) -> bool:
        return self.track is None

    @property
    def program_runs(self) -> bool:
        return self.program is not None and self.program.returncode is None

    @property
    def moment(self) -> tuple[object, ...]:
        """Changes whenever the track on screen, or the cursor on it, does."""
        return self.track, self.track and self.track.version, self.playhead.cycle

    @property
    def transition(self) -> Transition | None:
        """The transition that the cursor is paused on."""
        if self.track is None or not self.playhead.paused:
            return None
        here = self.track.journal.records_at(self.playhead.cycle)
        request, _ = self.track.request_at(self.playhead.cycle)
        return next((r for r in here if isinstance(r, Transition) and r.request == request), None)

    @property
    def focus(self) -> Event | None:
        """The shift or diagnosis that the user went to last, until they go to something else."""
        focus = self._focus
        return focus if focus and self.track and focus.key == self.track.key else None

    @property
    def event(self) -> Event | None:
        """The event in focus, while the cursor is paused on it or as near as it can get."""
        focus, playhead = self.focus, self.playhead
        if focus is None or self.track is None or not playhead.paused:
            return None
        return focus if playhead.cycle == min(focus.cycle, self.track.timeline.last) else None

    def set_focus(self, event: Event | None) -> None:
        """Turn the heatmap to an event's heads, or back to what it showed before."""
        if self._focus is None:
            self._mode_before_focus = self.chosen_mode
        self._focus, self.chosen_mode = event, self._mode_before_focus
        if event and event.heads and self.track:
            self.head = None
            self.chosen_mode = _mode_for(event, self.track) or self.chosen_mode

    @property
    def differences(self) -> HeadDifferences | None:
        """How the track on screen differs from another recorded run."""
        return self._differences.get(self.track.key) if self.track else None

    def take_differences(self) -> None:
        """Show the comparison of the runs, if it has just been finished."""
        if self.comparing and self.comparing.done():
            (self._differences, verdicts), self.comparing = self.comparing.result(), None
            for verdict in verdicts:
                self.store.add_own(verdict)

    @property
    def modes(self) -> tuple[str, ...]:
        """What the heatmap can show, with its default first."""
        return ("difference", *HEAD_MODES) if self.differences else HEAD_MODES

    def offered_modes(self) -> list[str]:
        """The `modes` less the signals that this stream lacks, as an older recording does."""
        detail, newest = self.inspector.detail, self.track and self.track.newest
        known = {self.mode, *(detail.per_head if detail else SIGNALS)}
        if newest and (newest.learning or newest.shift is not None):
            known.add("distance")
        return [mode for mode in self.modes if mode in known or mode not in SIGNALS]

    @property
    def mode(self) -> str:
        chosen = self.chosen_mode
        return chosen if chosen and chosen in self.modes else self.modes[0]

    def marked_heads(self, detail: Detail) -> list[tuple[int, int, float | None]]:
        """The layer, head and change of each head that differs, or that the log's entry names."""
        if self.mode == "difference" and (found := self.differences):
            beyond = np.flatnonzero(found.beyond).tolist()
            return [(*_place_of(index, detail), found.change.item(index)) for index in beyond]
        if event := self.event:
            return _heads_of(event, detail)
        moves = transition.heads if (transition := self.transition) else ()
        return [(move.layer, move.head, move.change) for move in moves]

    def greet(self, now: float) -> None:
        """Several runs open as an overview if live, and overlaid if recorded.

        Only at the start: a run that turns up later does not take the screen from the user.
        """
        if self.greeted or not (self.store.tracks or self.store.statuses.keys() - {""}):
            return
        self._greeting_ends = self._greeting_ends or now + _GREETING_SECONDS
        keys = self.store.tracks
        if not self.source.live:
            self.overlay = len({(key.run, key.producer) for key in keys}) > 1
        elif (
            len({*self.store.statuses, *(key.run for key in keys)} - {""}) > 1 and not self.program
        ):
            self.view, self.highlighted = "overview", next(iter(self.listed()), None)
        self.greeted = now > self._greeting_ends

    def listed(self) -> list[Track]:
        """Every track, in the overview's order."""
        tracks = sorted(self.store.tracks.values(), key=lambda track: track.order)
        if self.by_phi:
            tracks.sort(key=lambda track: -track.newest.phi_ema if track.newest else 1)
        return tracks

    def overlaid(self) -> list[Track]:
        """The tracks behind this one: those pinned, or this stream of other runs, or any."""
        if not self.overlay:
            return []
        held = self.store.tracks
        others = [one for one in self.pinned if one.key in held and one is not self.track]
        if not others:
            others = [one for one in held.values() if one.newest and one is not self.track]
            alike = [
                one for one in others if self.track and one.key.stream == self.track.key.stream
            ]
            others = alike or others
        return others[-MOST_OVERLAID:]

    @property
    def has_steps(self) -> bool:
        """Whether every track on the charts can be drawn by step."""
        return bool(self.track and all(one.steps.usable for one in [self.track, *self.overlaid()]))

    def scale(self, track: Track | None) -> Scale:
        by_step = track and track.steps.usable and self.prefers_steps and self.has_steps
        return track.steps if track and by_step else BY_CYCLE

    def span(self) -> AxisRange:
        whole = self._whole_span()
        if self.zoom is None or self.zoom >= whole.right - whole.left:
            return whole
        cursor = self.scale(self.track).position(self.playhead.cycle)
        left = max(whole.left, min(cursor - self.zoom / 2, whole.right - self.zoom))
        return AxisRange(left, left + self.zoom)

    def zoom_by(self, factor: float) -> None:
        whole, shown = self._whole_span(), self.span()
        width = max(self.width_of(_NARROWEST), (shown.right - shown.left) * factor)
        width = round(width) if width >= _NARROWEST else width
        self.zoom = width if width < whole.right - whole.left else None

    def width_of(self, cycles: int) -> float:
        """The room that so many cycles take on the axis, on average, at up to a step each."""
        if self.track is None or not len(timeline := self.track.timeline):
            return cycles
        left, right = self.scale(self.track).bounds(timeline.first, timeline.last)
        return cycles * min(1, (right - left) / max(1, timeline.last - timeline.first) or 1)

    def _bounds(self, track: Track) -> tuple[float, float]:
        return self.scale(track).bounds(track.timeline.first, track.timeline.last)

    def _whole_span(self) -> AxisRange:
        tracks = [self.track, *self.overlaid()] if self.track else []
        bounds = [self._bounds(track) for track in tracks if len(track.timeline)]
        left = min((low for low, _ in bounds), default=0)
        right = max([left + self.width_of(_FIRST_SPAN), *(high for _, high in bounds)])
        if self.track and (old := self.track.predecessor) and not self.overlay:
            by_step = self.scale(old) is not BY_CYCLE
            room = max(0, left - self._bounds(old)[0]) if by_step else 2 * len(old.readings)
            left -= min((right - left) // 3, room)
        return AxisRange(left, right)

    def head_values(self, detail: Detail, mode: str) -> Floats | None:
        """[heads] of one of the heatmap's `modes`."""
        if mode == "difference" and (found := self.differences):
            return found.change if len(found.change) == sum(detail.heads) else None
        values = detail.per_head.get("nats" if mode == "share" else mode)
        if values is not None and mode == "share":
            total = values.sum()
            return values * (100 / total) if total > 0 else np.full_like(values, np.nan)
        return values

    def selected_head(self, detail: Detail) -> tuple[int, int]:
        """A layer and a head that `detail` has.

        Until one is chosen: the one that changed or differs most, or else that with the highest Φ.
        """
        if self.head is None:
            if self.focus and (named := _heads_of(self.focus, detail)):
                return named[0][:2]
            found = self.head_values(detail, self.mode) if self.mode == "difference" else None
            index = self.inspector.leader if found is None else int(np.abs(found).argmax())
            return _place_of(index, detail)
        layer = min(max(self.head[0], 0), len(detail.heads) - 1)
        return layer, min(max(self.head[1], 0), detail.heads[layer] - 1)

    def selected_index(self, detail: Detail) -> int:
        """The selected head's place among the heads of all layers."""
        layer, head = self.selected_head(detail)
        return sum(detail.heads[:layer]) + head


def _place_of(index: int, detail: Detail) -> tuple[int, int]:
    """The layer and head at `index` among the heads of all layers."""
    layer = int(np.searchsorted(np.cumsum(detail.heads[:-1]), index, "right"))
    return layer, index - sum(detail.heads[:layer])


def _heads_of(event: Event, detail: Detail) -> list[tuple[int, int, float | None]]:
    """The event's heads that `detail` has, with each layer by its position."""
    return [
        (layer, change.head, change.change)
        for change in event.heads
        if (layer := layer_position(change.layer, detail.layers)) is not None
        and 0 <= change.head < detail.heads[layer]
    ]


def _mode_for(event: Event, track: Track) -> str | None:
    """Distance from normal or, where that is not known, the signal that the event names."""
    readings = track.readings
    scored = len(readings) and readings.value("shift", readings.row_at(event.cycle)) is not None
    signal = event.heads[0].signal
    return "distance" if scored else signal if signal in HEAD_MODES else None
