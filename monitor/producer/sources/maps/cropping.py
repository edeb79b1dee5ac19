"""Cuts the blocks of a frame out of full attention maps, as a `Publisher` is handed them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import MapError
from monitor.records import Block


class Labels(NamedTuple):
    """The user's text for the newest positions: one list for the batch, or one a sequence."""

    lists: Sequence[Sequence[Any]]

    @classmethod
    def parse(cls, what: str, given: Any, batch: int, lengths: set[int]) -> "Labels | None":
        if given is None:
            return None
        items = given.tolist() if hasattr(given, "tolist") else given
        items = [items] if isinstance(items, str | int) else list(items)
        nested = bool(items) and not isinstance(items[0], str) and hasattr(items[0], "__len__")
        lists = items if nested else [items]
        if len(lists) not in (1, batch):
            raise MapError(f"`{what}` has {len(lists)} lists for a batch of {batch}")
        for labels in lists:
            if len(labels) not in lengths:
                expected = " or ".join(map(str, sorted(lengths)))
                raise MapError(
                    f"`{what}` has {len(labels)} entries where the maps need {expected}, "
                    "padding included"
                )
        return cls(lists)

    def at(self, sample: int, offsets: Tensor) -> tuple[str, ...]:
        labels = self.lists[sample % len(self.lists)]
        texts = (str(labels[offset]) for offset in offsets.tolist())
        return tuple(text.encode(errors="replace").decode() for text in texts)


class Batch(NamedTuple):
    """One cycle's maps: the newest R rows on the newest K keys of T ≥ K positions."""

    layers: list[Tensor]
    """[B, H, R, K] each."""
    real: Tensor
    """[B, T], false at padding."""
    tokens: Labels | None
    groups: Labels | None

    def looks_ahead(self, sample: int) -> bool:
        """Whether a sequence's first token reads a later one, as no decoder's does."""
        offsets = self._offsets(sample)
        if len(offsets) < 2:
            return False
        ahead = [layer[sample, :, offsets[0]][:, offsets[1:]].cpu() for layer in self.layers]
        return any(bool((weights > 0).any()) for weights in ahead)

    def block(self, sample: int, window: int, causal: bool) -> Block | None:
        """One sequence's new rows within the window, or None if they are all padding."""
        new, held = self.layers[0].shape[2:]
        offsets = self._offsets(sample)
        keys = offsets[-window:] if causal else offsets[:window]
        keys = keys[keys >= -held]
        rows = keys[keys >= -new]
        if not len(rows):
            return None
        row_index, key_index, first = _index(rows), _index(keys), int(offsets[0])
        strips = [layer[sample][:, row_index] for layer in self.layers]
        weights = _gather([strip[:, :, key_index] for strip in strips])
        if first >= -held:
            sink = _gather([strip[:, :, first] for strip in strips])
        else:  # A sliding cache has let the first token go.
            sink = weights.new_zeros(weights.shape[:2])
        return Block(
            rows=weights.numpy(),
            sink=sink.numpy(),
            end=len(offsets) if causal else len(keys),
            tokens=self.tokens.at(sample, rows) if self.tokens else None,
            groups=self.groups.at(sample, rows) if self.groups else None,
        )

    def _offsets(self, sample: int) -> Tensor:
        """The real positions counted from the end, where rows, keys and labels all line up."""
        return self.real[sample].nonzero()[:, 0] - self.real.shape[1]


def _index(offsets: Tensor) -> slice | Tensor:
    """A slice where one will do, since it takes a view rather than a copy."""
    first, last = int(offsets[0]), int(offsets[-1])
    return slice(first, last + 1 or None) if last - first + 1 == len(offsets) else offsets


def _gather(parts: list[Tensor]) -> Tensor:
    """The heads of all layers as one new float16 tensor on the CPU."""
    device = parts[0].device  # A sharded model's layers lie on several.
    return torch.cat([part.to(device, torch.float16) for part in parts]).cpu().contiguous()
