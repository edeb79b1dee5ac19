"""Local attention, from the layouts that models keep it in to a token-by-token map."""

import torch
from torch import Tensor, nn


def unband(module: nn.Module, weights: Tensor) -> Tensor | None:
    """[batch, heads, tokens, tokens], or None if `module` is not known to be banded."""
    reach = getattr(module, "one_sided_attn_window_size", None)
    if reach is not None and weights.ndim == 4:
        return _from_blocks(weights[..., None, -(2 * reach + 1) :], before=reach)
    block = getattr(module, "block_len", None)
    if block is not None and weights.ndim == 5:
        return _from_blocks(weights[..., : 3 * block], before=block)
    return None


def _from_blocks(weights: Tensor, before: int) -> Tensor:
    """`weights` is [batch, blocks, heads, queries, keys], with keys from `before` tokens back."""
    batch, blocks, heads, size, keys = weights.shape
    tokens = blocks * size
    full = torch.zeros(batch, heads, tokens, tokens + keys)
    for block in range(blocks):
        start = block * size
        full[:, :, start : start + size, start : start + keys] = weights[:, block]
    return full[..., before : before + tokens]
