"""The fast route for a decode step: its layers are read together when it ends.

Between layers the model's weights push all else out of the processor's caches, and Python runs
several times slower. So a layer that the step before has shown to be plain self-attention on the
cache only has its kernel's arguments kept. That keeps little alive, since the cache holds the keys.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.producer.sources.pytorch.attention import Fused, Span, fingerprints, is_imprecise
from monitor.producer.sources.pytorch.calls import KernelCall, Reader
from monitor.producer.sources.pytorch.layout import Site


class PlannedLayer(NamedTuple):
    """How one attention module called its kernel in the last step."""

    site: Site
    reach: Hashable
    read: Reader
    caller: CodeType


DecodePlan = dict[int, PlannedLayer]
"""By the id of the module."""


def likeness(planned: tuple[PlannedLayer, KernelCall]) -> tuple[Any, ...]:
    """Layers that are equal in this can be computed as one."""
    layer, (query, key, *rest), options = planned[0], planned[1].args, planned[1].kwargs
    mask = _mask(planned[1])
    kernel = layer.read, options.get("scale"), rest[2:], mask is None or mask.shape
    return layer.reach, layer.site.stack, query.shape, key.shape, key.device, key.dtype, kernel


def one_query(call: KernelCall) -> Fused:
    """A step's attention, in which more queries than one can only be packed heads."""
    attention = call.attention()
    assert isinstance(attention, Fused)
    return attention if attention.queries == 1 else attention.unpacked()


class Layers:
    """Consecutive layers of one decode step that are alike, as one layer with all their heads."""

    def __init__(self, calls: Sequence[KernelCall], first: Fused) -> None:
        self._calls, self._first, self._packed = calls, first, calls[0].args[0].shape[2]
        lse = None if first.lse is None else torch.cat([call.result[1] for call in calls], 1)
        self._lse = None if lse is None else lse.flatten(2)[..., : self._packed]

    @cached_property
    def _each(self) -> list[Fused]:
        return list(map(one_query, self._calls))

    def max_logit(self, sample: int, span: Span, *, whole_batch: bool) -> Tensor:
        if self._lse is None:
            return torch.cat([one.max_logit(sample, span, whole_batch=False) for one in self._each])
        return self._lse[sample].flatten()

    def weights(self, sample: int, span: Span) -> Tensor:
        """As `Attention.weights`. Shapes: N layers, G key heads, and Q queries on each of those."""
        calls, first, packed = self._calls, self._first, self._packed
        if self._lse is None or is_imprecise(lse := self._lse[sample]):
            return torch.cat([one.weights(sample, span) for one in self._each])
        keys = [call.args[1] for call in calls]
        keys = [key.narrow(0, sample, 1) for key in keys] if first.batch > 1 else keys
        query = torch.cat([call.args[0] for call in calls], 1)[sample].float()
        query = query.view(len(calls) * keys[0].shape[1], -1, query.shape[2])  # [N·G, Q, D]
        parts = [_columns(keys, index)[0].float() for index in (span.first, span.keys)]
        logits = torch.cat([torch.bmm(query, part.mT) for part in parts], 2).mul_(first.scale)
        if first.bias:
            masks = torch.stack([mask[sample % len(mask)] for mask in map(_mask, calls)])
            bias = torch.cat([masks[..., span.first], masks[..., span.keys]], 3)
            logits.view(len(calls), -1, packed, logits.shape[2]).add_(bias)
        return logits.view(-1, 1, logits.shape[2]).sub_(lse.reshape(-1, 1, 1)).exp_()

    def fingerprints(self, sample: int, span: Span) -> Tensor:
        return fingerprints(self._calls[-1].args[1], sample, span)


def _columns(keys: list[Tensor], index: slice | Tensor) -> Tensor:
    if isinstance(index, Tensor):
        return torch.cat([key.index_select(2, index) for key in keys], 1)
    start, size = index.start, index.stop - index.start
    return torch.cat([key.narrow(2, start, size) for key in keys], 1)


def _mask(call: KernelCall) -> Any:
    """The CPU's kernel takes it by name, and CUDA's as their fourth argument."""
    fourth = call.args[3] if len(call.args) > 3 else None
    return fourth if isinstance(fourth, Tensor) else call.kwargs.get("attn_mask")
