"""Whether one layer of a frame is the window that it should be of a true map."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from monitor.records import Frame
from scripts.sweeping.oracle import Map

TOLERANCE = 2e-3
_HEADS = ("num_heads", "num_attention_heads", "n_heads", "n_head", "num_attn_heads")


@dataclass(frozen=True)
class Truth:
    """What the model did with the watched row."""

    maps: list[Map]
    batch: int
    row: int
    masks: dict[int, Tensor]
    """Which of the row's tokens are real, by the length of each padding mask that went in."""
    written: int | None = None
    """The length of the sequence that the model continues, if it is a language model."""
    steps: int = 0
    """The last tokens of that sequence that went in one by one."""

    def mask_of(self, found: Map, tokens: int) -> Tensor | None:
        if found.banded and self.masks:  # These pad their input to a whole number of bands.
            mask = self.masks[max(self.masks)]
            return torch.cat([mask, mask.new_zeros(tokens - len(mask))])
        return self.masks.get(tokens)

    def is_written(self, found: Map) -> bool:
        return found.weights is not None and found.weights.shape[-1] == self.written


def mismatch(frame: Frame, layer: int, found: Map, truth: Truth) -> str | None:
    """How the frame's layer differs from `found`, or None if it does not."""
    if found.weights is None:
        return f"its attention, of shape {list(found.shape)}, has no token-by-token map"
    heads = frame.heads[layer]
    faults = [
        _compare(frame, layer, document, found, truth)
        for weights in _of_row(found, truth)
        if len(weights) == heads
        for real in _without_padding(weights, found, truth)
        for document in (real, _first_longest_document(real))
    ]
    if not faults:
        return f"{heads} heads, for attention of shape {list(found.shape)}"
    return None if None in faults else faults[0]


def ignores_mask(found: Map, truth: Truth) -> bool:
    """Whether the model itself gives weight to padding, or has its mask the wrong way round."""
    for weights in _of_row(found, truth):
        real = truth.mask_of(found, weights.shape[-1])
        if real is None:
            is_subsampled = max(truth.masks, default=0) > 2 * weights.shape[-1]
            attended = weights.amax((0, 1)) > 0
            hides_itself = weights.diagonal(0, 1, 2).amax(0) == 0
            return is_subsampled and bool(hides_itself[attended].float().mean() > 0.25)
        if not real.all():
            return not weights[:, real][:, :, ~real].max() < 1e-4 or _only_causal(weights, real)
    return False


def _only_causal(weights: Tensor, real: Tensor) -> bool:
    """Whether padding on the right is hidden from real tokens by nothing but their order."""
    first = int(real.sum())
    if real[first:].any() or first + 2 >= len(real):
        return False
    last_real, before, _, after = weights[:, first + 1, first - 1 : first + 3].amax(0)
    return bool(last_real > 0 and before > 0 and after == 0)


def _of_row(found: Map, truth: Truth) -> Iterator[Tensor]:
    """[heads, tokens, tokens] of the row's first window, in each way that the shape can be read."""
    weights = found.weights
    if weights is None:
        return
    while weights.ndim < 3:
        weights = weights[None]
    if len(weights) % truth.batch:
        return
    own = weights.unflatten(0, (truth.batch, -1))[truth.row]
    if weights.ndim == 3:
        yield own[: next(filter(None, (getattr(found.module, n, 0) for n in _HEADS)), None)]
    elif weights.ndim == 4:
        yield own[0]
    else:
        yield from (own[0].flatten(0, -3), own[0, 0].flatten(0, -3), own[0, :, 0].flatten(0, -3))


def _without_padding(weights: Tensor, found: Map, truth: Truth) -> Iterator[Tensor]:
    """Where no mask that went in fits the map, padding is the keys that no query attends to."""
    real = truth.mask_of(found, weights.shape[-1])
    if real is not None:
        yield weights[:, real][:, :, real]
        return
    is_uniform = weights.amax(-1, keepdim=True) == weights.amin(-1, keepdim=True)
    real = weights.nan_to_num().masked_fill(is_uniform, 0).amax((0, 1)) > 0
    if real.any():
        yield weights[:, real][:, :, real]
    if not real.any() or all(mask.all() for mask in truth.masks.values()):
        yield weights


def _first_longest_document(weights: Tensor) -> Tensor:
    """Documents are the runs of tokens that exchange no attention at all with the rest."""
    linked = (weights.amax(0) > 0) | (weights.amax(0) > 0).T
    cuts = [at for at in range(len(linked) + 1) if not linked[at:, :at].any()]
    start, stop = max(pairwise(cuts), key=lambda ends: ends[1] - ends[0])
    return weights[:, start:stop, start:stop]


def _compare(frame: Frame, layer: int, weights: Tensor, found: Map, truth: Truth) -> str | None:
    block, tokens = frame.blocks[0], weights.shape[-1]
    looks_ahead = bool(weights.triu(1).max() > 0)
    if frame.causal and looks_ahead and not truth.is_written(found):
        return "shown as causal, but it looks ahead"
    if not frame.causal and not looks_ahead and tokens > 2 and weights.tril(-1).max() > 0:
        return "shown as an encoder, but it is causal"
    last = tokens if frame.causal else min(tokens, frame.window)
    first = last - truth.steps * (frame.causal and truth.is_written(found))
    if not first <= block.end <= last:
        return f"the window ends at {block.end}, not {last}"
    start = max(0, block.end - frame.window)
    if block.start != start:
        return f"the window at {block.end} has {block.size} tokens, not {block.end - start}"
    heads = slice(sum(frame.heads[:layer]), sum(frame.heads[: layer + 1]))
    rows = weights[:, start : block.end]
    pairs = {"rows": (block.rows, rows[..., start : block.end]), "sink": (block.sink, rows[..., 0])}
    for name, (shown, true) in pairs.items():
        error = (torch.tensor(shown[heads]).float() - true).abs().max()
        if not error <= TOLERANCE:
            return f"{name} off by {error:.3f} in the window that ends at {block.end}"
    return None
