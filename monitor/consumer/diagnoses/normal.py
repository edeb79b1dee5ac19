"""What a stream's heads normally do, and how far a sample is from that.

The kind of token moves all heads at once. A few principal components describe those common
movements, and what they leave is each head's own.
"""

import numpy as np
from msgspec import Struct

from monitor.consumer.state import Floats

_COMPONENTS = 24
_FOLDS = 4
# No feature counts as steadier than this share of its mean deviation over heads, or than float16's
# rounding allows.
_STEADIEST, _RESOLUTION = 0.3, 1e-3
# In deviations. The first keeps one wild head from moving the components, and the second keeps
# one rare token from passing for a lasting change.
_CLIP, _RESIDUAL_CLIP = 8.0, 4.0
_LEAST_RESIDUAL = 0.05


class Normal(Struct, frozen=True):
    """Arrays are [F, heads] but for the components."""

    mean: Floats
    deviation: Floats
    components: Floats
    """[K, F × heads], scaled so that taking them out leaves each its share of the residual."""
    limit: Floats
    """The most that one sample's residual counts for."""
    smoothed_deviation: Floats
    """Of the residuals' moving average."""

    @classmethod
    def fit(cls, samples: Floats, alpha: float) -> "Normal":
        """From samples [N, F, heads] in their order, for a moving average of weight `alpha`."""
        mean, deviation = samples.mean(0), samples.std(0)
        floor = np.maximum(_STEADIEST * deviation.mean(1, keepdims=True), _RESOLUTION)
        deviation = np.maximum(deviation, floor)
        scores = ((samples - mean) / deviation).reshape(len(samples), -1)
        # Components fit their own samples too well, so the residuals' size is judged on others.
        residuals = _held_out_residuals(scores).reshape(samples.shape)
        spread = np.maximum(residuals.std(0), _LEAST_RESIDUAL)
        limit = _RESIDUAL_CLIP * spread
        measured = _smoothed_variance(residuals.clip(-limit, limit), alpha)
        # The average has few independent values, so its variance is shrunk towards a common shape.
        gain = max(float(measured.mean() / np.square(spread).mean()), alpha / (2 - alpha))
        smoothed = np.sqrt((measured + gain * np.square(spread)) / 2)
        return cls(mean, deviation, _components(scores), limit, smoothed)

    def residual(self, sample: Floats) -> Floats:
        """What is left of a sample [F, heads] without the movements that heads have in common."""
        scores = ((sample - self.mean) / self.deviation).clip(-_CLIP, _CLIP)
        left = _without(scores.reshape(1, -1), self.components).reshape(sample.shape)
        return left.clip(-self.limit, self.limit)


def _without(scores: Floats, components: Floats) -> Floats:
    return scores - scores @ components.T @ components


def _components(scores: Floats) -> Floats:
    """Of centred scores [N, D], from the N × N Gram matrix: D can be tens of thousands."""
    count = min(_COMPONENTS, min(scores.shape) // 4)
    energies, vectors = np.linalg.eigh((scores @ scores.T).astype(np.float64))
    first = len(scores) - count
    rest, top = max(energies[:first].sum(), 0) / scores.shape[1], energies[first:].clip(1e-6)
    removed = 1 - np.sqrt(rest / (top + rest))
    weights: Floats = (vectors[:, first:] * np.sqrt(removed / top)).astype(np.float32)
    components: Floats = weights.T @ scores
    return components


def _held_out_residuals(scores: Floats) -> Floats:
    parts = []
    for fold in np.array_split(np.arange(len(scores)), _FOLDS):
        others = np.delete(scores, fold, axis=0)
        centre = others.mean(0)
        parts.append(_without(scores[fold] - centre, _components(others - centre)))
    return np.concatenate(parts)


def _smoothed_variance(residuals: Floats, alpha: float) -> Floats:
    average, total = np.zeros_like(residuals[0]), np.zeros_like(residuals[0])
    for residual in residuals:
        average += alpha * (residual - average)
        total += np.square(average)
    total /= len(residuals)
    return total
