"""What each head does with a query's nearest keys: the signals from which shifts are found.

They belong to single rows, so each token gives a nearly independent sample. They leave out the
sequence's first token and all that is far away, so they hardly depend on the position.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.consumer.state import Floats
from monitor.records import Block, Frame
from monitor.signals import NEAR_KEYS

NAMES = ("near_mass", "near_entropy", "score_spread", "previous_share")
"""The signals, in the order of the features' axis F."""

_LEAST_WEIGHT = np.float32(1e-7)  # About the least that float16 holds.
_SOFTENING = np.float32(1e-3)


def of_new_rows(frame: Frame, since: int) -> Floats:
    """[rows, F, heads] of a growing frame's first window, for the positions from `since` on."""
    block, keys = frame.blocks[0], min(NEAR_KEYS, frame.window // 2)
    # A sequence's first few tokens have so little to read that their weights are unlike the rest.
    return _of_rows(block, max(since - block.start, 2 * keys - block.start, keys - 1), keys)


def of_windows(frame: Frame) -> Floats:
    """[1, F, heads]: the mean over a frame's windows; [0, F, heads] if they are too short."""
    spans = ((block, min(NEAR_KEYS, block.size // 2)) for block in frame.blocks)
    rows = np.concatenate([_of_rows(block, keys, keys) for block, keys in spans])
    return rows.mean(0, keepdims=True) if len(rows) else rows


def as_signals(features: Floats) -> Floats:
    """Features [F, heads] in the units of their signals."""
    log_odds, entropy, log_spread, root_share = features
    mass = (1 + 2 * _SOFTENING) / (1 + np.exp(-log_odds)) - _SOFTENING
    return np.stack(
        [mass.clip(0, 1), entropy, np.exp(log_spread) - _SOFTENING, root_share**2]
    ).clip(0)


def _of_rows(block: Block, first: int, keys: int) -> Floats:
    """The features of a window's rows from `first` on, each on a scale where it is near normal."""
    if keys < 2 or first >= block.size:
        return np.zeros((0, len(NAMES), len(block.rows)), np.float32)
    spans = sliding_window_view(block.rows[:, first:, first + 1 - keys :], keys, axis=2)
    # With the keys first, each reduction over them adds whole vectors.
    # Gathering them head by head first reads each head's memory only once.
    gathered = spans.diagonal(axis1=1, axis2=2).transpose(0, 2, 1).copy()
    weights = gathered.transpose(2, 1, 0).astype(np.float32, order="C")
    weights += _LEAST_WEIGHT
    scores, mass = np.log(weights), weights.sum(0)
    entropy = (np.log(mass) - (weights * scores).sum(0) / mass) / np.float32(np.log(2))
    log_odds = np.log((mass + _SOFTENING) / ((1 - mass).clip(0) + _SOFTENING))
    log_spread = np.log(scores.std(0) + _SOFTENING)
    return np.stack([log_odds, entropy, log_spread, np.sqrt(weights[-2] / mass)], axis=1)
