"""Places a sequence's window among a kernel's rows and columns.

On a GPU a mask's values cannot be read without stalling the host, so the places stay tensors, and
are counted once they reach the CPU.
"""

import torch
from torch import Tensor

from monitor.producer.sources.pytorch import caches
from monitor.producer.sources.pytorch.attention import Attention, Index, Span, is_cheap_to_read
from monitor.producer.sources.pytorch.inputs import Inputs

CAUSAL, BIDIRECTIONAL, UNCLEAR = 1, 0, -1

_LOOK_BACK = 16
"""A token that may read none of so many before it starts a document."""


def locate(attention: Attention, inputs: Inputs, sample: int, window: int, causal: bool) -> Span:
    """The last `window` real tokens of a decoder's sequence, or the first of an encoder's."""
    queries, keys, span = attention.queries, attention.keys, None
    if keys == queries:
        span = _square(attention, inputs, sample, window, causal)
    elif attention.bias:
        span = _cached(attention, inputs, sample, window)
    if span:
        return _read(span) if is_cheap_to_read(attention.device) else span
    stop = keys if causal else min(keys, window)
    start, offset = max(0, stop - window), keys - queries
    rows = slice(max(0, start - offset), stop - offset)
    return Span(rows, slice(start, stop), slice(0, 1), offset, keys, queries)


def direction(attention: Attention, sample: int, offset: int = 0) -> Tensor:
    """What the mask says of neighbouring tokens, if query 0's own key is column `offset`.

    A prefix language model is causal, since its answer is. A mask of padding alone is unclear.
    """
    rows = torch.arange(1, attention.queries, device=attention.device)
    own = rows + offset
    ahead = attention.visible(sample, rows - 1, own)
    back = attention.visible(sample, rows, own - 1) & attention.visible(sample, rows, own)
    one_way, reads_ahead = (back & ~ahead).sum(), ahead.any()
    otherwise = torch.where(reads_ahead, BIDIRECTIONAL, UNCLEAR)
    return torch.where(one_way > reads_ahead, CAUSAL, otherwise)


def _square(
    attention: Attention, inputs: Inputs, sample: int, window: int, causal: bool
) -> Span | None:
    """None if the row is one sequence with no padding."""
    batch, length, device = attention.batch, attention.keys, attention.device
    starts = inputs.document_starts(sample, batch, length)
    if starts is not None and is_cheap_to_read(starts.device) and not starts[1:].any():
        starts = None
    if (mask := inputs.padding_mask(batch, length, exact=True)) is not None:
        real = mask[sample].to(device, non_blocking=True) != 0
    elif attention.bias:
        real, apart = _read_mask(attention, sample)
        if (sure := inputs.surely_real(batch, length)) is not None:
            real |= sure[sample].to(device, non_blocking=True)
        else:
            starts = apart if starts is None else apart | starts.to(device, non_blocking=True)
    elif starts is not None:
        real = torch.ones(length, dtype=torch.bool, device=device)
    else:
        return None
    leaks: int | Tensor = 0
    if starts is not None:
        starts, joined = starts.to(device, non_blocking=True), _reads_previous(attention, sample)
        if causal:  # A document of one token is passed over: padding is often numbered 0.
            leaks = ((starts & joined & real)[1:-1] & ~starts[2:] & ~starts[:-2] & real[:-2]).sum()
        else:  # An encoder's positions may restart within a sequence, as at each line of a table.
            starts = starts & ~joined
        sure = inputs.surely_real(batch, length)
        content = real if sure is None else sure[sample].to(device, non_blocking=True)
        real = _one_document(real, content, starts, window, causal)
    ranks = real.cumsum(0)
    count = ranks[-1]
    index = _up_to(ranks, count if causal else count.clamp(max=window), window)
    return Span(index, index, (ranks == 0).sum(0, keepdim=True) % length, 0, count, count, leaks)


def _reads_previous(attention: Attention, sample: int) -> Tensor:
    """For each token, whether the mask lets it read the one before."""
    tokens = torch.arange(attention.keys, device=attention.device)
    if not attention.bias:
        return tokens > 0
    return attention.visible(sample, tokens, (tokens - 1).clamp(min=0)) & (tokens > 0)


