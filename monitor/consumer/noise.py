"""How far a stream's smoothed Φ wanders when nothing has changed."""

import math

from msgspec import Struct
from msgspec.structs import replace

# Over running text, smoothed Φ has about this deviation in every model that was tried. Requests
# start from it until their stream's own is known, which takes many windows.
_TEXT_DEVIATION, _TEXT_WEIGHT = 0.04, 512
_KNOWN_IN_LAGS, _MEMORY_IN_LAGS = 16, 32
# A real change must not pass for noise, so no difference counts for more than this many
# deviations, or than the floor that lets a deviation of zero grow.
_CLIP, _CLIP_FLOOR = 3.0, 0.05


class Noise(Struct):
    """The variance of smoothed Φ, from differences between readings that are independent.

    Differences, unlike deviations from a mean, leave out a slow trend.
    """

    variance: float = 0.0
    count: int = 0

    def inherited(self, lag: int, growing: bool) -> "Noise":
        """What a new request of this stream starts from."""
        if self.count >= _KNOWN_IN_LAGS * lag:
            return replace(self)
        return Noise(_TEXT_DEVIATION**2, _TEXT_WEIGHT) if growing else Noise()

    @property
    def deviation(self) -> float | None:
        return math.sqrt(self.variance) if self.count else None

    def add(self, difference: float, lag: int) -> None:
        """Take the difference between two readings that are `lag` readings apart."""
        most = max(_CLIP**2 * self.variance, _CLIP_FLOOR**2)
        self.count = min(self.count + 1, _MEMORY_IN_LAGS * lag)
        self.variance += (min(difference**2 / 2, most) - self.variance) / self.count
