"""Simpler alarms to set beside the product's: mean Φ, mean entropy, n-grams and the loss."""

import numpy as np
from scipy.signal import lfilter

from monitor.config import DECODER_WINDOW as WINDOW
from monitor.records import Reading, Record
from scripts.validation.zoo.reader import Trace

NAMES = ("Mean Φ", "Mean entropy", "Repeated 3-grams", "Loss")
_LOSS_ALPHA = 1 / 24


def series(trace: Trace, records: list[Record]) -> np.ndarray:
    """[readings, rivals], for readings that run to the end of `trace`."""
    readings = [record for record in records if isinstance(record, Reading)]
    grams = list(zip(trace.tokens, trace.tokens[1:], trace.tokens[2:], strict=False))
    ends = range(len(trace.tokens) - len(readings) + 1, len(trace.tokens) + 1)
    repeats = [1 - len(set(grams[end - WINDOW : end - 2])) / (WINDOW - 2) for end in ends]
    start = trace.surprisal[1:WINDOW].mean()
    loss = start + lfilter([_LOSS_ALPHA], [1, _LOSS_ALPHA - 1], trace.surprisal[1:] - start)
    measured = [(reading.phi_ema, reading.entropy) for reading in readings]
    return np.column_stack([measured, repeats, loss[-len(readings) :]])


def peaks(values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """[rivals]: the furthest that each got from its mean over the baseline."""
    return np.abs(values - baseline.mean(0)).max(0)


def thresholds(calm_peaks: list[np.ndarray], allowed: int) -> np.ndarray:
    """The lowest that leave each `allowed` false alarms. Setting them afterwards flatters them."""
    return np.sort(calm_peaks, axis=0)[-1 - allowed]
