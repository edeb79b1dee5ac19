"""The `mip` estimator: Gaussian information lost across the weakest balanced cut of the tokens.

The numbered steps are those of the definition in docs/phi.md.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from monitor.measures.attention.cuts import all_cuts, side_scores
from monitor.measures.attention.search import candidate_cuts
from monitor.measures.tensors import chunks, working_dtype

# A Cholesky factor with a smaller diagonal entry can be silently wrong in float32.
_LEAST_PIVOT = 0.1
# Smaller weights change no digit of the result, and their products are slow denormals.
_LEAST_WEIGHT = 1e-12
_NARROWEST_PANEL = 32


class Cut(NamedTuple):
    side: Tensor
    """[L] on the CPU, true on one side: the first token's."""
    nats: Tensor
    """[H] in float64: what each head loses across the cut."""


def linfoot(nats: Tensor) -> Tensor:
    """Step 7: mutual information as a correlation in [0, 1] (Linfoot 1957)."""
    return torch.expm1(-2 * nats).abs_().sqrt_()


def mip(maps: Tensor, *, exact: bool = False) -> Cut:
    """The weakest cut of attention [H, L, L] with L ≥ 2."""
    length = maps.shape[-1]
    if exact:
        sides = all_cuts(length, length // 2)
        return _least(sides, mip_at(maps.double(), sides))
    correlation, whole, graph = _token_model(maps, working_dtype(maps))
    sides = candidate_cuts(graph, _candidates(maps))
    return _least(sides, _made_sure(_losses(correlation, whole, sides), maps, sides))


def mip_at(maps: Tensor, sides: Tensor) -> Tensor:
    """[H, C] nats of attention [H, L, L] at the given cuts [C, L], which are all of one size."""
    correlation, whole, _ = _token_model(maps, working_dtype(maps))
    return _made_sure(_losses(correlation, whole, sides), maps, sides)


def weakest_cut(covariance: Tensor) -> Cut:
    """Steps 5 and 6 on any positive definite covariances [H, L, L], with L ≥ 2."""
    scale = covariance.double().diagonal(dim1=1, dim2=2).rsqrt()
    correlation = covariance * scale[:, :, None] * scale[:, None, :]
    sides = candidate_cuts(correlation.square().sum(0), _candidates(correlation))
    return _least(sides, _losses(correlation, _half_logdet(correlation), sides))


def _candidates(matrices: Tensor) -> int:
    """How many cuts to score exactly.

    The graph ranks cuts worst where tokens are few, and small inputs are cheap to score.
    """
    return max(2 if matrices.shape[-1] <= 32 else 1, (1 << 17) // matrices.numel())


def _token_model(maps: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Step 4, as correlations, which give the same φ and are what the search needs.

    Returns their lower triangles [H, L, L], half their log-determinants [H], and their summed
    squares [L, L].
    """
    heads, length, _ = maps.shape
    causal = not maps.amax(0).triu(1).any()
    correlation = maps.new_zeros(maps.shape, dtype=dtype)
    whole = maps.new_empty(heads, dtype=torch.float64)
    graph = maps.new_zeros((length, length), dtype=dtype)
    for part in chunks(heads, length * length, maps.device):
        mixing = _mixing(maps[part].to(dtype, copy=True, memory_format=torch.contiguous_format))
        mixing /= torch.linalg.vector_norm(mixing, dim=2, keepdim=True)
        _lower_gram(mixing, causal, out=correlation[part])
        # A causal I + F is triangular, and so is already the Cholesky factor.
        whole[part] = _log_diagonal(mixing) if causal else _half_logdet(correlation[part])
        graph += torch.square(correlation[part], out=mixing).sum(0)
    return correlation, whole, graph.tril() + graph.tril(-1).T


def _lower_gram(factor: Tensor, triangular: bool, out: Tensor) -> None:
    """The lower triangle of `factor @ factor.mT`, in panels that skip most of the other work."""
    length = factor.shape[-1]
    width = max(_NARROWEST_PANEL, -(-length // 4))
    for start in range(0, length, width):
        panel = slice(start, start + width)
        inner = slice(panel.stop if triangular else length)
        out[:, start:, panel] = factor[:, start:, inner] @ factor[:, panel, inner].mT


def _mixing(weights: Tensor) -> Tensor:
    """Steps 1 to 3, in place: attention A becomes I + F."""
    weights /= weights.sum(2, keepdim=True).clamp_min_(1)
    weights -= weights.mean(1, keepdim=True)
    torch.threshold_(weights, _LEAST_WEIGHT, 0)
    weights /= weights.sum(1, keepdim=True).clamp_min_(1)
    weights.diagonal(dim1=1, dim2=2).add_(1)
    return weights


def _losses(correlation: Tensor, whole: Tensor, sides: Tensor) -> Tensor:
    """Step 5: φ [H, C] at each of `sides` [C, L]; NaN where float32 is not to be trusted."""
    parts = side_scores(correlation, sides, _half_logdet)
    return (parts - whole[:, None]).clamp_min_(0)


def _made_sure(losses: Tensor, maps: Tensor, sides: Tensor) -> Tensor:
    """`losses`, with the heads that float32 could not be trusted on redone in float64."""
    unsure = losses.isnan().any(1)
    if unsure.any():
        correlation, whole, _ = _token_model(maps[unsure], torch.float64)
        losses[unsure] = _losses(correlation, whole, sides)
    return losses


def _half_logdet(matrices: Tensor) -> Tensor:
    """Reads only the lower triangle. The transposed form is the faster one in LAPACK."""
    factor, failed = torch.linalg.cholesky_ex(matrices.mT, upper=True)
    unsure = failed != 0
    if matrices.dtype == torch.float32:
        unsure |= factor.diagonal(dim1=-2, dim2=-1).amin(-1) < _LEAST_PIVOT
    return _log_diagonal(factor).masked_fill_(unsure, torch.nan)


def _log_diagonal(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).contiguous().log().sum(-1, dtype=torch.float64)


def _least(sides: Tensor, losses: Tensor) -> Cut:
    """Step 6: one cut serves all heads."""
    best = int(losses.sum(0).argmin())
    return Cut(sides[best] == sides[best, 0], losses[:, best])