def _read_mask(attention: Attention, sample: int) -> tuple[Tensor, Tensor]:
    """The real tokens, and those that start a document, by the kernel's own mask."""
    last = attention.keys - 1
    tokens = torch.arange(last + 1, device=attention.device)
    # Padding is hidden from all. Some models hide a real token from itself, but not from the next.
    readers = torch.stack([tokens, (tokens + 1).clamp(max=last)])
    real = attention.visible(sample, readers, tokens).any(0)
    ranks, steps = real.cumsum(0), torch.arange(1, _LOOK_BACK + 1, device=attention.device)
    wanted = ranks - steps[:, None]
    earlier = attention.visible(
        sample, tokens, torch.searchsorted(ranks, wanted.clamp(min=1)) % (last + 1)
    )
    return real, ~(earlier & (wanted > 0)).any(0)


def _one_document(
    real: Tensor, content: Tensor, starts: Tensor, window: int, causal: bool
) -> Tensor:
    """Of the documents that fill most of the window, a decoder's last or an encoder's first.

    One that has no `content` is padding that was numbered as a document.
    """
    documents = (starts & real).cumsum(0)
    numbers = torch.arange(len(real) + 1, device=real.device)
    sizes = torch.zeros_like(numbers).index_add_(0, documents, real.long())
    sizes *= torch.zeros_like(numbers).index_add_(0, documents, content.long()) > 0
    merit = sizes.clamp(max=window) * len(numbers) + (numbers if causal else -numbers)
    return real & (documents == merit.argmax())


def _cached(attention: Attention, inputs: Inputs, sample: int, window: int) -> Span | None:
    """New queries on a cache's keys. None if every column is a real token."""
    batch, queries, keys = attention.batch, attention.queries, attention.keys
    columns = torch.arange(keys, device=attention.device)
    total = caches.length(inputs.cache)
    offset: int | Tensor = keys - queries
    unpadded = inputs.is_unmasked
    if (mask := inputs.padding_mask(batch, keys, exact=False)) is not None:
        real = mask[sample].to(attention.device, non_blocking=True) != 0
    elif unpadded and isinstance(total, int) and total >= keys:
        return None
    elif unpadded and isinstance(total, Tensor):
        filled = total.to(attention.device, non_blocking=True).clamp(max=keys).reshape(())
        real, offset = columns < filled, filled - queries
    else:
        real = attention.visible(sample, columns[:1], columns)
        offset = (real * columns).amax()  # A static cache ends before its last column.
        if queries > 1:
            last = attention.visible(sample, columns[queries - 1 : queries], columns) * columns
            offset = offset.maximum(last.amax() - (queries - 1)).clamp(max=keys - queries)
            if total is not None:  # The first row of a prefix language model reads ahead.
                offset = offset * ~((last.amax() < queries) & (total == queries))
            own = columns[:queries] + offset
            real = real.scatter(0, own, attention.visible(sample, columns[:queries], own))
    seen = real.cumsum(0)
    # Keys too old for this layer stay in, since a layer with a longer reach may share the span.
    ranks = (real | (seen == 0) & (columns < offset)).cumsum(0)
    index = _up_to(ranks, ranks[-1], window)
    rows = (index[-queries:] - offset).clamp(0, queries - 1)
    first = (seen == 0).sum(0, keepdim=True) % keys
    return Span(rows, index, first, offset, seen[-1], (real & (columns >= offset)).sum())


def _up_to(ranks: Tensor, last: Tensor, window: int) -> Tensor:
    """The columns of the `window` tokens whose rank ends at `last`."""
    wanted = torch.arange(1 - min(window, len(ranks)), 1, device=ranks.device) + last
    return torch.searchsorted(ranks, wanted)


def _read(span: Span) -> Span:
    """The same span in plain numbers and, where there are no holes, slices, which copy nothing."""
    rows, keys = _as_slice(span.rows), _as_slice(span.keys)
    if isinstance(rows, Tensor) or isinstance(keys, Tensor):
        rows, keys = span.rows, span.keys
    return Span(rows, keys, _as_slice(span.first), *map(int, span[3:]))


def _as_slice(index: Index) -> Index:
    assert isinstance(index, Tensor)
    places = index.tolist()
    run = range(places[0], places[0] + len(places))
    return slice(run.start, run.stop) if places == list(run) else index
