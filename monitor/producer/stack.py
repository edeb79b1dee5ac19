"""Gathers the windows of one stack of layers during one cycle."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monitor.config import DECODER_WINDOW, ENCODER_WINDOW, Settings
from monitor.limits import check_frame
from monitor.producer.attention import Attention, Span
from monitor.producer.context import Context, Generation
from monitor.producer.courier import Parcel
from monitor.producer.spans import locate
from monitor.records import Block

Count = int | Tensor


@dataclass(eq=False)
class Known:
    """What earlier cycles have shown of a stack. It also stands for the stack's identity."""

    causal: bool | None = None
    depth: int | None = None


class Sample(NamedTuple):
    """One sequence's window, before its padding is cut off."""

    sink: Tensor | NDArray[np.float16]
    """[heads, R] in float16: the weights on the first key."""
    weights: Tensor | NDArray[np.float16]
    """[heads, R, K]: those on the window's."""
    seen: Sequence[Count]
    """The real keys in each layer."""
    fresh: Count
    length: Count | None
    ids: Tensor | list[int] | None
    fingerprints: Tensor | None

    def follows(self, newest: Tensor | None, rows: int) -> bool:
        """Whether the key before the new rows is `newest`, as far as that can be told."""
        own = self.fingerprints
        return own is None or newest is None or len(own) <= rows or own[-rows - 1].equal(newest)

    def block(self, heads: Sequence[int], window: int, causal: bool) -> Block | None:
        """None if every new row is padding."""
        weights, seen = np.asarray(self.weights), list(map(int, self.seen))
        end = max(*seen, 0 if self.length is None else int(self.length))
        rows, keys = min(int(self.fresh), weights.shape[1]), min(end, weights.shape[2])
        if not (rows and keys):
            return None
        sink = np.asarray(self.sink)[:, -rows:].copy()
        if min(seen) < end:  # A sliding layer's first key is no longer the first token.
            sink[np.repeat(np.less(seen, end), heads)] = 0
        return Block(
            rows=np.ascontiguousarray(weights[:, -rows:, -keys:]),
            sink=sink,
            end=end if causal else min(end, window),
        )


@dataclass
class Layer:
    index: int
    name: str
    heads: int
    spans: list[Span]
    weights: list[Tensor]


@dataclass
class Taken:
    """A stack's cycle, fit to read once its parcel has arrived."""

    known: Known
    causal: bool
    window: int
    cached: bool
    """The rows follow others that a cache holds."""
    generating: bool
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    samples: dict[int, Sample]
    """By row of the batch."""
    shown: range
    """The rows to send. The others are rival beams, which may take their place."""
    parents: Tensor | None = None
    looks_ahead: Tensor | None = None
    """Where `causal` was a guess, the mask's own answer."""
    trail: dict[Any, Any] = field(default_factory=dict)
    """Where the histories of these sequences are kept."""


