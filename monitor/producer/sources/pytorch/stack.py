"""Gathers the windows of one stack of layers during one cycle."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from monitor.config import DECODER_WINDOW, ENCODER_WINDOW, Settings
from monitor.labels import layer_numbers
from monitor.limits import check_frame
from monitor.producer.sources.pytorch.attention import Attention, Span
from monitor.producer.sources.pytorch.caches import Generation, current_generation
from monitor.producer.sources.pytorch.inputs import Inputs
from monitor.producer.sources.pytorch.spans import locate
from monitor.producer.sources.pytorch.surprisal import Logits
from monitor.producer.transfer import PendingCopy

Count = int | Tensor


@dataclass(eq=False)
class StackInfo:
    """What earlier cycles have shown of a stack. It also stands for the stack's identity."""

    causal: bool | None = None
    last: str | None = None
    """The last layer that was captured."""
    selected: dict[str, bool] = field(default_factory=dict)
    """With the `layers` setting: each layer that has run, and whether the setting names it."""


class AttentionLike(Protocol):
    def weights(self, sample: int, span: Span) -> Tensor: ...

    def fingerprints(self, sample: int, span: Span) -> Tensor | None: ...

    def max_logit(self, sample: int, span: Span, *, whole_batch: bool) -> Tensor | None: ...


class SequenceWindow(NamedTuple):
    """One sequence's new rows, before their padding is cut off."""

    weights: Tensor
    """[heads, R, 1 + K] in float16: the weights on the first key, then on the window's."""
    seen: Sequence[tuple[int, Count]]
    """For each run of layers, its heads and the real keys that it has."""
    fresh: Count
    """The real queries."""
    length: Count | None
    ids: Tensor | None
    fingerprints: Tensor | None
    restarts: Count
    """How often positions restart among new tokens that follow cached ones."""
    leaks: Count
    max_logit: Tensor | None
    surprisals: Tensor | None
    """[R - 1]: of each row's token but the first."""
    next_token: Tensor | None
    """[V]: the log-probabilities of the token that is to follow."""


class StackWindows(NamedTuple):
    """A stack's cycle. Its tensors can be read once their copy has arrived."""

    info: StackInfo
    causal: bool
    direction: Tensor | None
    """Where `causal` was a guess, the mask's own answer."""
    window: int
    cached: bool
    """The rows follow others that a cache holds."""
    on_cache: bool
    """The rows are `cached`, or the caller has asked for a cache to continue from."""
    has_cache: bool
    """That cache is transformers', and so can be told from another."""
    generating: bool
    """The sequences are being generated, with a cache or without."""
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    sequences: dict[int, SequenceWindow]
    """By row of the batch."""
    shown: range
    """The rows to send. The others are rival beams, which may take their place."""
    generation: Generation


class _Layers(NamedTuple):
    """One layer, or several that were computed together."""

    names: Sequence[str]
    heads: int
    spans: list[Span]
    weights: list[Tensor]
    max_logits: list[Tensor | None]


