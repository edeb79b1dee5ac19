"""Follows where each tensor came from, to tell self-attention from any other softmax.

Scores are a product of two tensors, neither of them a weight. They are of self-attention if both
were projected from some one tensor, by paths that pass through no earlier attention. Their softmax
counts only if it is then applied to something.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from operator import or_

from torch import Tensor, nn

_PROJECTIONS = {"linear", "conv1d", "conv2d", "conv3d"}
_PRODUCTS = {"matmul", "__matmul__", "bmm", "baddbmm", "einsum", "mm", "addmm"}
_READS_ONLY_THE_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


class Scores(IntEnum):
    NONE = 0
    CROSS = 1
    SELF = 2


@dataclass(frozen=True)
class Origin:
    ancestors: int = 0
    """A bit for each tensor that this one was computed from, and one for itself."""
    projected: int = 0
    """Those of them that reached it through a weight."""
    is_weight: bool = False
    scores: Scores = Scores.NONE
    maps: frozenset[int] = frozenset()
    """The numbers of the softmaxes whose weights this is."""


class Lineage:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Tensor, Origin]] = {}
        self._count = 0
        self.applied: set[int] = set()
        """The numbers of the softmaxes whose weights were put to use."""

    def of(self, tensor: Tensor) -> Origin:
        if id(tensor) not in self._known:
            self.mark(tensor, Origin(is_weight=isinstance(tensor, nn.Parameter)))
        return self._known[id(tensor)][1]

    def mark(self, tensor: Tensor, origin: Origin) -> None:
        holds_states = tensor.is_floating_point() and tensor.ndim > 1 and tensor.shape[-1] > 1
        if holds_states:
            self._count += 1
            origin = replace(origin, ancestors=origin.ancestors | 1 << self._count)
        self._known[id(tensor)] = tensor, origin

    def related(self, queries: Tensor, keys: Tensor) -> bool:
        return bool(self.of(queries).projected & self.of(keys).projected)

    def derive(self, operation: str, operands: list[Tensor]) -> Origin:
        """The origin of an operation's result."""
        if operation in _READS_ONLY_THE_FIRST:
            operands = operands[:1]
        origins = [self.of(each) for each in operands]
        maps = frozenset[int]().union(*(origin.maps for origin in origins))
        is_product = operation in _PRODUCTS and len(origins) > 1
        if operation == "embedding":
            return Origin()
        if maps and (is_product or operation in _PROJECTIONS):
            self.applied |= maps
            return Origin()
        if operation in _PROJECTIONS:
            return Origin(origins[0].ancestors, origins[0].ancestors)
        if is_product and any(origin.is_weight for origin in origins[-2:]):
            states = _union(origin.ancestors for origin in origins if not origin.is_weight)
            return Origin(states, states)
        ancestors = _union(origin.ancestors for origin in origins)
        projected = _union(origin.projected for origin in origins)
        if is_product:
            scores = Scores.SELF if self.related(*operands[-2:]) else Scores.CROSS
            return Origin(ancestors, projected, scores=scores)
        return Origin(
            ancestors,
            projected,
            is_weight=bool(origins) and all(origin.is_weight for origin in origins),
            scores=max((origin.scores for origin in origins), default=Scores.NONE),
            maps=maps,
        )


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
