"""Plug-in mutual information of series of symbols, in bits."""

import torch
from torch import Tensor

from monitor.measures.emergence.effective import entropy

_CHUNK = 1 << 22


def joint_counts(first: Tensor, second: Tensor, symbols: int) -> Tensor:
    """[..., p, q, symbols, symbols] for every pair of the series [..., p, T] and [..., q, T]."""
    alphabet = torch.arange(symbols, device=first.device).unsqueeze(-1)
    *batch, rows, _ = first.shape
    columns = second.shape[-2]
    counts = first.new_zeros((*batch, rows * symbols, columns * symbols), dtype=torch.float64)
    step = max(1, _CHUNK // max(1, counts.shape[:-1].numel()))
    for chunks in zip(first.split(step, -1), second.split(step, -1), strict=True):
        left, right = ((c.unsqueeze(-2) == alphabet).flatten(-3, -2).float() for c in chunks)
        counts += left @ right.mT
    return counts.reshape(*batch, rows, symbols, columns, symbols).transpose(-3, -2)


def table_information(counts: Tensor) -> Tensor:
    """Bits between the row and the column of contingency tables [..., rows, columns]."""
    apart = entropy(counts.sum(-1)) + entropy(counts.sum(-2))
    return (apart - entropy(counts.flatten(-2))).clamp_min_(0)
