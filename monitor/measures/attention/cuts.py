"""Cuts of L tokens in two. A cut is a boolean vector, true on one side."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from monitor.errors import LimitError
from monitor.measures.tensors import chunks

MAX_EXACT_TOKENS = 20


def all_cuts(length: int, size: int) -> Tensor:
    """[C, L]: every cut that has `size` tokens on one side, each once."""
    if length > MAX_EXACT_TOKENS:
        raise LimitError(
            f"the exact search takes {MAX_EXACT_TOKENS} tokens at most, not {length}; "
            "crop the maps, or use the default search"
        )
    members = torch.tensor(list(itertools.combinations(range(length), size)))
    sides = torch.zeros(len(members), length, dtype=torch.bool).scatter_(1, members, True)
    return sides[sides[:, 0]] if 2 * size == length else sides


def side_scores(matrices: Tensor, sides: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
    """[H, C]: score(M_AA) + score(M_BB), for matrices [H, L, L] and cuts [C, L] of one size.

    `score` takes a batch of square blocks to a batch of numbers. The blocks keep the tokens' order.
    """
    heads, length, _ = matrices.shape
    size = int(sides[0].sum())
    order = sides.argsort(dim=1, descending=True, stable=True).to(matrices.device)
    flat = matrices.reshape(heads, -1)
    total = matrices.new_zeros((heads, len(sides)), dtype=torch.float64)
    for members in order[:, :size], order[:, size:]:
        count = members.shape[1]
        for cuts in chunks(len(sides), count * count, matrices.device):
            entries = (members[cuts, :, None] * length + members[cuts, None, :]).flatten()
            for part in chunks(heads, len(entries), matrices.device):
                blocks = flat[part].index_select(1, entries)
                total[part, cuts] += score(blocks.view(len(blocks), -1, count, count))
    return total
