"""Everything that the panes show, and the choices that the user has made about it."""

from typing import Literal, NamedTuple

import numpy as np

from monitor.dashboard.state.feed import Feed
from monitor.dashboard.state.inspector import Inspector
from monitor.dashboard.state.playhead import Playhead
from monitor.dashboard.state.store import Store
from monitor.dashboard.state.table import CAPACITY, Floats
from monitor.dashboard.state.track import Track
from monitor.dashboard.state.transcript import Transcript
from monitor.records import Detail, Transition
from monitor.signals import SIGNALS
from monitor.source import Program, Source

View = Literal["main", "head", "overview"]
Dialog = Literal["help", "quit"]

HEAD_MODES = ("phi", "share", *(name for name in SIGNALS if name not in ("phi", "nats")))
MOST_OVERLAID = 4
_GREETING_SECONDS = 2.0
_NARROWEST, _FIRST_SPAN = 8, 48


class CycleRange(NamedTuple):
    """The cycles at the left and right edges of the charts."""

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
        self.zoom: int | None = None
        """Cycles across the charts, or None for all."""
        self.full_scale = False
        self.line = 0
        """Which of the track's other series is charted first."""
        self.mode = HEAD_MODES[0]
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

    def span(self) -> CycleRange:
        whole = self._whole_span()
        if self.zoom is None or self.zoom >= whole.right - whole.left:
            return whole
        left = max(whole.left, min(self.playhead.cycle - self.zoom // 2, whole.right - self.zoom))
        return CycleRange(left, left + self.zoom)

    def zoom_by(self, factor: float) -> None:
        whole, shown = self._whole_span(), self.span()
        cycles = max(_NARROWEST, round((shown.right - shown.left) * factor))
        self.zoom = cycles if cycles < whole.right - whole.left else None

    def _whole_span(self) -> CycleRange:
        tracks = [self.track, *self.overlaid()] if self.track else []
        held = [track.timeline for track in tracks if len(track.timeline)]
        left = min((timeline.first for timeline in held), default=0)
        right = max([left + _FIRST_SPAN, *(timeline.last for timeline in held)])
        if self.track and self.track.predecessor and not self.overlay:
            left -= min((right - left) // 3, 2 * len(self.track.predecessor.readings))
        return CycleRange(left, right)

    def head_values(self, detail: Detail) -> Floats | None:
        """[heads] of the measure that the heatmap is set to."""
        values = detail.per_head.get("nats" if self.mode == "share" else self.mode)
        if values is not None and self.mode == "share":
            total = values.sum()
            return values * (100 / total) if total > 0 else np.full_like(values, np.nan)
        return values

    def selected_head(self, detail: Detail) -> tuple[int, int]:
        """A layer and a head that `detail` has. Until one is chosen, that with the highest Φ."""
        if self.head is None:
            index = self.inspector.leader
            layer = int(np.searchsorted(np.cumsum(detail.heads), index, "right"))
            return layer, index - sum(detail.heads[:layer])
        layer = min(max(self.head[0], 0), len(detail.heads) - 1)
        return layer, min(max(self.head[1], 0), detail.heads[layer] - 1)

    def selected_index(self, detail: Detail) -> int:
        """The selected head's place among the heads of all layers."""
        layer, head = self.selected_head(detail)
        return sum(detail.heads[:layer]) + head
