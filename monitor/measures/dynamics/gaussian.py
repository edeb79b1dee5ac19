"""Mutual information of jointly Gaussian variables, in nats.

Dead and duplicated heads are common, so nothing here needs a matrix to be invertible. A variable
that the ones before it explain fully adds no information, and is passed over.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics.series import (
    Measured,
    as_series,
    measured,
    standardise,
    too_short,
    undefined,
)

EXPLAINED = 1e-10
"""A variable with no more than this share of its variance left is fully explained."""

UNBOUNDED = "a series is an exact linear function of others, so their information is unbounded"


def gaussian_mutual_information(x: Any, y: Any) -> Measured:
    """Nats between the variables x [..., p, T] and y [..., q, T]. One variable may be just [T]."""
    first, second = (torch.atleast_2d(as_series(side)) for side in (x, y))
    if not (first.shape[-2] and second.shape[-2]):
        raise InputError("mutual information needs at least one variable on each side")
    series = join(first, second)
    *batch, variables, samples = series.shape
    if samples < variables + 2:
        return measured(undefined(series, *batch), "nats", too_short(samples, variables + 2))
    split = first.shape[-2]
    nats = mutual_information(correlation(series), range(split), range(split, variables))
    return measured(nats, "nats", UNBOUNDED)


def join(*groups: Tensor) -> Tensor:
    """Groups of series [..., n, T] as one group."""
    if len({(group.shape[:-2], group.shape[-1]) for group in groups}) > 1:
        shapes = " and ".join(str(list(group.shape)) for group in groups)
        raise InputError(f"series must share their length and their batch, but got {shapes}")
    return torch.cat(groups, -2)


def correlation(series: Tensor) -> Tensor:
    """[..., n, n] of series [..., n, T]. A constant has 0 everywhere, on the diagonal too."""
    standard = standardise(series)
    return standard @ standard.mT


def submatrices(matrix: Tensor, subsets: Tensor) -> Tensor:
    """[..., m, k, k]: the block of `matrix` [..., n, n] for each row of `subsets` [m, k]."""
    return matrix[..., subsets.unsqueeze(-1), subsets.unsqueeze(-2)]


def mutual_information(matrix: Tensor, first: Sequence[int], second: Sequence[int]) -> Tensor:
    """Nats between two sets of the variables of correlation matrices [..., n, n].

    It is infinite where one set fixes some part of the other exactly.
    """
    alone = innovations(matrix, second)
    informed = innovations(matrix, [*first, *second])[len(first) :]
    return torch.stack(list(map(information_gain, alone, informed))).sum(0)


def innovations(matrix: Tensor, order: Sequence[int]) -> list[Tensor]:
    """The variance of each variable in `order` that those before it leave unexplained."""
    index = torch.tensor(list(order), device=matrix.device)
    # With the batch last, each step works on long runs of memory, not on many tiny matrices.
    rest = matrix.movedim((-2, -1), (0, 1))[index.unsqueeze(1), index]
    variances = [rest[0, 0]]
    while len(rest) > 1:
        slopes = rest[1:, :1] * torch.where(rest[0, 0] > EXPLAINED, rest[0, 0].reciprocal(), 0)
        rest = rest[1:, 1:].addcmul(slopes, rest[:1, 1:], value=-1)
        variances.append(rest[0, 0])
    return variances


def information_gain(before: Tensor, after: Tensor) -> Tensor:
    """Nats learned of a variable whose unexplained variance falls from `before` to `after`."""
    nats = torch.where(after > EXPLAINED, (before / after).log_().mul_(0.5), torch.inf)
    return nats.clamp_min_(0).masked_fill_(before <= EXPLAINED, 0)


def pairwise_information(correlations: Tensor) -> Tensor:
    """Nats between two single variables, for each of `correlations`."""
    return information_gain(torch.ones_like(correlations), 1 - correlations.square())
