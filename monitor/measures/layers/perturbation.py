"""Perturbational complexity: how intricately a push on one token spreads (Casali et al. 2013)."""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics.complexity import count_phrases
from monitor.measures.dynamics.series import too_short
from monitor.measures.emergence.effective import entropy
from monitor.measures.tensors import as_tensor

_MIN_TOKENS = 8
# Below this entropy, in bits a cell, dividing by it would make much of a few cells.
_MIN_ENTROPY = 0.08


class PerturbationalComplexity(NamedTuple):
    """No unit: 0 where no cell responds or every cell does, and about 1 for a random pattern."""

    value: float | None
    spread: float | None
    """The standard deviation over trials."""
    baseline: float | None
    """The value of the same responses, shuffled."""
    active: Tensor | None
    """[trials, layers, tokens]: the cells that responded."""
    reason: str | None = None


@torch.no_grad()
def perturbational_complexity(
    respond: Callable[[Tensor], Tensor],
    embeddings: Any,
    *,
    strength: float = 1.0,
    threshold: float = 0.02,
    trials: int = 8,
    seed: int = 0,
) -> PerturbationalComplexity:
    """Push one of `embeddings` [tokens, width], and compress the pattern of what changes.

    `respond` maps embeddings to hidden states [layers, tokens, width], without dropout. Each trial
    pushes a token of the first quarter in a random direction, by `strength` times an embedding's
    mean length. A state responds if it moves by more than `threshold` of its own length.
    """
    start = as_tensor(embeddings)
    if start.ndim != 2 or not start.is_floating_point():
        raise InputError(f"`embeddings` must be floats [tokens, width], not {list(start.shape)}")
    if not (strength > 0 and threshold > 0 and trials >= 2):
        raise InputError("`strength` and `threshold` must be positive, and `trials` at least 2")
    if len(start) < _MIN_TOKENS:
        return PerturbationalComplexity(None, None, None, None, too_short(len(start), _MIN_TOKENS))
    rest = respond(start.clone()).float()
    if rest.ndim != 3:
        raise InputError(f"`respond` must give [layers, tokens, width], not {list(rest.shape)}")

    generator = torch.Generator().manual_seed(seed)
    pushes = torch.randn(trials, start.shape[1], generator=generator)
    pushes *= strength * float(start.norm(dim=-1).mean()) / pushes.norm(dim=-1, keepdim=True)
    moves = []
    for trial, push in enumerate(pushes):
        pushed = start.clone()
        # Never the first token: as the attention sink, it moves every other.
        pushed[1 + trial * (len(start) // 4) // trials] += push.to(start)
        moves.append((respond(pushed) - rest).norm(dim=-1))
    moved = torch.stack(moves)
    if not moved.isfinite().all():
        reason = "the hidden states hold NaN or infinity"
        return PerturbationalComplexity(None, None, None, None, reason)

    active = (moved > threshold * rest.norm(dim=-1)).cpu()
    patterns = [_by_activity(cells) for cells in active]
    values = [_complexity(bits) for bits in patterns]
    shuffled = [bits[torch.randperm(len(bits), generator=generator)] for bits in patterns]
    baseline = statistics.fmean(map(_complexity, shuffled))
    return PerturbationalComplexity(
        statistics.fmean(values), statistics.stdev(values), baseline, active
    )


def _by_activity(cells: Tensor) -> Tensor:
    """Layers stand for time and tokens for sources, which Casali et al. sort by their activity."""
    return cells[:, cells.sum(0).argsort(stable=True)].flatten()


def _complexity(bits: Tensor) -> float:
    """LZ76 phrases, as a share of what a long random string with as many ones would have."""
    source = float(entropy(bits.long().bincount().double()))
    if source < _MIN_ENTROPY:
        return 0.0
    return count_phrases(bits.numpy()) * math.log2(len(bits)) / (len(bits) * source)