class Stack:
    """The layers that attend over the same tokens in one call of a model."""

    def __init__(
        self,
        first: Attention,
        info: StackInfo,
        causal: bool,
        inputs: Inputs,
        settings: Settings,
        windows_per_sequence: int = 1,
    ) -> None:
        self.info, self.causal, self.inputs = info, causal, inputs
        self.batch, self.queries, self.cached = (
            first.batch,
            first.queries,
            first.keys > first.queries,
        )
        self.window = settings.window or (DECODER_WINDOW if causal else ENCODER_WINDOW)
        self.direction: Tensor | None = None
        self.names: list[str] = []
        """Of all the layers that have run."""
        self._generation = (
            current_generation() if causal and not inputs.has_labels else Generation()
        )
        self._on_cache = self.cached or inputs.asks_for_cache
        self._has_requests = self._on_cache or self._generation.active
        self._selection = settings.layers
        self._layers: list[_Layers] = []
        self._spans: dict[Hashable, list[Span]] = {}
        self._fingerprints: dict[int, Tensor | None] = {}
        self._heads = self._keys = 0
        # Each sequence has a run of rows: its beams with the best first, or an image's windows.
        run = self._generation.beams * windows_per_sequence
        self.sequences = first.batch // run
        chosen = range(self.sequences)[settings.sequence :][: settings.samples]
        self.shown = range(chosen.start * run, chosen.stop * run, run)
        self._rows = range(self.shown.start, self.shown.stop, windows_per_sequence)

    def wants(self, name: str) -> bool:
        """Whether the `layers` setting may name this layer. That is sure once all have run."""
        selection = self._selection
        if selection is None or name in self.info.selected:
            return self.info.selected.get(name, True)
        numbers = set(map(int, re.findall(r"\d+", name)))
        return min(selection) < 0 or not numbers or "#" in name or not numbers.isdisjoint(selection)

    def add(
        self, names: Sequence[str], first: Attention, source: AttentionLike, reach: Hashable = None
    ) -> None:
        """Take the windows of layers that are alike. Those of one `reach` share their padding."""
        self.names += names
        kind = (first.keys, first.bias is None, reach) if first.keys > first.queries else None
        if (kind, first.device) not in self._spans:
            self._spans[kind, first.device] = [
                locate(first, self.inputs, row, self.window, self.causal) for row in self._rows
            ]
        if not self.wants(names[0]):
            return
        self._heads += first.heads * len(names)
        self._keys = max(self._keys, first.keys)
        if not self._selection or self.info.selected:
            size = self.window if self.cached else min(self.window, first.keys)
            check_frame(self._heads, size, len(self.shown))
        spans = self._spans[kind, first.device]
        weights = list(map(source.weights, self._rows, spans))
        max_logit = partial(source.max_logit, whole_batch=not self._has_requests)
        peaks = list(map(max_logit, self._rows, spans))
        self._layers.append(_Layers(names, first.heads, spans, weights, peaks))
        # Deep keys depend on all that came before, so the last layer's tell sequences apart best.
        if self.causal and self.info.last in (None, names[-1]):
            found = map(source.fingerprints, self._rows, spans)
            self._fingerprints = dict(zip(self._rows, found, strict=True))

    def finish(
        self, copy: PendingCopy, logits: Logits | None, ids: Tensor | None, *, training: bool
    ) -> StackWindows | None:
        """None if the settings select no layer or no sequence of this stack."""
        if self._selection and not self.info.selected.keys() >= set(self.names):
            self.info.selected = _select([*self.info.selected, *self.names], self._selection)
        layers = [one for one in self._layers if self.wants(one.names[0])]
        if not layers or not self._rows:
            return None
        self.info.last = self._layers[-1].names[-1]
        generation = self._generation
        is_step = self.cached and self.queries == 1
        generating = self.causal and (
            generation.active or is_step or (self._on_cache and not training)
        )
        if ids is None or logits is None or len(logits.scores) != self.batch or not self.causal:
            logits = None
        predicts = generating or not training
        return StackWindows(
            info=self.info,
            causal=self.causal,
            direction=copy.add(self.direction),
            window=self.window,
            cached=self.cached,
            on_cache=self._on_cache,
            has_cache=self.inputs.cache is not None,
            generating=generating,
            layers=tuple(name for one in layers for name in one.names),
            heads=tuple(one.heads for one in layers for _ in one.names),
            sequences={
                row: self._sequence(row, place, layers, ids, logits, copy, predicts=predicts)
                for place, row in enumerate(self._rows)
            },
            shown=self.shown,
            generation=Generation(*map(copy.add, generation)),
        )

    def _sequence(
        self,
        row: int,
        place: int,
        layers: list[_Layers],
        ids: Any,
        logits: Logits | None,
        copy: PendingCopy,
        *,
        predicts: bool,
    ) -> SequenceWindow:
        inputs, first, restarts = self.inputs, layers[0].spans[place], None
        seen = {id(one.spans): one.spans[place].seen for one in layers}
        seen = {spans: copy.add(count) for spans, count in seen.items()}
        if ids is not None:
            device = first.rows.device if isinstance(first.rows, Tensor) else ids.device
            ids = ids[row].to(device, non_blocking=True)[first.rows].clone()
        stepping = self.cached and self.queries == 1
        if self.cached and not stepping:
            restarts = inputs.document_starts(row, self.batch, self.queries)
        surprisals = next_token = None
        if logits and logits.scores.shape[1] == self.queries and len(ids) > 1:
            surprisals = logits.surprisals(row, first.rows, ids)
        if logits and logits.scores.shape[1] in (1, self.queries) and predicts:
            next_token = logits.next_token(row)
        return SequenceWindow(
            weights=copy.add(_concatenate([one.weights[place] for one in layers])),
            seen=[(one.heads * len(one.names), seen[id(one.spans)]) for one in layers],
            fresh=copy.add(inputs.ends_in_token(row) if stepping else first.fresh),
            length=copy.add(inputs.length(row, self._keys)) if self.cached else None,
            ids=copy.add(ids),
            fingerprints=copy.add(self._fingerprints.get(row)),
            restarts=0 if restarts is None else copy.add(_after_first(restarts, first)),
            leaks=copy.add(first.leaks),
            max_logit=copy.add(_by_head([one.max_logits[place] for one in layers])),
            surprisals=copy.add(surprisals),
            next_token=copy.add(next_token),
        )


def _by_head(layers: list[Any]) -> Tensor | None:
    if any(layer is None for layer in layers):
        return None
    device = layers[0].device
    return torch.cat([layer.to(device, non_blocking=device.type != "cpu") for layer in layers])


def _after_first(marks: Tensor, span: Span) -> Tensor:
    """How many of the window's real rows are marked, leaving out the first."""
    marks = marks.to(span.rows.device if isinstance(span.rows, Tensor) else marks.device)[span.rows]
    from_end = torch.arange(len(marks), 0, -1, device=marks.device)
    return (marks & (from_end < span.fresh))[1:].sum()


def _select(names: Sequence[str], selection: Sequence[int]) -> dict[str, bool]:
    """By the numbers that layers have on screen. Negative ones count back from the last layer."""
    names = list(dict.fromkeys(names))
    numbers = [int(re.split(r"\D", number)[0]) for number in layer_numbers(names)]
    order = sorted(set(numbers))
    chosen = {order[n] if -len(order) <= n < 0 else n for n in selection}
    return {name: number in chosen for name, number in zip(names, numbers, strict=True)}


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
