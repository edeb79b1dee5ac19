"""Lets one decode step stand for the next, so that those need no work between their layers.

Between layers the model's weights push all else out of the processor's caches, and Python runs
several times slower. So a step that is known to repeat the last only keeps its kernels' arguments,
and they are read in one go when it ends. That keeps little alive, since the cache holds the keys.
"""

from collections.abc import Hashable
from typing import NamedTuple

from torch import Tensor

from monitor.config import Settings
from monitor.producer.attention import Attention, Fused
from monitor.producer.calls import Call, Heard
from monitor.producer.context import Context, cached_keys, generation
from monitor.producer.stack import Known, Stack

_CALLER = "sdpa_attention_forward"
"""A call from here is transformers' and is not compiled, so nothing will reuse its buffers."""


class Place(NamedTuple):
    """One layer of the stack."""

    call: int
    """Counts the step's calls of sdpa, those for cross-attention too."""
    name: str
    reach: Hashable


class Outline(NamedTuple):
    """Which call of sdpa is which layer, in each decode step on one cache."""

    known: Known
    batch: int
    calls: int
    places: list[Place]

    def layers(self, heard: list[Heard]) -> list[Heard] | None:
        """A step's call for each layer, or None if it took another way through the model."""
        own = [one for one in heard if one.caller == _CALLER]
        return [own[place.call] for place in self.places] if len(own) == self.calls else None

    def stack(self, layers: list[Heard], context: Context, settings: Settings) -> Stack:
        attentions = [one_query(heard) for heard in layers]
        stack = Stack(attentions[0], self.known, True, context, generation(), settings)
        for place, attention in zip(self.places, attentions, strict=True):
            stack.add(place.name, attention, place.reach)
        return stack


class Sketch:
    """Notes taken during any call, which make an outline if it proves to be a plain decode step."""

    def __init__(self) -> None:
        self._storages: list[int | None] = []
        self._places: list[Place] = []
        self._regular = True

    def note(self, heard: Heard, attention: Attention) -> None:
        if heard.caller == _CALLER:
            cached = isinstance(attention, Fused) and attention.keys > attention.queries
            self._storages.append(_storage(heard.args[1]) if cached else None)

    def place(self, heard: Heard, name: str, reach: Hashable) -> None:
        """The call that was noted last is a layer."""
        self._regular &= heard.caller == _CALLER
        self._places.append(Place(len(self._storages) - 1, name, reach))

    def outline(self, stack: Stack, call: Call) -> Outline | None:
        if not (self._regular and stack.cached and stack.queries == 1):
            return None
        # The next step will be known by its outermost call alone.
        inner, outer, shape = stack.context, Context([call], causal=True), (stack.batch, 1)
        if outer.cache is not inner.cache or not outer.is_step(stack.batch):
            return None
        if outer.ids(shape) is None and inner.ids(shape) is not None:
            return None
        caches = outer.cache_identity(None), getattr(outer.cache, "cross_attention_cache", None)
        kept = {_storage(keys) for cache in caches for keys in cached_keys(cache)}
        if not kept.issuperset(self._storages):
            return None
        return Outline(stack.known, stack.batch, len(self._storages), self._places)


def one_query(heard: Heard) -> Attention:
    """A step's attention, in which more queries than one can only be packed heads."""
    attention = heard.attention()
    assert attention
    return attention if attention.queries == 1 else attention.unpacked()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
