"""The `nct` estimator, as published with the NeuroConscious Transformer (Weng 2026).

It reads A + Aᵀ as a covariance, which for trained heads it seldom is. docs/phi.md says what
follows from that.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.attention.cuts import all_cuts, side_scores
from monitor.measures.tensors import as_tensor, chunks, working_dtype

_EPSILON = 1e-6
_ILL_CONDITIONED = 1e10


class Draws(NamedTuple):
    """Which cuts are tried, and how they are scored."""

    partitions: int = 10
    seed: int = 0
    permutations: Any = None
    robust: bool = False


AS_PUBLISHED = Draws()


def nct(maps: Tensor, draws: Draws, *, side: Tensor | None = None, exact: bool = False) -> Tensor:
    """[H] nats of attention [H, L, L]: the whole's information less the least of the cuts'."""
    heads, length, _ = maps.shape
    sides = [side[None]] if side is not None else _cuts(length, draws, exact)
    # A condition number of 1e10 is beyond float32.
    dtype = torch.float64 if draws.robust else working_dtype(maps)
    information = partial(_information, robust=draws.robust)
    nats = maps.new_zeros(heads, dtype=torch.float64)
    for part in chunks(heads, length * length // 4, maps.device):
        weights = maps[part].to(dtype)
        covariance = weights + weights.mT
        covariance.diagonal(dim1=1, dim2=2).add_(_EPSILON)
        whole = information(covariance)
        # No cut can lose more than the whole has, and most trained heads have nothing.
        some = whole.nonzero()[:, 0]
        if len(some):
            covariance = covariance[some]
            kept = torch.cat([side_scores(covariance, cuts, information) for cuts in sides], 1)
            nats[part][some] = (whole[some] - kept.amin(1)).clamp_min_(0)
    return nats


def squash(nats: Tensor, length: int) -> Tensor:
    """NCT's map of nats into [0, 1)."""
    return torch.tanh(nats / max(1.0, 0.1 * length))


def _cuts(length: int, draws: Draws, exact: bool) -> list[Tensor]:
    """The cuts to try, as one [C, L] for each size of side."""
    if exact:
        return [all_cuts(length, size) for size in range(1, length // 2 + 1)]
    if draws.permutations is not None:
        return [_permutation_cuts(draws.permutations, length)]
    return [_random_cuts(length, draws.partitions, draws.seed)]


@lru_cache(maxsize=4)
def _random_cuts(length: int, partitions: int, seed: int) -> Tensor:
    """[partitions, L] balanced cuts, from a generator of their own."""
    if partitions < 1:
        raise InputError(f"partitions must be 1 or more, not {partitions}")
    generator = torch.Generator().manual_seed(seed)
    draws = [torch.randperm(length, generator=generator) for _ in range(partitions)]
    return _permutation_cuts(torch.stack(draws), length)


def _permutation_cuts(permutations: Any, length: int) -> Tensor:
    """[P, L] cuts with the first ⌊L/2⌋ entries of each permutation on one side."""
    orders = as_tensor(permutations).cpu()
    fits = orders.ndim == 2 and len(orders) and orders.shape[1] == length
    if not fits or (orders.sort(dim=1).values != torch.arange(length)).any():
        raise InputError(f"each of `permutations` must hold 0 to {length - 1}, once each")
    return orders.argsort(dim=1) < length // 2


def _information(covariance: Tensor, *, robust: bool) -> Tensor:
    """Total correlation of matrices that have ε on their diagonal; 0 where it is undefined."""
    if covariance.shape[-1] < 2:
        return covariance.new_zeros(covariance.shape[:-2], dtype=torch.float64)
    sign, logdet = torch.linalg.slogdet(covariance)
    if robust:
        singular = torch.linalg.eigvalsh(covariance).abs()
        ill = singular.amax(-1) > _ILL_CONDITIONED * singular.amin(-1)
        truncated = torch.where(singular > _EPSILON, (singular + _EPSILON).log(), 0).sum(-1)
        sign, logdet = torch.where(ill, 1, sign), torch.where(ill, truncated, logdet)
    independent = covariance.diagonal(dim1=-2, dim2=-1).log().sum(-1, dtype=torch.float64)
    return torch.where(sign > 0, (independent - logdet) / 2, 0).clamp_min_(0)
