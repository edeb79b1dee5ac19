"""Brings records from the source to the store, and reaches the parts of a recording not held."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from monitor.dashboard.state.evidence import CyclePlace, Evidence
from monitor.dashboard.state.journal import JournalEntry, beside
from monitor.dashboard.state.playhead import Playhead
from monitor.dashboard.state.track import Track
from monitor.records import Event, Record
from monitor.source import Source

T = TypeVar("T")

_POLLS_A_TICK = 8
_PATIENCE = 0.05


class Feed:
    """Calls that may read a file run on one thread, in turn, so keys never wait for them."""

    def __init__(self, source: Source, playhead: Playhead) -> None:
        self.source = source
        self.evidence = Evidence(source)
        self.playhead = playhead
        self.store = playhead.store
        self.finished = False
        """Every record is in the store. The source says so a moment sooner."""
        self._stride = self.store.capacity // 16
        """Cycles that are quicker to read through than to lose the history for."""
        self._context = self.store.capacity // 512
        """Cycles loaded before the place that a seek goes to."""
        self._thread = ThreadPoolExecutor(1, "phi-dashboard")
        self._turn = asyncio.Lock()

    async def call(self, function: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *args)

    def close(self) -> None:
        """Wait for the call in progress, so that the source is not closed under it."""
        self._thread.shutdown()

    def drain(self) -> None:
        """Take what a live source has waiting, whether or not the screen is paused."""
        for _ in range(_POLLS_A_TICK):
            if not (records := self.source.poll()):
                self.finished = self.source.finished
                break
            self.store.add(records)
            for record in records:
                if isinstance(record, Event) and record.heads and record.severity != "info":
                    self._save_evidence(record)

    def _save_evidence(self, event: Event) -> None:
        if track := self.store.tracks.get(event.key):
            places = [*track.before(event), CyclePlace(event.cycle, event.request)]
            self._thread.submit(self.evidence.save, event.key, places)

    @property
    def hungry(self) -> bool:
        """A recording has more, and reading it will not push the cursor's place out."""
        if self.finished:
            return False
        track, capacity = self.playhead.track, self.store.capacity
        if track is None or len(track.timeline) < capacity:
            return True
        return len(track.timeline) - (self.playhead.row or 0) < capacity // 2

    async def read_ahead(self) -> None:
        while self.hungry and await self._pull():
            self.playhead.advance(0)

    def holds(self, track: Track, cycle: int) -> bool:
        """Whether there is nothing to load before going to `cycle`."""
        return self.source.live or track.timeline.first <= cycle <= track.timeline.last

    async def go(self, track: Track, cycle: int) -> None:
        if not self.holds(track, cycle):
            extent = await self.call(self.source.extent, track.key)
            cycle = min(max(cycle, extent[0]), extent[1]) if extent else cycle
        if not self.holds(track, cycle):
            start = cycle - self._context
            ahead = cycle > track.timeline.last
            await self._load(track, max(start, track.timeline.first) if ahead else start, cycle)
        self.playhead.land(cycle)

    async def find(self, track: Track, origin: int, direction: int) -> JournalEntry | None:
        """The finding beside the cycle `origin`, searching the recording beyond the history."""
        while not (entry := beside(track.journal.findings, origin, direction)):
            first, last = track.timeline.first, track.timeline.last
            if direction > 0:
                await self._load(track, last, last + self._stride)
            else:
                await self._load(track, first - self._stride, first)
            if track.timeline.last <= last if direction > 0 else track.timeline.first >= first:
                break
        await self.go(track, entry.cycle if entry else origin)
        return entry

    async def _load(self, track: Track, first: int, last: int) -> None:
        if extent := await self.call(self.source.extent, track.key):
            first, last, held = max(first, extent[0]), min(last, extent[1]), track.timeline
            if not (len(held) and held.first <= first <= held.last + self._stride):
                await self._pull(lambda: self.source.seek(track.key, first))
        while track.timeline.last < last and not self.finished:
            await self._pull()

    async def _pull(self, seek: Callable[[], None] | None = None) -> bool:
        """Add one batch. A caller that is cancelled meanwhile does not lose it."""

        def read() -> tuple[list[Record], bool]:
            if seek:
                seek()
            return self.source.poll(_PATIENCE), self.source.finished

        async def pull() -> bool:
            async with self._turn:
                records, self.finished = await self.call(read)
                if seek:
                    self.store.clear()
                self.store.add(records)
                return bool(records)

        return await asyncio.shield(pull())
