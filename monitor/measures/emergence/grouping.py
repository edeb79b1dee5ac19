"""Searches for the grouping of a chain's states that has the most effective information.

Every matrix here has rows that sum to 1 or are empty.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from monitor.measures.emergence.effective import chain_information, entropy

# A coarser grouping has to win by more than rounding error.
_TIE = 1e-9
# The pairs that are scored exactly at each merge. Up to 32 groups, that is all of them.
_SHORTLIST = 512


def grouped(rows: Tensor, labels: Tensor, groups: int) -> Tensor:
    """The macro matrices [..., groups, groups] of rows [..., n, n] under labels [..., n]."""
    members = one_hot(labels, groups).to(rows.dtype)
    sums = members.mT @ rows @ members
    # A group's row sums to the number of its members whose rows are not empty.
    return sums / sums.sum(-1, keepdim=True).clamp_min(1)


def best_of_all(rows: Tensor) -> Tensor:
    """The labels of the best of all partitions; of equals, the one with the most groups."""
    n = len(rows)
    labels = _partitions(n).to(rows.device)
    ei = torch.cat([chain_information(grouped(rows, part, n)).ei for part in labels.split(4096)])
    return labels[(ei + _TIE * labels.amax(-1).to(ei.dtype)).argmax()]


def best_of_merges(rows: Tensor) -> Tensor:
    """Merge the best pair until two groups are left, and return the best labels on the way.

    It goes on past a fall in EI, because a large group often pays only once it is complete.
    """
    labels = torch.arange(len(rows), device=rows.device)
    best, best_ei = labels, float(chain_information(rows).ei)
    sums = rows.clone()
    while len(sums) > 2:
        sizes = sums.sum(-1).round()
        macro = sums / sizes.clamp_min(1).unsqueeze(-1)
        first, second = _shortlist(macro)
        ei, pair = _ei_after_merging(macro, sizes, first, second).max(0)
        kept, gone = int(first[pair]), int(second[pair])
        sums = _merge_rows(_merge_rows(sums, kept, gone).T, kept, gone).T
        labels = labels.where(labels != gone, kept) - (labels > gone).long()
        if ei > best_ei + _TIE:
            best, best_ei = labels, float(ei)
    return best


def _partitions(n: int) -> Tensor:
    """[partitions, n]: each state joins a group that is already there, or starts the next."""
    labels = torch.zeros(1, 1, dtype=torch.long)
    for _ in range(n - 1):
        parent, label = (torch.arange(n) <= labels.amax(-1, keepdim=True) + 1).nonzero().T
        labels = torch.column_stack([labels[parent], label])
    return labels


def _shortlist(macro: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs, lower index first, that most share their successors and their predecessors."""
    first, second = torch.triu_indices(len(macro), len(macro), 1, device=macro.device)
    if len(first) <= _SHORTLIST:
        return first, second
    root = macro.sqrt().float()
    likeness = root @ root.T + root.T @ root
    chosen = likeness[first, second].topk(_SHORTLIST, sorted=False).indices
    return first[chosen], second[chosen]


def _ei_after_merging(macro: Tensor, sizes: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """[pairs]: the EI that each merge would give, from the two rows and columns that it changes."""
    both = torch.column_stack([first, second])
    pair_rows = macro[both]  # [pairs, 2, groups]
    merged = (sizes[both].unsqueeze(1) @ pair_rows).squeeze(1)
    merged /= sizes[both].sum(-1, keepdim=True).clamp_min(1)
    reach = (macro.sum(0) - pair_rows.sum(1) + merged).clamp_min_(0)
    for values in (merged, reach):
        values.scatter_add_(1, both[:, :1], values.gather(1, both[:, 1:]))
        values.scatter_(1, both[:, 1:], 0)

    # Every other row no longer has to choose between the two.
    columns = macro.T.contiguous()[both].scatter_(2, both.unsqueeze(1).expand(-1, 2, -1), 0)
    joined = columns.sum(1)
    spared = joined.sum(-1) * (entropy(columns.flatten(1)) - entropy(joined))

    row_noise = entropy(macro)
    noise = row_noise.sum() - row_noise[both].sum(-1) - spared + entropy(merged)
    filled = (sizes > 0).sum() - (sizes[both] > 0).all(-1).long()
    return entropy(reach) - noise / filled.clamp_min(1)


def _merge_rows(sums: Tensor, kept: int, gone: int) -> Tensor:
    sums[kept] += sums[gone]
    return torch.cat([sums[:gone], sums[gone + 1 :]])
