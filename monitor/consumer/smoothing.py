"""Raw Φ to its moving average, its rate of change, its noise band and its level."""

import math
from bisect import bisect_left

from msgspec import Struct, field

from monitor.config import Levels, Smoothing
from monitor.consumer.noise import Noise
from monitor.records import Level

_LEVELS = tuple(Level)
_NCT_MEMORY = 4
_CENTRE_MEMORY = 256
_LONGEST_LAG = 1024


class Smoother(Struct):
    """The state of one request since its smoothing last started. Keyframes store it."""

    ema: float
    time: float
    cycle: int
    level: Level
    raw: list[float]
    """The latest raw values, for NCT's smoothing."""
    recent: list[float]
    """The latest values of the EMA, for holding a level and for measuring noise."""
    per_second: float | None = None
    per_cycle: float | None = None
    centre: float = 0.0
    """The mean of the EMA at this level, over `settled` readings."""
    settled: int = 0
    band: tuple[float, float] | None = None
    """The range around the centre that noise explains, if the noise is known."""
    noise: Noise = field(default_factory=Noise)

    @classmethod
    def start(cls, phi: float, time: float, cycle: int, levels: Levels) -> "Smoother":
        level = _LEVELS[_rank(phi, levels)]
        return cls(phi, time, cycle, level, raw=[phi], recent=[phi], centre=phi, settled=1)

    def add(self, phi: float, time: float, cycle: int, kind: Smoothing) -> None:
        """Move the average on."""
        past = self.ema if kind.kind == "ema" else sum(self.raw) / len(self.raw)
        ema = kind.alpha * phi + (1 - kind.alpha) * past
        self.per_second = _slope(ema - self.ema, time - self.time)
        self.per_cycle = _slope(ema - self.ema, cycle - self.cycle)
        self.ema, self.time, self.cycle = ema, time, cycle
        self.raw = [*self.raw, phi][-_NCT_MEMORY:]
        self.recent.append(ema)

    def judge(self, levels: Levels, lag: int, shared: Noise | None) -> None:
        """Move the level if the average has left it, and then learn the noise.

        The stream's `shared` noise learns too. Without it, as in a filling window, neither does.
        Values of the average that are `lag` readings apart must be independent.
        """
        self.band = self._band(levels)
        held, before = self.recent[-levels.hold :], self.level
        if len(held) == levels.hold:
            # The level moves only as far as all the held values agree, margin included.
            rank = _LEVELS.index(self.level)
            if self.band is None or min(held) > self.band[1]:
                rank = max(rank, _rank(min(held) - levels.margin, levels))
            if self.band is None or max(held) < self.band[0]:
                rank = min(rank, _rank(max(held) + levels.margin, levels))
            self.level = _LEVELS[rank]
        self.settled = min(self.settled + 1, _CENTRE_MEMORY) if self.level == before else 1
        self.centre += (self.ema - self.centre) / self.settled
        for noise in (self.noise, shared) if shared and len(self.recent) > lag else ():
            noise.add(self.ema - self.recent[-1 - lag], lag)
        del self.recent[: -max(lag, levels.hold)]

    def _band(self, levels: Levels) -> tuple[float, float] | None:
        if (deviation := self.noise.deviation) is None or not levels.noise or not self.settled:
            return None
        # The centre stays within its level, so that no drift is too slow to leave the band.
        low, high = (0.0, *levels.thresholds, 1.0)[_LEVELS.index(self.level) :][:2]
        centre, reach = min(max(self.centre, low), high), levels.noise * deviation
        return max(0.0, centre - reach), min(1.0, centre + reach)


def independent_lag(kind: Smoothing, shared_tokens: int) -> int:
    """How many readings apart two averages are independent, if windows overlap for so many."""
    memory = 2 / kind.alpha if kind.kind == "ema" else _NCT_MEMORY + 1
    return shared_tokens + math.ceil(min(memory, _LONGEST_LAG))


def _rank(value: float, levels: Levels) -> int:
    """How many thresholds lie below `value`."""
    return bisect_left(levels.thresholds, value)


def _slope(change: float, interval: float) -> float | None:
    slope = change / interval if interval > 0 else math.inf
    return slope if math.isfinite(slope) else None
