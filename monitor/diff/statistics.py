"""Finds the stretches over which two aligned series of signals differ beyond their noise.

1. A signal's *noise* is how much it varies, in that head, from one window of text or one batch to
   the next. It is taken from successive differences, so a trend or a fault does not count.
2. The second series less the first, in units of that noise, is averaged over stretches of every
   length from one window (or `LEAST_SAMPLES` batches) up.
3. A stretch differs if its mean is past the tolerance plus `STANDARD_ERRORS` of that mean. With the
   same inputs on both sides the standard error is close to 0. With other inputs it is not.
4. The difference began where its cumulative sum last rose from 0 (Page's CUSUM, 1954).
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.diff.alignment import Alignment
from monitor.diff.series import OF_NEW_ROWS

Floats = NDArray[np.floating[Any]]

STANDARD_ERRORS = 6.0
LEAST_SAMPLES = 8
FEW_SAMPLES = 4
"""Independent windows or batches, below which the noise is known only roughly."""
_LEAST_NOISE = 0.01
"""A share of the signal's size, or of 1. Rounding moves a head that hardly varies by less."""
_NOISE_SAMPLES = 256
_MOST_VALUES = 4 << 20
"""Values held at once. Past this, consecutive readings are averaged."""
_MAD_TO_SIGMA = 1.4826


class Contrast(NamedTuple):
    """[signals, heads] each: of the stretch that differs most, or of the whole if none differs."""

    score: Floats
    """Above 1, the difference is beyond noise. 0 for a signal that either side lacks."""
    change: Floats
    """The mean of the second less the first, in units of the noise."""
    first: Floats
    second: Floats
    """Each side's mean, in the signal's unit."""
    onset: NDArray[np.intp]
    """The pair at which the signal began to differ, if it does."""


class Course(NamedTuple):
    """The two sides over time, in bins of consecutive pairs."""

    starts: NDArray[np.intp]
    """[bins]: the first pair of each."""
    first: Floats
    second: Floats
    """[bins, signals, heads]."""


