"""Causal emergence: the EI that a chain gains when its states or its steps are grouped.

After Hoel, Albantakis and Tononi 2013. A macro state's row is the mean of its members' rows, and
its column is the sum of theirs.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError, LimitError
from monitor.measures.dynamics.series import unbroken
from monitor.measures.emergence.effective import (
    EffectiveInformation,
    as_weights,
    chain_information,
    effective_information,
)
from monitor.measures.emergence.grouping import best_of_all, best_of_merges, grouped
from monitor.measures.tensors import as_tensor

MAX_STATES = 5040
MAX_SEARCHED = {"exhaustive": 10, "greedy": 512}
_ALWAYS_EXHAUSTIVE = 8
_ROUNDING = 1e-12

Search = Literal["auto", "exhaustive", "greedy"]


class CausalEmergence(NamedTuple):
    """`emergence` is macro EI less micro EI, in bits. A search never gives less than 0."""

    emergence: Tensor
    micro: EffectiveInformation
    macro: EffectiveInformation
    groups: Tensor
    """[..., n]: the macro state of each micro state, counted from 0."""
    tpm: Tensor
    """[..., groups, groups]: the macro transition matrix. In a batch, padded with zeros."""
    reason: str | None = None
    """Set where a matrix has no transitions, so that its values are 0."""


class TemporalEmergence(NamedTuple):
    """`CausalEmergence` of the chain over pairs of steps, beside the EI of a single step."""

    emergence: Tensor
    micro: EffectiveInformation
    macro: EffectiveInformation
    groups: Tensor
    tpm: Tensor
    reason: str | None
    one_step: EffectiveInformation


def causal_emergence(tpm: Any, groups: Any = None, *, search: Search = "auto") -> CausalEmergence:
    """The emergence of transition matrices or counts [..., n, n] under `groups`, a label a state.

    Without `groups`, searches each matrix for the grouping with the most EI: through every
    partition up to 8 states, and past that by merging the best pair again and again.
    """
    matrix = as_tensor(tpm, torch.float64)
    micro = effective_information(matrix)
    rows = normalised(matrix)
    labels = _search(rows, search) if groups is None else _labels(groups, rows)
    sizes = labels.amax(-1) + 1
    macro_tpm = grouped(rows, labels, int(sizes.max()))
    macro = chain_information(macro_tpm, sizes)
    reason = None if rows.flatten(-2).any(-1).all() else "the chain has no transitions"
    gain = macro.ei - micro.ei
    gain = gain.where(gain.abs() > _ROUNDING, 0)
    return CausalEmergence(gain, micro, macro, labels, macro_tpm, reason)


def temporal_emergence(
    pairs: Any, groups: Any = None, *, search: Search = "auto"
) -> TemporalEmergence:
    """The emergence of chains [..., n², n²] from two steps to the next two, in bits.

    The state after `a` then `b` is `a * n + b`. `pair_chain` builds such a matrix from a model,
    and `transition_counts(states, span=2)` from a series.
    """
    matrix = as_tensor(pairs, torch.float64)
    result = causal_emergence(matrix, groups, search=search)
    n = math.isqrt(matrix.shape[-1])
    if n * n != matrix.shape[-1]:
        raise InputError(f"a chain over pairs has n² states, and {matrix.shape[-1]} is no square")
    steps = normalised(matrix).reshape(*matrix.shape[:-2], n, n, n, n)
    return TemporalEmergence(*result, effective_information(steps.sum((-4, -1))))


def pair_chain(tpm: Any) -> Tensor:
    """The chain over pairs of steps, from `tpm[..., a, b, c]`: how often c follows a then b."""
    weights = as_weights(tpm)
    if weights.ndim < 3 or len(set(weights.shape[-3:])) > 1:
        raise InputError(f"a second-order chain is [..., n, n, n], not {list(weights.shape)}")
    _check_states(weights.shape[-1] ** 2)
    step = normalised(weights)
    return torch.einsum("...abc,...bcd->...abcd", step, step).flatten(-4, -3).flatten(-2)


def transition_counts(
    states: Any, n: int | None = None, *, span: int = 1, segments: Any = None
) -> Tensor:
    """How often each run of `span` states [..., T], numbered 0 to n − 1, follows each other run.

    `segments` labels each sample, and runs or steps from one label to another are left out.
    """
    series = _integers(states, "states")
    if n is None:
        n = int(series.max()) + 1 if series.numel() else 1
    if span < 1 or (series < 0).any() or (series >= n).any():
        raise InputError(f"states must lie in 0 to {n - 1}, and `span` must be at least 1")
    runs = series
    for offset in range(1, span):
        runs = runs[..., :-1] * n + series[..., offset:]
    within = None if segments is None else unbroken(series, 2 * span - 1, segments)
    return count_moves(runs, n**span, span, within)


def count_moves(states: Tensor, n: int, lag: int, within: Tensor | None) -> Tensor:
    """[..., n, n]: the moves from each of `states` [..., T] to the one `lag` later, if `within`."""
    batch = states.shape[:-1]
    _check_states(n, batch.numel())
    moves = states[..., :-lag] * n + states[..., lag:]
    moves += n * n * torch.arange(batch.numel(), device=states.device).reshape(*batch, 1)
    moves = moves if within is None else moves[..., within]
    return moves.flatten().bincount(minlength=batch.numel() * n * n).reshape(*batch, n, n)


def normalised(weights: Tensor) -> Tensor:
    """Rows that sum to 1. Empty rows stay empty."""
    totals = weights.sum(-1, keepdim=True)
    return weights / totals.where(totals > 0, 1)


def _search(rows: Tensor, search: str) -> Tensor:
    n = rows.shape[-1]
    if not rows.numel():
        raise InputError("the batch holds no matrix to search")
    if search == "auto":
        search = "exhaustive" if n <= _ALWAYS_EXHAUSTIVE else "greedy"
    if search not in MAX_SEARCHED:
        raise InputError(f"`search` is auto, exhaustive or greedy, not {search!r}")
    if n > MAX_SEARCHED[search]:
        raise LimitError(
            f"{n:,} states is past the limit of {MAX_SEARCHED[search]} for the {search} "
            "search; use fewer states, or give `groups`"
        )
    best = best_of_all if search == "exhaustive" else best_of_merges
    return torch.stack([best(each) for each in rows.reshape(-1, n, n)]).reshape(rows.shape[:-1])


def _labels(groups: Any, rows: Tensor) -> Tensor:
    labels, n = _integers(groups, "groups"), rows.shape[-1]
    if labels.shape != (n,):
        raise InputError(
            f"`groups` needs a label for each of the {n} states, not {[*labels.shape]}"
        )
    numbered: Tensor = labels.unique(return_inverse=True)[1]
    return numbered.to(rows.device)


def _integers(values: Any, name: str) -> Tensor:
    tensor = as_tensor(values)
    if not tensor.ndim or (tensor != tensor.long()).any():
        raise InputError(f"`{name}` must be a list of whole numbers")
    return tensor.long()


def _check_states(n: int, chains: int = 1) -> None:
    if n > (most := math.isqrt(MAX_STATES**2 // max(1, chains))):
        what = "a chain" if chains == 1 else f"a batch of {chains:,} chains"
        raise LimitError(f"{n:,} states is past the limit of {most:,} for {what}")
