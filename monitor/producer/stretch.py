"""Works out the rows of several decode steps together, which costs little more than one.

Shapes: N watched sequences, T steps, L layers, H heads and G key heads in each, K keys, D features.
"""

from dataclasses import replace
from itertools import takewhile

import torch
from msgspec import Struct
from torch import Tensor

from monitor.producer.attention import FINGERPRINT, Fused, Span, additive
from monitor.producer.calls import unobserved
from monitor.producer.stack import Count, Sample, Taken


class Step(Struct, kw_only=True):
    """What one decode step added. Every tensor is a copy, on the CPU once its parcel arrives."""

    query: Tensor
    """[N, L·H, 1, D]"""
    lse: Tensor
    """[N, L·H, ...], where the first value is the row's log-sum-exp."""
    keys: list[Tensor]
    """[N, L·G, 2, D]: the last key and the new one. A first step has the first key, and then K."""
    bias: list[Tensor]
    """The masked layers' bias on the first key and on the window's K."""
    width: int
    """K."""
    seen: list[list[int]]
    """[N, L] real keys."""
    lengths: list[Count]
    ids: Tensor | list[list[int]] | None

    def follows(self, last: "Step") -> bool:
        """Whether the cache still had the last step's key, which an edit in place may change."""
        return self.keys[0].select(2, 0).equal(last.keys[-1].select(2, -1))


class Scratch:
    """Memory that is used again, since fresh pages cost several times the copy into them."""

    def __init__(self) -> None:
        self._memory: Tensor | None = None

    def cat(self, tensors: list[Tensor], dim: int) -> Tensor:
        memory = tensors[0].new_empty(0) if self._memory is None else self._memory.resize_(0)
        self._memory = torch.cat(tensors, dim, out=memory)
        return self._memory


class Stretch:
    """Consecutive steps on one cache. None may be added once any has been asked for."""

    def __init__(self, like: Taken, scale: float | None, masked: list[int]) -> None:
        self.steps: list[Step] = []
        self.window = Scratch()
        """For the first step's keys."""
        self._keys = Scratch()
        self._like, self._scale, self._masked = like, scale, masked
        self._samples: list[dict[int, Sample]] = []

    def next(self) -> "Stretch":
        """An empty one, which has this one's memory unless a GPU is still copying from it."""
        stretch = Stretch(self._like, self._scale, self._masked)
        if self._samples:
            stretch.window, stretch._keys = self.window, self._keys
        return stretch

    def taken(self, index: int) -> list[Taken]:
        self._samples = self._samples or unobserved(self._work_out)
        return [replace(self._like, samples=self._samples[index])]

    def _work_out(self) -> list[dict[int, Sample]]:
        steps, like = self.steps, self._like
        keys = self._keys.cat([*steps[0].keys, *(step.keys[0][:, :, 1:] for step in steps[1:])], 2)
        stops = range(keys.shape[2] - len(steps) + 1, keys.shape[2] + 1)
        # As one layer with every head, whose queries may read later keys: those are cut off below.
        attention = Fused(
            torch.cat([step.query for step in steps], 2),
            keys,
            scale=self._scale,
            bias=additive(self._bias(stops), len(keys), len(steps), keys.shape[2]),
            lse=torch.stack([step.lse for step in steps], 2).flatten(3)[..., 0],
        )
        span = Span(slice(0, len(steps)), slice(1, stops[-1]), slice(0, 1), 0, 0, 0)
        last_layer = keys.shape[1] - keys.shape[1] // len(like.layers)
        samples: list[dict[int, Sample]] = [{} for _ in steps]
        # A GPU's keys could not be compared until now. Steps after an edit are left out.
        sound = 1 + sum(1 for _ in takewhile(bool, map(Step.follows, steps[1:], steps)))
        for place, row in enumerate(like.shown):
            weights = attention.weights(place, span).half().numpy()
            fingerprints = keys[place, last_layer, :, :FINGERPRINT].clone()
            for index, (step, stop) in enumerate(zip(steps[:sound], stops, strict=False)):
                samples[index][row] = Sample(
                    sink=weights[:, index : index + 1, 0],
                    weights=weights[:, index : index + 1, stop - step.width : stop],
                    seen=step.seen[place],
                    fresh=1,
                    length=step.lengths[place],
                    ids=None if step.ids is None else step.ids[place],
                    fingerprints=fingerprints[stop - step.width : stop],
                )
        return samples

    def _bias(self, stops: range) -> Tensor | None:
        """[N, L·H, T, all keys]"""
        if not self._masked:
            return None
        sequences, heads = len(self._like.shown), self._like.heads
        shape = sequences, len(heads), heads[0], len(stops), stops[-1]
        bias = torch.zeros(shape, dtype=torch.float32, device="cpu")
        for index, (step, stop) in enumerate(zip(self.steps, stops, strict=True)):
            for part, start in zip(step.bias, (0, stop - step.width), strict=True):
                width = part.shape[3]
                by_layer = part.reshape(sequences, len(self._masked), -1, width).float()
                bias[:, self._masked, :, index, start : start + width] = by_layer
        return bias.flatten(1, 2)
