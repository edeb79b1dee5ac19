"""Has a language model read tokens, with or without a fault, and keeps what a producer would send.

One teacher-forced pass gives the very rows that decoding the same tokens one by one would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, DynamicCache

from monitor.config import DECODER_WINDOW
from scripts import corpus


class Trace(NamedTuple):
    """What each token of a sequence gave. The first axis of each array is the position."""

    rows: np.ndarray
    """[T, heads, window]: the weights on the newest keys, with zeros before the first."""
    sink: np.ndarray
    max_logit: np.ndarray
    surprisal: np.ndarray
    tokens: np.ndarray

    def then(self, rest: "Trace") -> "Trace":
        return Trace(*map(np.concatenate, zip(self, rest, strict=True)))


@dataclass
class Edits:
    """Changes to the attention of each call. Both functions are given the layer first."""

    keys: Callable[[int, Tensor], Tensor] = lambda layer, keys: keys
    """Of keys [1, heads, T, D]."""
    scores: Callable[[int, Tensor], Tensor] = lambda layer, scores: scores
    """Of scores [1, heads, new rows, T], before the causal mask."""
    positions: Callable[[Tensor], Tensor] = lambda positions: positions


class Context(NamedTuple):
    """A sequence so far."""

    trace: Trace
    cache: DynamicCache
    logits: Tensor


class Reader:
    def __init__(self, name: str) -> None:
        AttentionInterface.register(f"zoo{id(self)}", self._attend)
        self.name, self.tokenizer = name, corpus.tokenizer(name)
        self.model = AutoModelForCausalLM.from_pretrained(
            name, attn_implementation=f"zoo{id(self)}", dtype=torch.float32
        )
        config = self.model.config
        self.heads = (config.num_attention_heads,) * config.num_hidden_layers
        self.edits = Edits()
        self._layers: list[tuple[Tensor, Tensor, Tensor]] = []

    @torch.no_grad()
    def read(self, ids: Tensor, after: Context | None = None) -> Context:
        """Read `ids` after a context, which is left as it was."""
        cache, start = DynamicCache(), len(after.trace.tokens) if after else 0
        for index, layer in enumerate(after.cache.layers if after else ()):
            cache.update(layer.keys, layer.values, index)
        self._layers = []
        positions = self.edits.positions(torch.arange(start, start + len(ids)))
        logits = self.model(ids[None], past_key_values=cache, position_ids=positions[None]).logits
        before = after.logits if after else torch.zeros_like(logits[0, :1])
        surprisal = torch.nn.functional.cross_entropy(
            torch.cat([before, logits[0, :-1]]), ids, reduction="none"
        )
        rows, sink, max_logit = (
            torch.cat(part).transpose(0, 1) for part in zip(*self._layers, strict=True)
        )
        tokens = np.array([self.tokenizer.decode([token]) for token in ids.tolist()], object)
        arrays = rows.half(), sink.half(), max_logit, surprisal
        trace = Trace(*(array.contiguous().numpy() for array in arrays), tokens)
        return Context(after.trace.then(trace) if after else trace, cache, logits[0, -1:].clone())

    def _attend(self, module, query, key, value, mask, scaling=None, **options):
        groups = query.shape[1] // key.shape[1]
        key = self.edits.keys(module.layer_idx, key).repeat_interleave(groups, 1)
        scores = query @ key.mT * (scaling or query.shape[-1] ** -0.5)
        scores = self.edits.scores(module.layer_idx, scores)
        ahead = torch.arange(key.shape[2]) - torch.arange(key.shape[2])[-query.shape[2] :, None]
        scores = scores.masked_fill(ahead > 0, -torch.inf)
        weights = scores.softmax(-1)
        padded = torch.nn.functional.pad(weights[0], (DECODER_WINDOW - 1, 0))
        newest = (ahead <= 0).sum(1, keepdim=True) - 1 + torch.arange(DECODER_WINDOW)
        rows = padded.gather(2, newest.expand(len(padded), -1, -1))
        self._layers.append((rows, weights[0, :, :, 0].clone(), scores[0].logsumexp(-1)))
        return (weights @ value.repeat_interleave(groups, 1)).transpose(1, 2), None
