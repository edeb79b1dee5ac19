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


class TokenModel(NamedTuple):
    """Step 4, as correlations, which give the same φ and are what the search needs."""

    correlation: Tensor
    """[H, L, L]: the lower triangles."""
    pivots: Tensor
    """[H, L]: the log of each Cholesky factor's diagonal; NaN where float32 cannot be trusted."""
    graph: Tensor
    """[L, L]: the squared correlations, summed over heads."""


def linfoot(nats: Tensor) -> Tensor:
    """Step 7: mutual information as a correlation in [0, 1] (Linfoot 1957)."""
    return torch.expm1(-2 * nats).abs_().sqrt_()


def mip(maps: Tensor, *, exact: bool = False, model: TokenModel | None = None) -> Cut:
    """The weakest cut of attention [H, L, L] with L ≥ 2. Their `model` saves working it out."""
    length = maps.shape[-1]
    if exact:
        sides = all_cuts(length, length // 2)
        return _least(sides, mip_at(maps.double(), sides))
    model = model or token_model(maps)
    sides = candidate_cuts(model.graph, _candidates(maps))
    return _least(sides, _made_sure(_losses(model, sides), maps, sides))


def mip_at(maps: Tensor, sides: Tensor, model: TokenModel | None = None) -> Tensor:
    """[H, C] nats of attention [H, L, L] at the given cuts [C, L], which are all of one size."""
    return _made_sure(_losses(model or token_model(maps), sides), maps, sides)


def mip_at_edge(maps: Tensor, newest: int, model: TokenModel) -> Tensor:
    """[H] nats at the cut between the `newest` tokens and the rest, which must not be empty.

    The rest's Cholesky factor is a corner of the whole's, so only the newest need factorising.
    """
    # Gaussian elimination on all heads at once beats a call of LAPACK for each small block.
    block = model.correlation[:, -newest:, -newest:].contiguous().permute(1, 2, 0)
    block = block.clone(memory_format=torch.contiguous_format)
    for k in range(newest - 1):
        column = block[k + 1 :, k]
        block[k + 1 :, k + 1 :].addcmul_(column[:, None], column / block[k, k], value=-1)
    squared_pivots = block.flatten(0, 1)[:: newest + 1]
    apart = squared_pivots.log().sum(0) / 2
    losses = (apart - model.pivots[:, -newest:].sum(1)).clamp_min_(0).double()
    if block.dtype == torch.float32:
        losses.masked_fill_(squared_pivots.amin(0) < _LEAST_PIVOT**2, torch.nan)
    side = torch.arange(maps.shape[-1]) < maps.shape[-1] - newest
    return _made_sure(losses[:, None], maps, side[None])[:, 0]


def weakest_cut(covariance: Tensor) -> Cut:
    """Steps 5 and 6 on any positive definite covariances [H, L, L], with L ≥ 2."""
    scale = covariance.double().diagonal(dim1=1, dim2=2).rsqrt()
    correlation = covariance * scale[:, :, None] * scale[:, None, :]
    model = TokenModel(correlation, _log_pivots(correlation), correlation.square().sum(0))
    sides = candidate_cuts(model.graph, _candidates(correlation))
    return _least(sides, _losses(model, sides))


def _candidates(matrices: Tensor) -> int:
    """How many cuts to score exactly.

    The graph ranks cuts worst where tokens are few, and small inputs are cheap to score.
    """
    return max(2 if matrices.shape[-1] <= 32 else 1, (1 << 17) // matrices.numel())


def token_model(maps: Tensor) -> TokenModel:
    """Steps 1 to 4 on attention [H, L, L]."""
    dtype = working_dtype(maps)
    heads, length, _ = maps.shape
    causal = not maps.amax(0).triu(1).any()
    correlation = maps.new_zeros(maps.shape, dtype=dtype)
    pivots = maps.new_empty((heads, length), dtype=dtype)
    graph = maps.new_zeros((length, length), dtype=dtype)
    for part in chunks(heads, length * length, maps.device):
        mixing = _mixing(maps[part].to(dtype, copy=True, memory_format=torch.contiguous_format))
        mixing /= torch.linalg.vector_norm(mixing, dim=2, keepdim=True)
        _lower_gram(mixing, causal, out=correlation[part])
        # A causal I + F is triangular, and so is already the Cholesky factor.
        pivots[part] = _log_diagonal(mixing) if causal else _log_pivots(correlation[part])
        graph += torch.square(correlation[part], out=mixing).sum(0)
    return TokenModel(correlation, pivots, graph.tril() + graph.tril(-1).T)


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


def _losses(model: TokenModel, sides: Tensor) -> Tensor:
    """Step 5: φ [H, C] at each of `sides` [C, L]; NaN where float32 is not to be trusted."""
    parts = side_scores(model.correlation, sides, _half_logdet)
    return (parts - _total(model.pivots)[:, None]).clamp_min_(0)


def _made_sure(losses: Tensor, maps: Tensor, sides: Tensor) -> Tensor:
    """`losses`, with the heads that float32 could not be trusted on redone in float64."""
    unsure = losses.isnan().any(1)
    if unsure.any():
        losses[unsure] = _losses(token_model(maps[unsure].double()), sides)
    return losses


def _half_logdet(matrices: Tensor) -> Tensor:
    return _total(_log_pivots(matrices))


def _log_pivots(matrices: Tensor) -> Tensor:
    """Reads only the lower triangle. The transposed form is the faster one in LAPACK."""
    factor, failed = torch.linalg.cholesky_ex(matrices.mT, upper=True)
    unsure = failed != 0
    if matrices.dtype == torch.float32:
        unsure |= factor.diagonal(dim1=-2, dim2=-1).amin(-1) < _LEAST_PIVOT
    return _log_diagonal(factor).masked_fill_(unsure[..., None], torch.nan)


def _log_diagonal(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).contiguous().log()


def _total(pivots: Tensor) -> Tensor:
    return pivots.sum(-1, dtype=torch.float64)


def _least(sides: Tensor, losses: Tensor) -> Cut:
    """Step 6: one cut serves all heads."""
    best = int(losses.sum(0).argmin())
    return Cut(sides[best] == sides[best, 0], losses[:, best])
