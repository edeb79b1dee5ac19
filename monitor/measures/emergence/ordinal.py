"""Ordinal partition networks: a series as a chain over the shapes of its windows (Varley 2020)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics.series import as_series, too_short, unbroken
from monitor.measures.emergence.causal import count_moves, normalised
from monitor.measures.emergence.effective import EffectiveInformation, chain_information, entropy

MAX_DIM = 10


class OrdinalPartition(NamedTuple):
    """The network of a series. Its nodes are the patterns that occur, and its entropies in bits.

    A batch shares its nodes. The measures of each series count only those that it visits.
    """

    tpm: Tensor
    """[..., nodes, nodes]. The row of a pattern that occurs only at the very end is empty."""
    counts: Tensor
    """[..., nodes, nodes]: the transitions seen, self-loops included."""
    patterns: Tensor
    """[nodes, dim]: a window's positions, from its lowest value to its highest."""
    states: Tensor
    """[..., windows]: the node of each window."""
    permutation_entropy: Tensor | None
    information: EffectiveInformation | None
    reason: str | None = None


def ordinal_partition(
    x: Any, dim: int = 3, lag: int = 1, *, segments: Any = None
) -> OrdinalPartition:
    """Replace each `dim` samples of x [..., T], `lag` apart, by their order, on the CPU.

    Of a tie, the first is lower. A constant series is one node with no EI; one too short for a
    transition has no nodes. `segments` labels each sample, and no window counts that spans two.
    """
    series = as_series(x).cpu()
    if not 2 <= dim <= MAX_DIM or lag < 1:
        raise InputError(f"`dim` must be 2 to {MAX_DIM} and `lag` at least 1, not {dim} and {lag}")
    *batch, samples = series.shape
    span = (dim - 1) * lag + 1
    steps = None if segments is None else unbroken(series, span, segments)
    if samples <= span or (steps is not None and not steps.any()):
        empty = torch.zeros(*batch, 0, 0, dtype=torch.long)
        reason = too_short(samples, span + 1) if samples <= span else "every segment is too short"
        patterns = empty.new_zeros(0, dim)
        return OrdinalPartition(empty.double(), empty, patterns, empty.sum(-1), None, None, reason)

    states, patterns = _nodes(sliding_window_view(series.numpy(), span, -1)[..., ::lag])
    counts = count_moves(states, len(patterns), 1, steps)
    whole = states if segments is None else states[..., unbroken(series, span - 1, segments)]
    visits = torch.zeros(counts.shape[:-1], dtype=torch.float64)
    visits.scatter_add_(-1, whole, visits.new_ones(()).expand_as(whole))
    tpm = normalised(counts.double())
    information = chain_information(tpm, visits.count_nonzero(-1))
    return OrdinalPartition(tpm, counts, patterns, states, entropy(visits), information)


def ordinal_network(x: Any, dim: int = 3, lag: int = 1) -> Tensor:
    """The transition matrix of `ordinal_partition`."""
    return ordinal_partition(x, dim, lag).tpm


def _nodes(windows: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
    """The node of each of `windows` [..., dim], and the pattern of each node."""
    codes = _lehmer_codes(windows).ravel()
    seen = np.bincount(codes) > 0
    nodes = (np.cumsum(seen) - 1)[codes]
    example = np.empty(seen.sum(), np.int64)
    example[nodes] = np.arange(len(nodes))
    patterns = windows[np.unravel_index(example, windows.shape[:-1])].argsort(kind="stable")
    return torch.from_numpy(nodes).view(windows.shape[:-1]), torch.from_numpy(patterns)


def _lehmer_codes(windows: NDArray[np.float64]) -> NDArray[np.int32]:
    """Number each window's order from 0 to dim! − 1, by comparisons alone: no window is sorted."""
    *shape, dim = windows.shape
    codes = np.zeros(shape, np.int32)
    for position in range(dim - 1):
        codes *= dim - position
        for later in range(position + 1, dim):
            codes += windows[..., later] < windows[..., position]
    return codes