class Stack:
    """The layers that attend over the same tokens in one call of a model."""

    def __init__(
        self,
        first: Attention,
        known: Known,
        causal: bool,
        context: Context,
        generation: Generation,
        settings: Settings,
    ) -> None:
        self.known, self.causal, self.context = known, causal, context
        self.batch, self.queries, self.keys = first.batch, first.queries, first.keys
        self.cached, self.device = first.keys > first.queries, first.device
        self.window = settings.window or (DECODER_WINDOW if causal else ENCODER_WINDOW)
        self.looks_ahead: Tensor | None = None
        self.depth = 0
        self._generation = generation if causal else Generation()
        self._selection = settings.layers
        self.layers: list[Layer] = []
        self._spans: dict[Hashable, list[Span]] = {}
        self._heads = 0
        self._uses: dict[str, int] = {}
        self._over, self._last = False, ("", 0)
        self._fingerprints: dict[int, Tensor | None] = {}
        # Each prompt has a run of rows, one a beam, with the best first.
        beams = self._generation.beams
        prompts = range(first.batch // beams)[settings.sequence :][: settings.samples]
        self.shown = range(prompts.start * beams, prompts.stop * beams, beams)
        self.rows = range(self.shown.start, self.shown.stop)

    def admits(self, attention: Attention) -> bool:
        """Whether a call attends over this stack's own tokens, rather than across to others."""
        if attention.batch != self.batch:
            return False
        if self.context.cache is None:
            return attention.keys == self.keys
        return attention.keys >= attention.queries  # Sliding layers hold fewer.

    def add(self, name: str, attention: Attention, reach: Hashable) -> None:
        """Layers with the same `reach` and shape are taken to have the same padding."""
        # One layer may attend many times. Back at an earlier one, or with more keys in its cache,
        # the stack has a new input.
        self._over |= name in self._uses and (name, attention.keys) != self._last
        if self._over:
            return
        self._last = name, attention.keys
        uses = self._uses[name] = self._uses.get(name, 0) + 1
        name = f"{name}#{uses}" if uses > 1 else name
        index, self.depth = self.depth, self.depth + 1
        if not self._wanted(index, self.known.depth):
            return
        self._heads += attention.heads
        if not self._selection or self.known.depth:
            size = self.window if self.cached else min(self.window, attention.keys)
            check_frame(self._heads, size, len(self.shown))
        kind = attention.keys, attention.bias is None, attention.device, reach
        if kind not in self._spans:
            self._spans[kind] = [
                locate(attention, row, self.window, self.causal) for row in self.rows
            ]
        spans = self._spans[kind]
        weights = [attention.weights(row, span) for row, span in zip(self.rows, spans, strict=True)]
        # Deep keys depend on all that came before, so the last layer's tell most.
        if self.causal and (self._selection or self.known.depth in (None, self.depth)):
            found = map(attention.fingerprints, self.rows, spans)
            self._fingerprints = dict(zip(self.rows, found, strict=True))
        self.layers.append(Layer(index, name, attention.heads, spans, weights))

    def finish(self, parcel: Parcel, *, training: bool) -> Taken | None:
        """None if the settings select no layer or no sequence of this stack."""
        self.known.depth = self.depth
        layers = [layer for layer in self.layers if self._wanted(layer.index, self.depth)]
        if not layers or not self.rows:
            return None
        ids = self.context.ids((self.batch, self.queries))
        parents = self._generation.parents
        means_to_continue = self._generation.active or self.context.asks_for_cache
        return Taken(
            known=self.known,
            causal=self.causal,
            window=self.window,
            cached=self.cached,
            generating=self.causal
            and (self._generation.active or not training)
            and (self.cached or means_to_continue),
            layers=tuple(layer.name for layer in layers),
            heads=tuple(layer.heads for layer in layers),
            samples={row: self._sample(row, layers, ids, parcel) for row in self.rows},
            shown=self.shown,
            parents=None if parents is None else parcel.add(parents),
            looks_ahead=parcel.add(self.looks_ahead),
        )

    def _wanted(self, index: int, depth: int | None) -> bool:
        selection = self._selection
        if selection is None or index in selection:
            return True
        return min(selection) < 0 if depth is None else index - depth in selection

    def _sample(self, row: int, layers: list[Layer], ids: Tensor | None, parcel: Parcel) -> Sample:
        place = row - self.rows.start
        spans = [layer.spans[place] for layer in layers]
        seen = {id(span): span.seen for span in spans}
        seen = {key: parcel.add(count) for key, count in seen.items()}
        if ids is not None:
            rows = spans[0].rows
            ids = (
                ids[row]
                .to(rows.device if isinstance(rows, Tensor) else ids.device, non_blocking=True)[
                    rows
                ]
                .clone()
            )
        stepping = self.cached and self.queries == 1
        weights = parcel.add(_concatenate([layer.weights[place] for layer in layers]))
        return Sample(
            sink=weights[:, :, 0],
            weights=weights[:, :, 1:],
            seen=[seen[id(span)] for span in spans],
            fresh=parcel.add(self.context.ends_in_token(row) if stepping else spans[0].fresh),
            length=parcel.add(self.context.length(row)) if self.cached else None,
            ids=parcel.add(ids),
            fingerprints=parcel.add(self._fingerprints.get(row)),
        )


def _concatenate(layers: list[Tensor]) -> Tensor:
    """All heads in one tensor. Sliding layers have fewer keys, and sharded ones lie elsewhere."""
    device, width = layers[0].device, max(layer.shape[2] for layer in layers)
    for index, layer in enumerate(layers):
        if missing := width - layer.shape[2]:
            gap = layer.new_zeros(*layer.shape[:2], missing)
            layers[index] = layer = torch.cat([layer[:, :, :1], gap, layer[:, :, 1:]], 2)
        if layer.device != device:
            layers[index] = layer.to(device, non_blocking=device.type != "cpu")
    return torch.cat(layers).half()
