"""Raw Φ to its moving average, its rate of change and its level."""

import math
from bisect import bisect_left

from msgspec import Struct

from monitor.config import Levels, Smoothing
from monitor.records import Level

_LEVELS = tuple(Level)
_NCT_MEMORY = 4


class Smoother(Struct):
    """The state of one request since its smoothing last started. Keyframes store it."""

    ema: float
    time: float
    cycle: int
    level: Level
    raw: list[float]
    """The latest raw values, for NCT's smoothing."""
    recent: list[float]
    """The latest values of the EMA, for holding a level."""
    per_second: float | None = None
    per_cycle: float | None = None

    @classmethod
    def start(cls, phi: float, time: float, cycle: int, levels: Levels) -> "Smoother":
        return cls(phi, time, cycle, _LEVELS[_rank(phi, levels)], raw=[phi], recent=[phi])

    def add(self, phi: float, time: float, cycle: int, kind: Smoothing, levels: Levels) -> None:
        past = self.ema if kind.kind == "ema" else sum(self.raw) / len(self.raw)
        ema = kind.alpha * phi + (1 - kind.alpha) * past
        self.per_second = _slope(ema - self.ema, time - self.time)
        self.per_cycle = _slope(ema - self.ema, cycle - self.cycle)
        self.ema, self.time, self.cycle = ema, time, cycle
        self.raw = [*self.raw, phi][-_NCT_MEMORY:]
        self.recent = [*self.recent, ema][-levels.hold :]
        if len(self.recent) == levels.hold:
            # The level moves only as far as all the recent values agree, margin included.
            at_least = _rank(min(self.recent) - levels.margin, levels)
            at_most = _rank(max(self.recent) + levels.margin, levels)
            self.level = _LEVELS[min(max(_LEVELS.index(self.level), at_least), at_most)]


def _rank(value: float, levels: Levels) -> int:
    """How many thresholds lie below `value`."""
    return bisect_left(levels.thresholds, value)


def _slope(change: float, interval: float) -> float | None:
    slope = change / interval if interval > 0 else math.inf
    return slope if math.isfinite(slope) else None
