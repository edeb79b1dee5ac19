"""Captures the decode steps of transformers' models, at a fraction of the cost of other calls.

The first step on a cache is captured as any call is, and gives an outline. Later ones are read when
they end, and where a stride can follow their window, they linger and are worked out together.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch._C import _len_torch_dispatch_stack

from monitor.producer.calls import Call, Heard
from monitor.producer.capture import Capture
from monitor.producer.context import Context
from monitor.producer.courier import Parcel
from monitor.producer.outline import Outline
from monitor.producer.shortcut import Shortcut
from monitor.producer.stack import Stack
from monitor.producer.streams import Entry
from monitor.producer.stride import Stride


@dataclass
class Decoding:
    """The steps on one cache."""

    entry: Entry
    outline: Outline
    shortcut: Shortcut
    stride: Stride | None = None
    missed: int = 0
    """The entry's count when the stride began."""
    releases: int = 0
    """The linger's count when the stride's stretch began."""


class Decodings:
    """One for each live cache."""

    def __init__(self, attempt: Callable[..., None]) -> None:
        self._attempt = attempt
        self._by_cache: weakref.WeakKeyDictionary[Any, Decoding] = weakref.WeakKeyDictionary()

    def learn(self, entry: Entry, stack: Stack, outline: Outline | None) -> None:
        if outline and entry.repeats:
            shortcut = Shortcut(stack.device, self._attempt)
            self._by_cache[stack.context.cache_identity(None)] = Decoding(entry, outline, shortcut)

    def continued(self, entry: Entry, call: Call) -> tuple[Decoding, Context] | None:
        """The decoding of which `call` is the next step."""
        if not self._by_cache:
            return None
        context = Context([call], causal=True)
        cache = context.cache_identity(None)
        if cache is None or (decoding := self._by_cache.get(cache)) is None:
            return None
        repeats = decoding.entry is entry and entry.repeats
        # A dispatch mode, such as a counter of operations, calls the kernels itself.
        if not (repeats and context.is_step(decoding.outline.batch)) or _len_torch_dispatch_stack():
            del self._by_cache[cache]
            return None
        stride = decoding.stride
        if stride and not (decoding.missed == entry.missed and stride.is_intact(context)):
            decoding.stride = None
        return decoding, context


@dataclass
class StepCapture(Capture):
    """A call that is expected to follow its outline."""

    decoding: Decoding
    context: Context
    _heard: list[Heard] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.hear = self._heard.append  # Not a method, which would cost a frame for each layer.
        self.shortcut = self.decoding.shortcut if self.decoding.shortcut.is_open else None

    def _report(self, output: Any) -> bool:
        decoding = self.decoding
        self.watcher.budget.spend(decoding.shortcut.seconds)
        decoding.shortcut.seconds = 0.0
        layers = decoding.outline.layers(self._heard)
        self._heard.clear()
        if layers is None:
            self.moment.entry.repeats = False
            return False
        if not self._hold(layers):
            stack = decoding.outline.stack(layers, self.context, self.watcher.settings)
            for taken in self._send([stack], output):
                decoding.stride = Stride.after(stack, layers, taken)
                decoding.missed = self.moment.missed
        return True

    def _hold(self, layers: list[Heard]) -> bool:
        decoding, reporter, parcel = self.decoding, self.watcher.reporter, Parcel()
        if not (stride := decoding.stride):
            return False
        with reporter.linger.lock:
            if decoding.releases != reporter.linger.releases:
                decoding.releases, stride.stretch = reporter.linger.releases, stride.stretch.next()
            if not stride.advance(layers, self.context, parcel):
                return False
            self.watcher.budget.count(self.moment.due)
            stacks = partial(stride.stretch.taken, len(stride.stretch.steps) - 1)
            reporter.step(parcel, stacks, self.moment, self.label)
        return True
