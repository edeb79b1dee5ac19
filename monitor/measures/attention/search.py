"""Finds a few cuts worth scoring exactly, on one graph that stands in for all the heads.

For weak correlations, the information across a cut is half the sum of their squares. So the
weakest cut is near the minimum bisection of the graph of squared correlations, where trying a cut
costs a matrix product instead of a factorisation for every head.

The search is many small dependent steps on one L×L matrix. Those run on the host in NumPy,
whichever device holds the heads.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float32]
"""Cuts are held as rows of ±1 here, with ⌊L/2⌋ positive."""

_RANDOM_STARTS = 8
_CONTIGUOUS_STARTS = 2
_INVERSE_ITERATIONS = 4
_SWEEPS = 4
# Rounding can make swaps cycle, so they are bounded.
_MOST_SWAPS = 24


def candidate_cuts(graph: Tensor, count: int) -> Tensor:
    """Up to `count` balanced cuts [C, L] of a symmetric weighted graph, the lightest first."""
    graph = graph.clone().fill_diagonal_(0)
    graph /= graph.amax().clamp_min(torch.finfo(graph.dtype).tiny)
    weights = graph.float().cpu().numpy()
    rotations, scattered = _fixed_starts(len(weights))
    contiguous = rotations[_lightest(weights, rotations)[:_CONTIGUOUS_STARTS]]
    for _ in range(_SWEEPS):  # Every token joins its neighbours' side at once.
        scattered = _halves(scattered @ weights + scattered * weights.sum(1) / 4)
    refined = _refine(weights, np.concatenate([contiguous, _halves(_fiedler(graph)), scattered]))
    cuts = np.concatenate([refined, rotations[:1], contiguous])
    # A cut and its mirror image are the same cut.
    distinct = {(cuts[i] == cuts[i, 0]).tobytes(): i for i in _lightest(weights, cuts)}
    return torch.from_numpy(cuts[list(distinct.values())[:count]] > 0)


@lru_cache(maxsize=4)
def _fixed_starts(length: int) -> tuple[Array, Array]:
    """Every rotation of the contiguous cut, and some random cuts that are the same every time."""
    positions = np.arange(length)
    shifts = positions if length % 2 else positions[: length // 2]
    noise = np.random.default_rng(0).random((_RANDOM_STARTS, length))
    return _halves(-((positions - shifts[:, None]) % length)), _halves(noise)


def _halves(scores: NDArray[np.number]) -> Array:
    """Cuts that put the higher half of each row of `scores` on the positive side."""
    count, length = scores.shape
    cuts = np.full((count, length), -1, np.float32)
    higher = scores.argsort(axis=1)[:, length - length // 2 :]
    cuts[np.arange(count)[:, None], higher] = 1
    return cuts


def _fiedler(graph: Tensor) -> NDArray[np.float64]:
    """[1, L]: nearly the Fiedler vector, by inverse iteration, at a tenth of the cost of `eigh`."""
    length = len(graph)
    # Adding 1/L everywhere lifts the constant vector's zero eigenvalue out of the way.
    laplacian = 1 / length - graph.double()
    laplacian.diagonal().add_(graph.sum(1, dtype=torch.float64) + 1e-9)
    factor, _ = torch.linalg.cholesky_ex(laplacian)
    vector = torch.arange(length, dtype=torch.float64, device=graph.device).square_().sin_()
    vector = (vector - vector.mean())[:, None]
    for _ in range(_INVERSE_ITERATIONS):
        vector = torch.cholesky_solve(vector, factor)
    return vector.T.cpu().numpy()


def _refine(weights: Array, cuts: Array) -> Array:
    """Swap pairs of tokens across each cut, as Kernighan and Lin do, while that lightens it."""
    each = np.arange(len(cuts))
    pull = cuts @ weights
    for _ in range(_MOST_SWAPS):
        gain = -cuts * pull
        first = gain.argmax(1)
        side = cuts[each, first, None]
        partner_gain = np.where(cuts != side, gain - 2 * weights[first], -np.inf)
        second = partner_gain.argmax(1)
        better = gain[each, first] + partner_gain[each, second] > 1e-6
        if not better.any():
            break
        step = 2 * side * better[:, None]
        cuts[each, first] -= step[:, 0]
        cuts[each, second] += step[:, 0]
        pull += step * (weights[second] - weights[first])
    return cuts


def _lightest(weights: Array, cuts: Array) -> NDArray[np.intp]:
    """The order of `cuts` by the weight that crosses them."""
    inside = np.maximum(cuts, 0)
    crossing: Array = ((inside @ weights) * (1 - inside)).sum(1)
    return crossing.argsort(kind="stable")
