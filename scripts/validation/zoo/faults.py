"""Ways to break a model. Each is a context manager of a reader, a layer and a head."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import torch

from scripts.validation.zoo.reader import Edits, Reader


class Fault(NamedTuple):
    name: str
    apply: Callable[[Reader, int, int], AbstractContextManager[None]]
    in_one_layer: bool = True
    shows_from: int | None = None
    """For a wrong configuration, which holds for a whole request: the position where it starts to
    count. Other faults begin in the middle of a request."""
    rotary: bool = False
    """Only a model with rotary positions can have it."""


@contextmanager
def _edited(reader: Reader, **edits) -> Iterator[None]:
    reader.edits = Edits(**edits)
    try:
        yield
    finally:
        reader.edits = Edits()


@contextmanager
def _replaced(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
    """Each pair's first tensor holds the values of its second for a while."""
    kept = [tensor.detach().clone() for tensor, _ in pairs]
    for tensor, values in pairs:
        tensor.data.copy_(values)
    try:
        yield
    finally:
        for (tensor, _), values in zip(pairs, kept, strict=True):
            tensor.data.copy_(values)


def _only(layer, change):
    return lambda index, values: change(values) if index == layer else values


def sharp_head(reader, layer, head):
    gain = torch.ones(reader.heads[layer], 1, 1)
    gain[head] = 4
    return _edited(reader, scores=_only(layer, lambda scores: scores * gain))


def flat_layer(reader, layer, head):
    return _edited(reader, scores=_only(layer, lambda scores: scores / 2))


def rounded_keys(reader, layer, head):
    def two_bits(keys):
        low = keys.amin(-1, keepdim=True)
        step = (keys.amax(-1, keepdim=True) - low) / 3
        return low + step * ((keys - low) / step).round()

    return _edited(reader, keys=_only(layer, two_bits))


def stale_keys(reader, layer, head):
    return _edited(
        reader, keys=_only(layer, lambda keys: torch.cat([keys[:, :, :1], keys[:, :, :-1]], 2))
    )


def corrupt_cache(reader, layer, head):
    def overwrite(keys):
        """Every fourth block of 16 keys, but for the first, holds noise of the keys' own size."""
        noise = torch.randn(keys.shape, generator=torch.Generator().manual_seed(0))
        noise = keys[:, :, 1:64].std() * noise
        return torch.where((torch.arange(keys.shape[2]) // 16 % 4 == 1)[:, None], noise, keys)

    return _edited(reader, keys=_only(layer, overwrite))


def bad_merge(reader, layer, head):
    """The layer's attention weights are averaged with those of its neighbour."""
    modules = [module for module in reader.model.modules() if "Attention" in type(module).__name__]
    ours, theirs = (modules[index].parameters() for index in (layer, layer - 1 if layer else 1))
    return _replaced([(a, (a + b).detach() / 2) for a, b in zip(ours, theirs, strict=True)])


def evicted_sink(reader, layer, head):
    return _edited(
        reader, scores=lambda index, scores: scores.index_fill(-1, torch.arange(16), -torch.inf)
    )


def cut_context(reader, layer, head):
    def cut(index, scores):
        positions = torch.arange(scores.shape[-1])
        too_far = positions[-scores.shape[-2] :, None] - positions >= 80
        return scores.masked_fill(too_far, -torch.inf)

    return _edited(reader, scores=cut)


def wrong_rotary_base(reader, layer, head):
    """A base that is ten times too small."""
    buffers = [b for name, b in reader.model.named_buffers() if name.endswith(".inv_freq")]
    return _replaced([(b, b * 10 ** (torch.arange(len(b)) / len(b))) for b in buffers])


def past_trained_length(reader, layer, head):
    """The first 128 tokens lie further back than the model was trained to look."""
    gap = reader.model.config.max_position_embeddings * 5 // 4
    return _edited(reader, positions=lambda positions: positions + gap * (positions >= 128))


FAULTS = (
    Fault("One head's scores × 4", sharp_head),
    Fault("A layer's scores × 0.5", flat_layer),
    Fault("A layer's keys rounded to 2 bits", rounded_keys),
    Fault("A layer's keys one position stale", stale_keys),
    Fault("A quarter of a layer's cache corrupt", corrupt_cache),
    Fault("A layer merged with its neighbour", bad_merge),
    Fault("The first 16 keys evicted", evicted_sink, in_one_layer=False),
    Fault("The context cut to 80 tokens", cut_context, in_one_layer=False),
    Fault("A wrong rotary base", wrong_rotary_base, False, shows_from=64, rotary=True),
    Fault("Past the trained length", past_trained_length, False, shows_from=128, rotary=True),
)
