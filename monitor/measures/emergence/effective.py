"""Entropy, and the effective information of a Markov chain (Hoel, Albantakis and Tononi 2013)."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.tensors import as_tensor

# Past this, the sums in an entropy overflow.
_MAX_WEIGHT = 1e290


class EffectiveInformation(NamedTuple):
    """`ei` and `entropy` are in bits; the others are shares of log₂ n."""

    ei: Tensor
    determinism: Tensor
    degeneracy: Tensor
    effectiveness: Tensor
    entropy: Tensor
    """The mean entropy of a row."""


def entropy(weights: Tensor) -> Tensor:
    """Bits, along the last axis, of non-negative weights or counts. All zeros give 0."""
    tiny = torch.finfo(weights.dtype).tiny
    total = weights.sum(-1).clamp_min_(tiny)
    # H = log₂ total − Σ w log₂ w / total, which spares a pass to normalise the weights.
    weighted = weights.clamp_min(tiny).log2_().mul_(weights).sum(-1)
    return (total.log2() - weighted / total).clamp_min_(0)


def effective_information(tpm: Any) -> EffectiveInformation:
    """EI of transition matrices [..., n, n].

    Rows are normalised, so counts serve too. Empty rows are left out of both means and kept in n.
    """
    matrix = as_weights(tpm)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        raise InputError(f"a transition matrix must be square, not {list(matrix.shape)}")
    return chain_information(matrix)


def as_weights(values: Any) -> Tensor:
    """Probabilities or counts of transitions, in float64."""
    weights = as_tensor(values, torch.float64)
    if weights.numel() and not 0 <= weights.amin().item() <= weights.amax().item() < _MAX_WEIGHT:
        raise InputError("a transition matrix cannot hold NaN, infinite or negative weights")
    return weights


def chain_information(weights: Tensor, states: Tensor | None = None) -> EffectiveInformation:
    """`effective_information` without its checks, in the precision of `weights`.

    `states` is each chain's own n, where a batch is padded with states that do not occur.
    """
    totals = weights.sum(-1, keepdim=True).mT
    filled = totals > torch.finfo(weights.dtype).tiny  # A smaller total has no reciprocal.
    shares = totals.reciprocal_().where(filled, 0)
    noise = entropy(weights).sum(-1) / filled.sum((-2, -1)).clamp_min_(1)
    reach = entropy((shares @ weights).squeeze(-2))
    # One state has no bits to share out, and is given those of two.
    capacity = (
        math.log2(max(2, weights.shape[-1]))
        if states is None
        else states.clamp_min(2).to(weights).log2()
    )
    ei = (reach - noise).clamp_min_(0)
    return EffectiveInformation(
        ei, 1 - noise / capacity, 1 - reach / capacity, ei / capacity, noise
    )
