"""The history of one stream."""

import re
from bisect import bisect_right
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from monitor.dashboard.state.evidence import CyclePlace
from monitor.dashboard.state.follower import OfRequest, RequestFollower
from monitor.dashboard.state.journal import Journal
from monitor.dashboard.state.scales import StepScale
from monitor.dashboard.state.table import Table
from monitor.records import Estimates, Event, Level, Reading, Scalars, StreamKey, Transition
from monitor.signals import SUMMARISED

LEVELS = tuple(Level)
MEASURES = ("cross_modal", "spread", "shift", *(n for n in SUMMARISED if n not in ("phi", "nats")))
"""The fields of a reading that can be charted, besides Φ itself."""
SURPRISAL = "surprisal"
_ROWS_BEFORE = 32
MOST_SCALARS = 32
_MOST_ESTIMATES = 256
MOST_REQUESTS = 16_384
_LONGEST_COUNTED_GAP = 2.0

_STATES = ("warming", "learning", "loop", "redone", "band_low", "band_high")
_FIELDS = ("phi", "phi_ema", "dphi_dt", "tokens", *_STATES, *MEASURES)
_fields_of = attrgetter(*_FIELDS)
_RANK = {level: rank for rank, level in enumerate(LEVELS)}


class Series(NamedTuple):
    """A line to chart: one that the user `logged`, or else a field of the readings."""

    name: str
    logged: bool


