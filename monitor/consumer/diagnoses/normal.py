"""What a stream's heads normally do, and how far a sample is from that.

The kind of token moves all heads at once. A few principal components describe those common
movements, and what they leave is each head's own.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.consumer.state import Floats

_COMPONENTS = 24
_FOLDS = 4
_IMPUTATIONS = 3
# No feature counts as steadier than this share of its mean deviation over heads, or than float16's
# rounding allows.
_STEADIEST, _RESOLUTION = 0.3, 1e-3
_CLIP = 8.0
"""Deviations. It keeps one wild head from moving the components."""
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
    def fit(cls, samples: Floats, alpha: float, clip: float) -> "Normal":
        """From samples [N, F, heads] in their order, for a moving average of weight `alpha`.

        No residual will count for more than `clip` of its deviations.
        """
        mean, deviation = samples.mean(0), samples.std(0)
        floor = np.maximum(_STEADIEST * deviation.mean(1, keepdims=True), _RESOLUTION)
        deviation = np.maximum(deviation, floor)
        scores = ((samples - mean) / deviation).reshape(len(samples), -1)
        # Components fit their own samples too well, so the residuals' size is judged on others.
        residuals = _held_out_residuals(scores).reshape(samples.shape)
        spread = np.maximum(residuals.std(0), _LEAST_RESIDUAL)
        limit = clip * spread
        measured = _smoothed_variance(residuals.clip(-limit, limit), alpha)
        # The average has few independent values, so its variance is shrunk towards a common shape.
        gain = max(float(measured.mean() / np.square(spread).mean()), alpha / (2 - alpha))
        smoothed = np.sqrt((measured + gain * np.square(spread)) / 2)
        return cls(mean, deviation, _components(scores), limit, smoothed)

    def residual(self, sample: Floats, suspects: NDArray[np.bool_]) -> Floats:
        """What is left of a sample [F, heads] without the movements that heads have in common.

        Those are judged without the `suspects` [heads], whose own change would leak into the rest.
        """
        scores = ((sample - self.mean) / self.deviation).clip(-_CLIP, _CLIP)
        common = np.zeros_like(scores)
        for _ in range(_IMPUTATIONS if suspects.any() else 1):
            trusted = np.where(suspects, common, scores).ravel()
            common = _common(trusted, self.components).reshape(sample.shape)
        left: Floats = (scores - common).clip(-self.limit, self.limit)
        return left


def _common(scores: Floats, components: Floats) -> Floats:
    return scores @ components.T @ components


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
        held_out = scores[fold] - centre
        parts.append(held_out - _common(held_out, _components(others - centre)))
    return np.concatenate(parts)


def _smoothed_variance(residuals: Floats, alpha: float) -> Floats:
    average, total = (np.zeros(residuals.shape[1:], np.float32) for _ in range(2))
    for residual in residuals:
        average += alpha * (residual - average)
        total += np.square(average)
    total /= len(residuals)
    return total
