"""Attention maps as users hand them over: their shapes, their padding, and their values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monitor.errors import MapError
from monitor.measures.tensors import as_tensor

# Rounding and dropout push a row's sum past 1, but not this far.
MAX_ROW_SUM = 2.0

_SHAPES = "[L, L], [H, L, L] or [B, H, L, L], or a sequence of those, one a layer"


def as_layers(maps: Any) -> tuple[list[Tensor], bool]:
    """One [B, H, R, K] tensor a layer, and whether the maps came with a batch axis."""
    layered = isinstance(maps, Sequence) and any(
        item is None or getattr(item, "ndim", 0) >= 2 for item in maps
    )
    items = list(maps) if layered else [maps]
    if any(item is None for item in items) or (isinstance(maps, Sequence) and not maps):
        raise MapError(
            "the maps are empty or None; transformers returns them only with "
            'attn_implementation="eager" and output_attentions=True'
        )
    layers = [as_tensor(item) for item in items]
    for layer in layers:
        if not 2 <= layer.ndim <= 4:
            raise MapError(f"maps of shape {list(layer.shape)}: expected {_SHAPES}")
        if not layer.numel():
            raise MapError(f"the maps are empty: their shape is {list(layer.shape)}")
    if len({(layer.shape[:-3], layer.shape[-2:]) for layer in layers}) > 1:
        shapes = sorted({tuple(layer.shape) for layer in layers})
        raise MapError(f"layers may differ only in their heads, but their shapes are {shapes}")
    return [layer[(None,) * (4 - layer.ndim)] for layer in layers], layers[0].ndim == 4


def as_mask(mask: Any, batch: int, tokens: int) -> Tensor:
    """[batch, tokens] on the CPU, true at real tokens, from a mask of shape [L] or [B, L]."""
    if mask is None:
        return torch.ones(batch, tokens, dtype=torch.bool)
    values = as_tensor(mask).cpu()
    if values.shape not in ((tokens,), (1, tokens), (batch, tokens)):
        raise MapError(
            f"a mask of shape {list(values.shape)} does not fit these maps: "
            f"expected [{tokens}] or [{batch}, {tokens}]"
        )
    if not ((values == 0) | (values == 1)).all():
        raise MapError("a mask holds 1 at real tokens and 0 at padding, and nothing else")
    return values.bool().expand(batch, tokens)


def check_weights(rows: Tensor) -> None:
    """Refuse values that are not attention weights, and say what they look like instead."""
    least, most = torch.stack([rows.amin(), rows.sum(-1).amax().to(rows.dtype)]).tolist()
    if least >= 0 and most <= MAX_ROW_SUM:  # NaN fails both.
        return
    if rows.isnan().any():
        raise MapError("the attention holds NaN: the model has diverged, or padding was left in")
    if least < 0:
        raise MapError(
            f"the attention holds negative weights, down to {least:.3g}: "
            "if these are logits, apply softmax first"
        )
    raise MapError(
        f"a row of the attention sums to {most:.3g}, where weights sum to 1 at most: "
        "if these are logits, apply softmax first"
    )