class Track:
    """The readings, scalars, slow measures and journal of one stream of one producer.

    Of requests that run at once it holds one at a time.

    Besides a reading's own fields, `readings` has `level` as a rank, `gap` where frames were lost,
    `broken` where the line must not be joined, and by each level's name the seconds spent there.
    """

    def __init__(self, key: StreamKey, capacity: int) -> None:
        self.key = key
        self.capacity = capacity
        self.order = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in key[:2]]
        """Sorts by name, with rank2 before rank10."""
        self.ordinal = 1
        """Tells apart the producers that have had this run's and stream's names."""
        self.predecessor: Track | None = None
        """The same stream before its run was restarted."""
        self.successor: Track | None = None
        self.version = 0
        self.clear()

    def clear(self) -> None:
        small = dict.fromkeys((*_FIELDS, "level", "gap", "broken", *LEVELS), np.float32)
        self.readings = Table(self.capacity, time=np.float64, step=np.float64, **small)
        self.steps = StepScale(self.capacity)
        self.scalars: dict[str, Table] = {}
        self.estimates: dict[str, list[Estimates]] = {}
        self.journal = Journal(self.key)
        self.newest: Reading | None = None
        self.measures: list[str] = []
        """The `MEASURES` that this stream has had a value for."""
        self._beats = Table(self.capacity, time=np.float64, step=np.float64)
        self.follower = RequestFollower()
        self._requests: list[tuple[int, str | None]] = []
        """The cycle at which each of the newest requests took over."""
        self._unseen = list(MEASURES)
        self._last_gap = -1
        self._spent = [0.0] * len(LEVELS)
        self.version += 1

    @property
    def name(self) -> str:
        run = self.key.run if self.ordinal == 1 else f"{self.key.run} ({self.ordinal})"
        return " · ".join(filter(None, [run, self.key.stream]))

    @property
    def timeline(self) -> Table:
        """The cycles that the cursor can rest on. A probed MLP has some, though no readings."""
        return self.readings if self.newest else self._beats

    @property
    def series(self) -> list[Series]:
        names = sorted(self.scalars, key=lambda name: (name != SURPRISAL, name != "loss"))
        logged = [Series(name, logged=True) for name in names]
        return logged + [Series(name, logged=False) for name in self.measures]

    def request_at(self, cycle: int) -> tuple[str | None, range]:
        """The request shown at `cycle`, if it is still known, and the cycles that show it."""
        requests = self._requests
        after = bisect_right(requests, cycle, key=itemgetter(0))
        first, request = requests[after - 1] if after else (0, None)
        return request, range(first, requests[after][0] if after < len(requests) else 2**63 - 1)

    def before(self, event: Event) -> list[CyclePlace]:
        """The readings that may show the heads as they were before `event`, best first."""
        places = [] if event.since is None else [CyclePlace(event.since, event.request)]
        if len(self.readings):
            row = self.readings.row_at(event.cycle if event.since is None else event.since)
            cycle = int(self.readings["cycle"][max(0, row - _ROWS_BEFORE * (event.since is None))])
            places.append(CyclePlace(cycle, self.request_at(cycle)[0]))
        return [place for place in dict.fromkeys(places) if place.cycle < event.cycle]

    def value_at(self, series: Series, cycle: int) -> float | None:
        """The series' last value up to `cycle`."""
        table = self.scalars[series.name] if series.logged else self.readings
        if not len(table) or cycle < table.first:
            return None
        return table.value("value" if series.logged else series.name, table.row_at(cycle))

    @property
    def nbytes(self) -> int:
        """Roughly: a journal entry is taken as 2 kB, and a request or estimate as 200 bytes."""
        rows = sum(len(table.rows) for held in self.estimates.values() for table in held)
        tables = sum(table.nbytes for table in [*self._tables(), self.steps.table])
        return tables + 2000 * len(self.journal.entries) + 200 * (rows + len(self._requests))

    def halve(self) -> None:
        """Forget the older half."""
        for table in self._tables():
            table.keep((len(table) + 1) // 2)
        self.steps.forget_before(self.timeline.first)
        for held in self.estimates.values():
            del held[: len(held) // 2]
        del self._requests[: len(self._requests) // 2]
        self.journal.keep((len(self.journal.entries) + 1) // 2)
        self.version += 1

    def add(self, record: OfRequest) -> None:
        for shown in self.follower.add(record):
            if isinstance(shown, Reading):
                self.add_reading(shown)
            elif isinstance(shown, Scalars):
                self.add_scalars(shown)
            elif isinstance(shown, Transition) and not self._shows_another(shown):
                self.journal.add(shown.cycle, shown)

    def add_reading(self, reading: Reading) -> None:
        last = self.newest
        if last and reading.cycle <= last.cycle:
            return  # A broker may deliver a message twice.
        same_request = reading.request == (last and last.request)
        if not same_request:
            self._requests.append((reading.cycle, reading.request))
            if len(self._requests) > MOST_REQUESTS:
                del self._requests[: MOST_REQUESTS // 8]
        if last and same_request and not last.warming:
            seconds = reading.time - last.time
            if seconds > 0 and (not reading.gap or seconds <= _LONGEST_COUNTED_GAP):
                self._spent[_RANK[last.level]] += seconds
        restarted = reading.dphi_dt is None and reading.dphi_dcycle is None
        self.readings.append(
            reading.cycle,
            reading.time,
            reading.step,
            *_fields_of(reading),
            _RANK[reading.level],
            reading.gap,
            reading.gap or restarted or not same_request,
            *self._spent,
        )
        self.newest = reading
        self.steps.add(reading.cycle, reading.step)
        if reading.gap:
            self._last_gap = reading.cycle
        for name in self._unseen:
            if getattr(reading, name) is not None:
                self._unseen = [other for other in self._unseen if other != name]
                self.measures = [other for other in MEASURES if other not in self._unseen]
        self._add_values(reading.cycle, reading.scalars)

    def add_scalars(self, scalars: Scalars) -> None:
        if scalars.step is not None and scalars.cycle == self.readings.last:
            self.readings["step"][-1] = scalars.step
        self.steps.add(scalars.cycle, scalars.step)
        self._beat(scalars.cycle, scalars.time, scalars.step)
        self._add_values(scalars.cycle, scalars.values)

    def add_estimates(self, estimates: Estimates) -> None:
        held = self.estimates.setdefault(estimates.kind, [])
        if len(held) >= _MOST_ESTIMATES:
            del held[1 : len(held) // 2 : 2]  # Older tables thin out; the first stays.
        held.append(estimates)
        if estimates.kind == "probe":
            self._beat(estimates.cycle, estimates.time, None)
            self._add_values(estimates.cycle, _means_over_layers(estimates))

    def estimates_at(self, cycle: int | None) -> list[Estimates]:
        """The last table of each kind up to `cycle`, or of all."""
        latest = (
            next((table for table in reversed(held) if cycle is None or table.cycle <= cycle), None)
            for held in self.estimates.values()
        )
        return [table for table in latest if table]

    def _shows_another(self, transition: Transition) -> bool:
        """Whether the row of this cycle is that of a request that ran beside this one."""
        held = self.follower.crowded and transition.cycle <= self.readings.last
        return held and self.request_at(transition.cycle)[0] != transition.request

    def _beat(self, cycle: int, time: float, step: int | None) -> None:
        if not self.newest and cycle > self._beats.last:
            self._beats.append(cycle, time, step)

    def _add_values(self, cycle: int, values: dict[str, float | None]) -> None:
        for name, value in values.items():
            if name not in self.scalars and len(self.scalars) < MOST_SCALARS:
                self.scalars[name] = Table(self.capacity, value=np.float64, broken=np.float16)
            table = self.scalars.get(name)
            if table is not None and cycle >= table.last:
                table.append(cycle, value, table.last < self._last_gap <= cycle)

    def _tables(self) -> list[Table]:
        return [self.readings, self._beats, *self.scalars.values()]


def _means_over_layers(estimates: Estimates) -> dict[str, float | None]:
    found: dict[str, list[float]] = {}
    for row in estimates.rows:
        if row.value is not None:
            found.setdefault(f"probe/{row.name}", []).append(row.value)
    return {name: sum(values) / len(values) for name, values in found.items()}
