"""What each head is doing besides integrating, and which tokens bind a cut."""

from typing import NamedTuple

import torch
from torch import Tensor

from monitor.measures.emergence.effective import chain_information
from monitor.measures.tensors import chunks, working_dtype


class HeadMeasures(NamedTuple):
    """[H] each. A head is read as a Markov chain over the window's tokens."""

    ei: Tensor
    """Bits."""
    determinism: Tensor
    degeneracy: Tensor
    entropy: Tensor
    """Bits: the mean entropy of a row, renormalised within the window."""
    sink_share: Tensor
    """The mean weight on the sequence's first token."""
    window_mass: Tensor
    """The mean weight that stays inside the window."""


def head_measures(window: Tensor, sink: Tensor) -> HeadMeasures:
    """The measures of a window [H, L, L] whose rows put `sink` [H, L] on the first token."""
    heads, length, _ = window.shape
    dtype = working_dtype(window)
    parts = []
    for part in chunks(heads, length * length // 4, window.device):
        weights = window[part].to(dtype)
        chain = chain_information(weights)
        mass = weights.sum((1, 2)) / length
        share = sink[part].mean(1, dtype=dtype)
        parts.append(
            torch.stack([chain.ei, chain.determinism, chain.degeneracy, chain.entropy, share, mass])
        )
    return HeadMeasures(*torch.cat(parts, 1))


def binding(window: Tensor, side: Tensor) -> Tensor:
    """[L]: the weight that each token gives and takes across the cut, averaged over heads.

    What all queries read alike is left out, as it is from Φ, or a sink would always come first.
    """
    weights = window.mean(0, dtype=torch.float32)
    weights = (weights - weights.mean(0)).clamp_min_(0)
    side = side.to(window.device)
    return ((weights + weights.T) * (side[:, None] != side)).sum(1)
