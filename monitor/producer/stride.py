"""Follows a window along a cache, and copies from each decode step only what is new in it.

That is a query, a key and a row sum for each head, taken for all layers at once.
"""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from monitor.producer.attention import Fused, Span
from monitor.producer.calls import Heard
from monitor.producer.context import Context, cached_keys, capacities
from monitor.producer.courier import Parcel
from monitor.producer.outline import one_query
from monitor.producer.spans import readable
from monitor.producer.stack import Layer, Stack, Taken
from monitor.producer.stretch import Step, Stretch


class Stride:
    """Where the window lay at one step, from which its place at the later ones follows.

    Each step writes the column after the last. A dynamic cache grows by it, and a static one has
    it spare. A sliding one that is full drops its oldest column, so that all the others move left.
    """

    def __init__(self, stack: Stack, layers: list[Heard], taken: Taken) -> None:
        self._picks = [layer.index for layer in stack.layers]
        layers = [layers[pick] for pick in self._picks]
        self._window, self._batch = stack.window, stack.batch
        self._rows = slice(stack.rows.start, stack.rows.stop)
        self._form, self._readable = _form(layers), readable(layers[0].args[0].device)
        self._masked = [index for index, one in enumerate(layers) if _mask(one) is not None]
        self._sizes = [one.args[1].shape[2] for one in layers]
        self._capacities = capacities(stack.context.cache_identity(None))
        self._stops = [int(layer.spans[0].offset) + 1 for layer in stack.layers]
        by_row = list(zip(*(layer.spans for layer in stack.layers), strict=True))
        self._firsts = [[_first(span) for span in spans] for spans in by_row]
        self._seen = [[int(span.seen) for span in spans] for spans in by_row]
        self._lengths = self._lengths_in(stack.context)
        self._steps = 0
        like, scale = replace(taken, samples={}), layers[0].kwargs.get("scale")
        self.stretch = Stretch(like, scale, self._masked)
        self._remember([one.args[1] for one in layers], stack.context)

    @classmethod
    def after(cls, stack: Stack, layers: list[Heard], taken: Taken) -> "Stride | None":
        """None with beams, with layers that differ, or with a window that has a hole."""
        if taken.shown.step > 1 or stack.context.length(stack.rows.start) is None:
            return None
        kinds, masks = set(), set()
        for layer in stack.layers:
            one, mask = one_query(layers[layer.index]), _mask(layers[layer.index])
            if not isinstance(one, Fused) or one.lse is None:
                return None
            if one.bias and not (readable(one.device) and _is_whole(layer, one, stack.context)):
                return None
            kinds.add((one.heads, one.key.shape[1::2], one.key.dtype, one.device, one.scale))
            masks.update([] if mask is None else [mask.shape[:3]])
        return cls(stack, layers, taken) if len(kinds) == 1 and len(masks) <= 1 else None

    def is_intact(self, context: Context) -> bool:
        """Whether the cache is as the last step left it: not reordered, cropped or edited."""
        keys = cached_keys(context.cache_identity(None))
        same = all(before() is now for before, now in zip(self._keys, keys, strict=False))
        return self._kept and same and _versions(keys) == self._versions

    def advance(self, layers: list[Heard], context: Context, parcel: Parcel) -> bool:
        """Add a step to the stretch, if it is the last one with a token more."""
        layers, steps = [layers[pick] for pick in self._picks], self._steps + 1
        if _form(layers) != self._form:
            return False
        keys, lengths = [one.args[1] for one in layers], self._lengths_in(context)
        sizes = [key.shape[2] for key in keys]
        stops = list(map(min, [stop + steps for stop in self._stops], sizes))
        width = min(self._window, *stops)
        if (
            sizes != [size + (size not in self._capacities) for size in self._sizes]
            or width != min(self._window, max(stops))
            or (self._masked and [length - steps for length in lengths] != self._lengths)
        ):
            return False
        self._steps, self._sizes = steps, sizes
        queries, sums = [one.args[0] for one in layers], [one.result[1] for one in layers]
        if self._masked:  # These layers may have their heads packed.
            queries = [query.reshape(self._batch, -1, 1, query.shape[3]) for query in queries]
            sums = [lse.reshape(self._batch, -1, 1) for lse in sums]
        ids, earlier = context.ids((self._batch, 1)), self.stretch.steps
        step = Step(
            query=parcel.add(self._join(queries)),
            lse=parcel.add(self._join(sums)),
            keys=list(map(parcel.add, self._new_keys(keys, stops, width))),
            bias=self._bias(layers, stops, width) if self._masked else [],
            width=width,
            seen=[list(map(min, [count + steps for count in row], stops)) for row in self._seen],
            lengths=list(map(parcel.add, lengths)),
            ids=None if ids is None else self._ids(ids, parcel),
        )
        if earlier and self._readable and not step.follows(earlier[-1]):
            return False
        earlier.append(step)
        self._remember(keys, context)
        return True

    def _new_keys(self, keys: list[Tensor], stops: list[int], width: int) -> list[Tensor]:
        if self.stretch.steps:
            pairs = [key.narrow(2, stop - 2, 2) for key, stop in zip(keys, stops, strict=True)]
            return [self._join(pairs)]
        first, window = self._columns(keys, 2, range(len(keys)), stops, width)
        return [first, self.stretch.window.cat(window, 1)]

    def _bias(self, layers: list[Heard], stops: list[int], width: int) -> list[Tensor]:
        masks = [layers[index].kwargs["attn_mask"] for index in self._masked]
        if len(masks[0]) < self._batch:
            masks = [mask.expand(self._batch, -1, -1, -1) for mask in masks]
        first, window = self._columns(masks, 3, self._masked, stops, width)
        return [first, torch.cat(window, 1)]

    def _ids(self, ids: Tensor, parcel: Parcel) -> Tensor | list[list[int]]:
        rows = self._rows
        return (
            ids.tolist()[rows] if self._readable and ids.is_cpu else parcel.add(ids[rows].clone())
        )

    def _remember(self, heard: list[Tensor], context: Context) -> None:
        keys = cached_keys(context.cache_identity(None))
        self._keys, self._versions = list(map(weakref.ref, keys)), _versions(keys)
        # A hook may have evicted or rewritten keys since their kernel ran.
        kept = {one.data_ptr() for one in keys}
        self._kept = all(
            size in self._capacities or key.data_ptr() in kept
            for key, size in zip(heard, self._sizes, strict=True)
        )

    def _lengths_in(self, context: Context) -> list[Any]:
        return [context.length(row) for row in range(self._rows.start, self._rows.stop)]

    def _join(self, layers: list[Tensor]) -> Tensor:
        """The watched sequences' heads in all layers, which keep no other sequence alive."""
        joined = torch.cat(layers, 1)
        return joined if len(self._seen) == self._batch else joined[self._rows].clone()

    def _columns(
        self, tensors: list[Tensor], dim: int, layers: Sequence[int], stops: list[int], width: int
    ) -> tuple[Tensor, list[Tensor]]:
        """Each sequence's first column in all layers, and each layer's window."""
        if len(self._seen) < self._batch:
            tensors = [tensor[self._rows] for tensor in tensors]
        window, firsts = [], [[] for _ in self._firsts]  # type: ignore[var-annotated]
        for tensor, layer in zip(tensors, layers, strict=True):
            window.append(tensor.narrow(dim, stops[layer] - width, width))
            dropped = self._stops[layer] + self._steps - stops[layer]
            for columns, first in zip(firsts, self._firsts, strict=True):
                columns.append(tensor.narrow(dim, max(0, first[layer] - dropped), 1))
        own = [torch.cat(columns, 1)[row] for row, columns in enumerate(firsts)]
        return torch.stack(own), window


def _mask(heard: Heard) -> Tensor | None:
    """As the CPU's kernel takes it, which is the only one whose masks are followed."""
    return heard.kwargs.get("attn_mask")


def _form(layers: list[Heard]) -> list[Any]:
    """The kernel and its options. Whether there is a mask also decides if heads are packed."""
    return [
        (one.read, one.args[3:], one.kwargs.get("scale"), "attn_mask" in one.kwargs)
        for one in layers
    ]


def _first(span: Span) -> int:
    assert isinstance(span.first, slice)
    return int(span.first.start)


def _is_whole(layer: Layer, attention: Fused, context: Context) -> bool:
    """Whether each window is one run of columns, which ends at the one that was written last."""
    stop = min(int(context.cache.get_seq_length()), attention.keys)
    return all(
        span.offset + 1 == stop
        and (isinstance(span.keys, slice) or stop - _first(span) == span.seen)
        for span in layer.spans
    )


def _versions(keys: list[Tensor]) -> list[int]:
    """How often each was changed in place, which inference mode does not count."""
    return [0 if one.is_inference() else one._version for one in keys]
