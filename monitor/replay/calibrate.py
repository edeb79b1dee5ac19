"""Takes the level thresholds, and what heads normally do, from a good run's recording."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from monitor.config import DECODER_WINDOW, ENCODER_WINDOW, Settings, with_overrides
from monitor.consumer.diagnoses.calibration import Calibration, learn_normals
from monitor.errors import RecordingError
from monitor.recording.read.recording import Recording
from monitor.records import Reading, StreamKey

FEWEST_READINGS = 50
DEVIATIONS = 4.0
"""Half the width of the normal band."""
ENOUGH_READINGS = 256
"""Fewer understate the spread, since readings of running text share most of their window."""
NARROWEST = 0.03
_BINS = 1000


def calibrate(path: str | os.PathLike[str], settings: Settings) -> Settings:
    """`settings` with thresholds that make the run in `path` MODERATE.

    Below its band is MINIMAL, above it FULL, and as far above again META_AWARE.
    """
    baseline = Recording([path])
    _check_comparable(baseline, settings)
    # Raw values spread at least as widely as smoothed ones, whatever the smoothing.
    smoothed = baseline.settings.smoothing == settings.smoothing
    counts = _histograms(baseline.readings(), smoothed)
    bands = [_band(each) for each in counts.values() if each.sum() >= FEWEST_READINGS]
    if not bands:
        most = max((int(each.sum()) for each in counts.values()), default=0)
        raise RecordingError(
            f"{path} has {most} readings of a full window, and calibrating needs "
            f"{FEWEST_READINGS}; record a longer baseline"
        )
    low = max(0.0, min(band[0] for band in bands))
    high = min(0.998, max(band[1] for band in bands))
    top = min(high + (high - low) / 2, (high + 1) / 2)
    thresholds = {"moderate": low, "full": high, "meta_aware": top}
    return with_overrides(
        settings, {f"levels.{name}": round(value, 3) for name, value in thresholds.items()}
    )


def normals(path: str | os.PathLike[str], settings: Settings) -> Calibration:
    """What the heads normally do in each stream of the run in `path` that has enough maps."""
    streams = (run.stored_frames(key) for run in Recording([path]).runs for key in run.extents)
    return tuple(each for frames in streams for each in learn_normals(frames, settings.window))


def _check_comparable(baseline: Recording, settings: Settings) -> None:
    theirs = baseline.settings
    if theirs.method != settings.method:
        raise RecordingError(
            f"{baseline.name} was measured with {theirs.method}, so it cannot calibrate "
            f"{settings.method}; add --method {theirs.method}, or record another baseline"
        )
    if theirs.window == settings.window:
        return
    sizes = {reading.tokens for reading in baseline.readings() if not reading.warming}
    windows = (settings.window,) if settings.window else (DECODER_WINDOW, ENCODER_WINDOW)
    if sizes and max(sizes) not in windows:
        raise RecordingError(
            f"{baseline.name} was measured on {max(sizes)} tokens, and Φ depends on the window; "
            f"add --window {max(sizes)}, or record another baseline"
        )


def _histograms(readings: Iterable[Reading], smoothed: bool) -> dict[StreamKey, NDArray[np.int64]]:
    counts: dict[StreamKey, NDArray[np.int64]] = defaultdict(lambda: np.zeros(_BINS + 1, np.int64))
    for reading in readings:
        value = reading.phi_ema if smoothed else reading.phi
        if not reading.warming and 0 <= value <= 1:
            counts[reading.key][round(value * _BINS)] += 1
    return counts


def _band(counts: NDArray[np.int64]) -> tuple[float, float]:
    values = np.arange(_BINS + 1) / _BINS
    mean = float(np.average(values, weights=counts))
    deviation = math.sqrt(np.average((values - mean) ** 2, weights=counts))
    doubt = math.sqrt(max(1.0, ENOUGH_READINGS / counts.sum()))
    reach = max(DEVIATIONS * deviation * doubt, NARROWEST)
    return mean - reach, mean + reach