def bin_pairs(first: Floats, second: Floats, alignment: Alignment) -> Course:
    """Means of [readings, signals, heads] arrays, which may be too large for memory."""
    pairs, size = len(alignment.first), first[0].size
    width = -(-pairs * size // _MOST_VALUES)
    starts = np.arange(0, pairs, width)
    batch = width * max(1, _MOST_VALUES // (size * width))

    def means(values: Floats, rows: NDArray[np.intp]) -> Floats:
        parts = (np.asarray(values[rows[at : at + batch]]) for at in range(0, pairs, batch))
        return np.concatenate([_bin_means(part, width) for part in parts])

    return Course(starts, means(first, alignment.first), means(second, alignment.second))


def _bin_means(values: Floats, width: int) -> Floats:
    known, starts = np.isfinite(values), np.arange(0, len(values), width)
    counts = np.add.reduceat(known, starts, dtype=np.float32)
    sums = np.add.reduceat(np.where(known, values, np.float32(0)), starts)
    return np.asarray(sums / np.where(counts, counts, np.float32("nan")))


def contrast(
    first: Floats, second: Floats, alignment: Alignment, course: Course, tolerance: float
) -> Contrast:
    noise, scatter = _noise(first, second, alignment)
    with np.errstate(over="ignore"):
        change = np.nan_to_num((course.second - course.first) / noise).clip(-1e9, 1e9)
    if not alignment.same_stride:
        change[:, OF_NEW_ROWS] = 0
    bins, sums = len(change), _running_sums(change)
    # The largest of many stretches is large by chance, so what is within noise goes by the whole.
    score, best = np.zeros_like(noise), (sums[-1] / bins).astype(np.float32)
    start, stop, flagged = (np.full(noise.shape, value) for value in (0, bins, bins))
    direction = np.ones_like(noise)
    for length, errors in _standard_errors(change, scatter, alignment):
        means = _stretch_means(sums, length)
        scores = np.abs(means) / (tolerance + STANDARD_ERRORS * errors)
        peak, early = scores.argmax(0), (scores > 1).argmax(0)
        better = _at(scores, peak) > np.maximum(score, 1)
        score, best = np.maximum(score, _at(scores, peak)), np.where(better, _at(means, peak), best)
        start, stop = np.where(better, peak, start), np.where(better, peak + length, stop)
        sooner = (_at(scores, early) > 1) & (early + length <= flagged)
        flagged = np.where(sooner, early + length, flagged)
        direction = np.where(sooner, np.sign(_at(means, early)), direction)

    index = np.arange(bins + 1)[:, None, None]
    rises = direction * sums - index * (tolerance / 2 + scatter)
    onset = np.where(index < flagged, rises, np.inf).argmin(0)
    inside = (index[:-1] >= start) & (index[:-1] < stop)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of missing signals.
        means_of = [np.nanmean(side, 0, where=inside) for side in (course.first, course.second)]
    return Contrast(score, best, means_of[0], means_of[1], course.starts[onset])


def _standard_errors(
    change: Floats, scatter: Floats, alignment: Alignment
) -> Iterator[tuple[int, Floats]]:
    """Each length of stretch in bins, and the standard errors of the means over such stretches."""
    bins, pairs = len(change), len(alignment.first)
    shortest = min(max(1, round(max(alignment.overlap, LEAST_SAMPLES) * bins / pairs)), bins)
    lag = max(1, round(alignment.overlap * bins / pairs))
    # On other inputs, a head may scatter far more in one phase of training than in the rest.
    steps = np.zeros_like(change)
    if not alignment.same_text:
        steps[lag:] = change[lag:] - change[:-lag]
    variances = _running_sums(steps**2 / 2)
    doublings = (shortest << power for power in range((bins // shortest).bit_length()))
    for length in sorted({*doublings, bins}):
        usual = scatter / math.sqrt(max(1, length * pairs / bins / alignment.overlap))
        local = np.sqrt(np.abs(_stretch_means(variances, length)) / max(1, length / lag))
        yield length, np.maximum(usual, local)


def _running_sums(values: Floats) -> NDArray[np.float64]:
    return np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(0, dtype=np.float64)])


def _stretch_means(sums: NDArray[np.float64], length: int) -> Floats:
    return ((sums[length:] - sums[:-length]) / length).astype(np.float32)


def _noise(first: Floats, second: Floats, alignment: Alignment) -> tuple[Floats, Floats]:
    """[signals, heads]: the noise, and in units of it the noise of the difference."""
    pairs = len(alignment.first)
    lag = min(alignment.overlap, pairs // 2)
    count = max(2, min(_NOISE_SAMPLES, _MOST_VALUES // first[0].size))
    rows = np.unique(np.linspace(0, pairs - 1 - lag, count).astype(np.intp))
    ours, theirs = (
        (np.asarray(values[index[rows]]), np.asarray(values[index[rows + lag]]))
        for values, index in ((first, alignment.first), (second, alignment.second))
    )
    steps = [later - earlier for earlier, later in (ours, theirs)]
    size = np.fmax(1, np.fmin(_median(np.abs(ours[0])), _median(np.abs(theirs[0]))))
    spread = np.fmin(_deviation(steps[0]), _deviation(steps[1]))
    # A short run shows only part of the noise.
    noise = np.fmax(spread, _LEAST_NOISE * (1 + FEW_SAMPLES / alignment.samples) * size)
    scatter = np.nan_to_num(_deviation(steps[1] - steps[0]) / noise)
    typical = np.median(scatter, 1, keepdims=True)
    if alignment.samples < FEW_SAMPLES and not alignment.same_text:
        typical = np.maximum(typical, math.sqrt(2))  # That of two independent series.
    # On the same tokens, a head that scatters more than the others does so because it differs.
    # On others, its own estimate from a short run may be far too low by chance.
    return noise, np.maximum(typical, 0 * scatter if alignment.same_text else scatter)


def _deviation(steps: Floats) -> Floats:
    """The standard deviation of a series whose successive differences are `steps`, robustly."""
    return _median(np.abs(steps)) * np.float32(_MAD_TO_SIGMA / np.sqrt(2))


def _median(values: Floats) -> Floats:
    """Over the first axis, leaving out NaN. Far quicker than `np.nanmedian`."""
    known = (~np.isnan(values)).sum(0)
    ordered = np.sort(values, 0)
    return (_at(ordered, np.maximum(known - 1, 0) // 2) + _at(ordered, known // 2)) / 2


def _at(values: Floats, index: NDArray[np.intp]) -> Floats:
    return np.take_along_axis(values, index[None], 0)[0]  # type: ignore[no-any-return]
