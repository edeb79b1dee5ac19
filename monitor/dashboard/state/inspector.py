"""The details and maps around the cursor, fetched only while something shows them."""

from typing import NamedTuple

import numpy as np

from monitor.dashboard.state.evidence import CyclePlace
from monitor.dashboard.state.feed import Feed
from monitor.dashboard.state.playhead import Playhead
from monitor.records import Block, Detail, Event, StreamKey

_DETAILED = {"heads", "tokens", "attention", "map"}
_HISTORY = 256
"""The most readings whose details are held at once, besides the cursor's."""
_LEAD = 0.1
"""How far a head must pass the leader to replace it, so that the map does not flit about."""


class Wish(NamedTuple):
    """What the panes on screen need."""

    key: StreamKey
    request: str | None
    cycle: int
    trail: tuple[int, ...]
    """The cycles around `cycle` whose details are shown too."""
    maps: bool
    before: tuple[CyclePlace, ...] = ()
    """Where to look for a map to compare with; the first that is held will do."""


def wish_for(
    playhead: Playhead, shown: set[str], focus: Event | None, *, named: bool
) -> Wish | None:
    """What the `shown` panes need at the cursor. The log needs a detail until layers are named."""
    track, row = playhead.track, playhead.row
    detailed = shown & _DETAILED or ("log" in shown and not named)
    if not (track and track.newest and detailed) or row is None:
        return None
    cycles, before, after = track.readings["cycle"], 0, 0
    if "history" in shown:
        after = min(_HISTORY // 4, len(cycles) - 1 - row)
        before = _HISTORY - after
    elif "tokens" in shown:
        before = min(int(track.readings["tokens"][row]), _HISTORY)
    around = cycles[max(0, row - before) : row + after + 1].astype(int).tolist()
    cycle = int(cycles[row])
    request, own = track.request_at(cycle)
    trail = tuple(each for each in around if each in own)
    if focus and focus.cycle == playhead.cycle and focus.request != request:
        # The event is of a request that ran beside the one that the charts follow.
        cycle, request, trail = focus.cycle, focus.request, tuple(around)
    earlier = tuple(track.before(focus)) if focus and "before" in shown else ()
    return Wish(track.key, request, cycle, trail, bool(shown & {"attention", "map"}), earlier)


class Inspector:
    """What was last fetched stays until the next arrives, so that playback does not flicker."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.granted: Wish | None = None
        self.key: StreamKey | None = None
        self._request: str | None = None
        self.cycle: int | None = None
        """The cycle of `detail`; None until the source has answered."""
        self.detail: Detail | None = None
        self.trail: dict[int, Detail | None] = {}
        self.maps_cycle: int | None = None
        self.maps: Block | None = None
        self.before: tuple[int, Block] | None = None
        """The cycle and maps from before the event in focus."""
        self.layers: tuple[str, ...] = ()
        """The names in the stream's last detail. Empty for a source that gives none."""
        self.leader = -1
        """The head with the highest Φ, or one that had and is still close."""
        self.version = 0

    def turn_to(self, key: StreamKey) -> None:
        if key != self.key:
            self.key, self.trail, self.granted = key, {}, None
            self.layers, self.leader = (), -1
            self.cycle = self.detail = self.maps_cycle = self.maps = self.before = None
            self.version += 1

    async def fetch(self, wish: Wish) -> None:
        """Ask for what is not yet held. Playing on by one cycle asks for one cycle.

        If the source fails, the panes go empty rather than show another cycle's values.
        """
        feed, (key, request, cycle, trail, maps, earlier) = self._feed, wish
        same = request == self._request  # After a seek, another may be shown on the same cycles.
        wanted = {*trail, cycle}
        held = {one: self.trail[one] for one in wanted if same and one in self.trail}
        found: dict[int, Detail] = {}
        window = self.maps if same and cycle == self.maps_cycle else None
        before = self.before if self.granted and self.granted.before == earlier else None
        self.granted = wish
        try:
            if missing := wanted - held.keys():
                first, last = min(missing), max(missing)
                found = await feed.call(feed.evidence.details, key, first, last, request)
            if maps and window is None:
                window = await feed.call(feed.evidence.maps, key, CyclePlace(cycle, request))
            for place in earlier:
                if before is None and (block := await feed.call(feed.evidence.maps, key, place)):
                    before = place.cycle, block
        finally:
            if key == self.key:
                self._request, self.before = request, before
                self._show(cycle, {one: held.get(one) or found.get(one) for one in wanted})
                self.maps, self.maps_cycle = window, cycle if maps else None

    def _show(self, cycle: int, trail: dict[int, Detail | None]) -> None:
        self.trail, self.cycle, self.detail = trail, cycle, trail[cycle]
        if self.detail:
            self.layers, phi = self.detail.layers, np.nan_to_num(self.detail.per_head["phi"])
            if not 0 <= self.leader < len(phi) or phi[self.leader] < phi.max() - _LEAD:
                self.leader = int(phi.argmax())
        self.version += 1
