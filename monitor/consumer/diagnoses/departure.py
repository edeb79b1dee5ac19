"""How far one request has lately been from its stream's normal, and where."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.consumer.diagnoses import features, places
from monitor.consumer.diagnoses.baseline import Moments
from monitor.consumer.diagnoses.normal import Normal
from monitor.consumer.state import Floats, no_floats

# The thresholds of a shift, in deviations. Those of a head and a layer are multiplied by the
# distance of the rest of the model, which a change of text raises too.
_HEAD, _LAYER, _EVERYWHERE = 5.8, 2.5, 1.8
_SURPRISAL, _SURPRISAL_ALPHA = 0.62, 1 / 24
_LATEST_ALPHA = 0.5
# A head this distant, and this many times as distant as the median head, may be at fault.
_SUSPECT, _SUSPECT_RATIO = 2.5, 1.5


class Strengths(NamedTuple):
    """Departures as multiples of their thresholds."""

    confined: Floats
    """[layers]: of each layer or its worst head, over and above the rest of the model."""
    outright: Floats
    """[layers]: the same, whatever the rest of the model does."""
    everywhere: float
    surprisal: float

    @property
    def general(self) -> float:
        return max(self.everywhere, self.surprisal)


class Departure(Struct):
    """Moving averages of one request's samples. Keyframes store it."""

    smoothed: Floats = field(default_factory=no_floats)
    """[F, heads]: of the residuals, in their own deviations."""
    latest: Floats = field(default_factory=no_floats)
    """[F, heads]: a quick average of the features themselves."""
    count: int = 0
    surprisal: float = 0.0
    """In deviations of a single token's."""

    def add(self, sample: Floats, normal: Normal, alpha: float) -> None:
        if self.smoothed.shape != sample.shape:
            self.smoothed, self.latest, self.count = np.zeros_like(sample), sample.copy(), 0
        distances = self.distances()
        suspects = distances > max(_SUSPECT, _SUSPECT_RATIO * _lower_median(distances))
        residual = normal.residual(sample, suspects) / normal.smoothed_deviation
        self.smoothed += alpha * (residual - self.smoothed)
        self.latest += _LATEST_ALPHA * (sample - self.latest)
        self.count += 1

    def add_surprisal(self, value: float, usual: Moments) -> None:
        self.surprisal += _SURPRISAL_ALPHA * (usual.deviations(value) - self.surprisal)

    def distances(self) -> Floats:
        """[heads], in deviations: about 1 in a calm run."""
        distances: Floats = np.sqrt(np.square(self.smoothed).mean(0))
        return distances

    def strengths(self, heads: Sequence[int], leeway: float) -> Strengths:
        squares, starts = np.square(self.distances()), places.layer_starts(heads)
        counts = np.array(heads, np.float32)
        totals, worst = np.add.reduceat(squares, starts), np.maximum.reduceat(squares, starts)
        # A layer is judged without its worst head, and one with few others is judged more strictly.
        others = np.maximum(counts - 1, 1)
        layer = np.sqrt((totals - worst).clip(0) / others) / np.maximum(_LAYER, _HEAD / others**0.5)
        outright = np.maximum(layer, np.sqrt(worst) / _HEAD) / leeway
        typical = _lower_median(totals / counts if len(heads) > 1 else squares) ** 0.5
        everywhere, surprisal = typical / _EVERYWHERE, abs(self.surprisal) / _SURPRISAL
        return Strengths(outright / max(1.0, typical), outright, everywhere, surprisal)

    def changes(self, normal: Normal) -> tuple[list[str], Floats]:
        """For each head, the signal that is furthest from normal, and its change in its unit."""
        furthest = np.abs(self.smoothed).argmax(0)
        moved = features.as_signals(self.latest) - features.as_signals(normal.mean)
        return [features.NAMES[i] for i in furthest], moved[furthest, np.arange(len(furthest))]


def _lower_median(values: NDArray[np.floating]) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])
