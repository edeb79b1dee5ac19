"""`phi`: integrated information of attention maps, by either estimator."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError, MapError
from monitor.limits import check_window
from monitor.measures.attention import nct
from monitor.measures.attention.maps import as_layers, as_mask, check_weights
from monitor.measures.attention.mip import TokenModel, linfoot, mip, mip_at
from monitor.measures.tensors import as_tensor

Method = Literal["mip", "nct"]


class Phi(NamedTuple):
    """Tensors are float64, on the maps' device. With a batch, each field gains a first axis."""

    value: Tensor
    """Φ, in [0, 1]."""
    nats: Tensor
    """The information lost across the cut, averaged over heads."""
    per_head: Tensor
    """Φ of each head, the layers' heads in order."""
    per_layer: Tensor
    head_nats: Tensor
    cut: Any
    """The indices of the tokens on one side. None where `nct` chose a cut for each head."""


def phi(
    maps: Any,
    method: Method = "mip",
    mask: Any = None,
    *,
    cut: Any = None,
    search: Literal["fast", "exact"] = "fast",
    partitions: int = 10,
    seed: int = 0,
    permutations: Any = None,
    robust: bool = False,
) -> Phi:
    """Φ of attention weights: how much is lost by cutting the tokens in two where it hurts least.

    Args:
        maps: [L, L], [H, L, L] or [B, H, L, L], or a sequence of those, one a layer.
        method: `mip`, or `nct` for the estimator as it was published.
        mask: [L] or [B, L], 1 at real tokens. Padding is removed before anything else.
        cut: The indices of one side, of any size, to measure there instead of searching.
        search: `exact` tries every cut, up to 20 tokens. `nct` then gives nats, with no tanh.
        partitions: For `nct`, the number of random cuts, drawn from `seed`.
        permutations: For `nct`, the cuts to try instead, each split at ⌊L/2⌋.
        robust: For `nct`, use singular values where a matrix is ill-conditioned.
    """
    _check_choices(method, search, cut, permutations, robust)
    layers, batched = as_layers(maps)
    batch, _, queries, keys = layers[0].shape
    if queries != keys:
        raise MapError(
            f"the maps are not square: {queries} queries on {keys} keys. Φ needs self-attention; "
            "for the rows of a decode step, use monitor.Publisher"
        )
    real = as_mask(mask, batch, keys)
    heads = [layer.shape[1] for layer in layers]
    check_window(sum(heads), int(real.sum(1).max()))
    fixed = None if cut is None else _as_side(cut, keys)
    draws = nct.Draws(partitions, seed, permutations, robust)

    results = []
    for index, kept in enumerate(real):
        window = _without_padding([layer[index] for layer in layers], kept)
        check_weights(window)
        side = None if fixed is None else _check_sides(fixed[kept])
        result = window_phi(window, heads, method, side=side, exact=search == "exact", draws=draws)
        if result.cut is not None:
            result = result._replace(cut=kept.nonzero()[result.cut, 0].tolist())
        results.append(result)
    if not batched:
        return results[0]
    *tensors, sides = zip(*results, strict=True)
    return Phi._make([*map(torch.stack, tensors), list(sides)])


def window_phi(
    window: Tensor,
    heads: Sequence[int],
    method: Method,
    *,
    side: Tensor | None = None,
    exact: bool = False,
    draws: nct.Draws = nct.AS_PUBLISHED,
    model: TokenModel | None = None,
) -> Phi:
    """Φ of one checked window [H, L, L]. Here `cut` is a boolean vector, not indices.

    Give the window's token `model` to share it between several cuts.
    """
    length = window.shape[-1]
    # The host may be inside autocast, which would turn the products to half precision.
    with torch.autocast(window.device.type, enabled=False):
        if length < 2:
            nats = window.new_zeros(len(window), dtype=torch.float64)
            side = torch.zeros(length, dtype=torch.bool) if method == "mip" else None
        elif method == "nct":
            nats = nct.nct(window, draws, side=side, exact=exact)
        elif side is None:
            side, nats = mip(window, exact=exact, model=model)
        else:
            nats = mip_at(window, side[None], model)[:, 0]
    mean = nats.mean()
    if method == "mip":
        per_layer = linfoot(_layer_means(nats, heads))
        return Phi(linfoot(mean), mean, linfoot(nats), per_layer, nats, side)
    per_head = nats if exact else nct.squash(nats, length)
    return Phi(per_head.mean(), mean, per_head, _layer_means(per_head, heads), nats, side)


def _layer_means(values: Tensor, heads: Sequence[int]) -> Tensor:
    return torch.segment_reduce(values, "mean", lengths=torch.tensor(heads, device=values.device))


def _check_choices(method: str, search: str, cut: Any, permutations: Any, robust: bool) -> None:
    if method not in ("mip", "nct"):
        raise InputError(f"method must be 'mip' or 'nct', not {method!r}")
    if search not in ("fast", "exact"):
        raise InputError(f"search must be 'fast' or 'exact', not {search!r}")
    if method == "mip" and (robust or permutations is not None):
        raise InputError("`robust` and `permutations` belong to method='nct'")
    if (cut is not None) + (permutations is not None) + (search == "exact") > 1:
        raise InputError("`cut`, `permutations` and search='exact' each choose the cuts: give one")


def _without_padding(layers: list[Tensor], kept: Tensor) -> Tensor:
    if not kept.any():
        raise MapError("the mask leaves a sequence with no tokens")
    device = layers[0].device
    if not kept.all():
        index = kept.nonzero()[:, 0].to(device)
        layers = [layer.to(device)[:, index[:, None], index] for layer in layers]
    window = layers[0] if len(layers) == 1 else torch.cat([layer.to(device) for layer in layers])
    return window if window.is_floating_point() and window.element_size() > 1 else window.float()


def _as_side(cut: Any, length: int) -> Tensor:
    indices = as_tensor(sorted(cut) if isinstance(cut, set | frozenset) else cut).cpu()
    if indices.dtype == torch.bool and indices.shape == (length,):
        return indices
    whole = not indices.is_floating_point() and indices.dtype != torch.bool
    if indices.ndim != 1 or not whole or ((indices < 0) | (indices >= length)).any():
        raise InputError(f"`cut` must list some token indices, from 0 to {length - 1}")
    return torch.zeros(length, dtype=torch.bool).index_fill_(0, indices.long(), True)


def _check_sides(side: Tensor) -> Tensor:
    if side.all() or not side.any():
        raise InputError("`cut` must leave at least one real token on each side")
    return side
