"""One call of an attention kernel, and how to get a window of its weights.

Shapes: B sequences, H heads, L queries, S keys, D features; the window has R rows and K keys.
Nothing here reads a GPU tensor's values, so none of it makes the host wait.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

Index = slice | Tensor

Bias = Callable[[int, Tensor, Tensor], Tensor]
"""What is added to the logits of one sequence at broadcast rows and columns: [H or 1, ...]."""

_FINGERPRINT = 8
"""The features of a key that are enough to tell it from another."""

_IMPRECISE = 1000.0
"""Past this log-sum-exp, float32 rounds a score by more than a weight may be off."""

_MOST_AT_ONCE = 1 << 21
"""The floats in one temporary tensor, so that a long context takes none of the host's memory."""

_MASKED = -9000.0
"""Masks hold -inf, the least float, -1e9 or -10,000, to which a position bias may be added."""


class UnreadableError(Exception):
    """Attention that can give no reading. The message goes on from the layer's name."""


def is_cheap_to_read(device: torch.device) -> bool:
    """Whether looking at a tensor's values costs the host no wait."""
    return device.type == "cpu"


class Span(NamedTuple):
    """Where one sequence's window lies. Places that it does not fill come first, and hold junk."""

    rows: Index
    keys: Index
    first: Index
    """The column of the first key that the sequence can see."""
    offset: int | Tensor
    """The column of query 0's own key."""
    seen: int | Tensor
    """The real keys, the queries' own included."""
    fresh: int | Tensor
    """The real queries."""
    leaks: int | Tensor = 0
    """The packed documents whose first token may read the document before."""


class Attention(ABC):
    """What all kernels have in common."""

    causal = False
    """The kernel itself hides later keys."""
    bias: Bias | None = None

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.batch, self.heads, self.queries, self.keys = shape
        """`keys` is lowered where the last columns are no tokens of the sequence."""
        self.size = math.prod(shape)
        self.device = device

    def visible(self, sample: int, rows: Tensor, columns: Tensor) -> Tensor:
        """Whether the mask lets each row read its column, in any head. NaN is no mask."""
        assert self.bias
        return ~(self.bias(sample, rows, columns) <= _MASKED).all(0)

    def positions(self, index: Index) -> Tensor:
        if isinstance(index, Tensor):
            return index
        return torch.arange(index.start, index.stop, device=self.device)

    def fingerprints(self, sample: int, span: Span) -> Tensor | None:
        """[K, a few]: enough of the window's keys to tell one sequence's cache from another's."""
        return None

    @abstractmethod
    def weights(self, sample: int, span: Span) -> Tensor:
        """A new float32 [H, R, 1 + K]: the weights on the first key, then on the window's."""

    def max_logit(self, sample: int, span: Span, *, whole_batch: bool) -> Tensor | None:
        """[H]: the largest log-sum-exp of the window's rows, or of all that the kernel returned."""
        return None

    def unpacked(self) -> "Attention":
        """This call, with what looked like L queries as the L heads of a group, for one query."""
        return self


class Softmax(Attention):
    """Attention whose whole map the model has computed."""

    flat = False
    """Its batch and heads came as one axis, which `batch` counts until it is `regrouped`."""

    def __init__(
        self, logits: Tensor, output: Tensor, values: Callable[[], Tensor | None] | None = None
    ) -> None:
        """`values` looks for the [B, H, S, D] tensor that the map is about to be applied to."""
        super().__init__(output.shape, output.device)
        self._logits, self._output, self._values = logits, output, values
        self.bias = None if logits is output else partial(_mask_in_scores, logits, output)

    def weights(self, sample: int, span: Span) -> Tensor:
        output, rows = self._output[sample], span.rows
        if isinstance(rows, Tensor) and isinstance(span.keys, Tensor):
            rows = rows[:, None]
        first = span.first if isinstance(rows, slice) else self.positions(span.first)
        return torch.cat([output[:, rows, first], output[:, rows, span.keys]], 2).float()

    def fingerprints(self, sample: int, span: Span) -> Tensor | None:
        values = self._values() if self._values else None
        fits = values is not None and len(values) == self.batch and values.shape[2] >= self.keys
        return fingerprints(values, sample, span) if values is not None and fits else None

    def max_logit(self, sample: int, span: Span, *, whole_batch: bool) -> Tensor | None:
        if self._logits is self._output:
            return None
        logits, output = (one[sample, :, span.rows] for one in (self._logits, self._output))
        return _unmasked(logits.amax(2).float() - output.amax(2).float().log()).amax(1)

    def add_mask(self, mask: Tensor) -> None:
        """Take the word of the additive mask that the layer was given, too."""
        if scores := self.bias:
            given = additive(mask, self.batch, self.queries, self._output.shape[3])
            self.bias = given and (lambda *place: scores(*place) + given(*place))

    def regrouped(self, batch: int, queries: int) -> "Softmax":
        shape = batch, -1, queries, self._output.shape[3]
        return Softmax(self._logits.reshape(shape), self._output.reshape(shape), self._values)

    def unpacked(self) -> "Softmax":
        return self.regrouped(self.batch, 1)


def _mask_in_scores(
    logits: Tensor, output: Tensor, sample: int, rows: Tensor, columns: Tensor
) -> Tensor:
    """The mask, as far as it shows. A low score alone is no mask: real ones reach -100,000."""
    scores, weights = logits[sample][:, rows, columns], output[sample][:, rows, columns]
    filled = (scores <= max(-1e8, torch.finfo(scores.dtype).min / 2)) | (scores == -1e4)
    return as_bias(~(filled | (scores <= _MASKED) & (weights == 0)))


class Fused(Attention):
    """Attention whose map was never stored, and is computed again for the window alone."""

    def __init__(
        self,
        query: Tensor,  # [B, H, L, D]
        key: Tensor,  # [B, H or a divisor of H, S, D]
        *,
        scale: float | None = None,
        causal: bool = False,
        bias: Bias | None = None,
        lse: Tensor | None = None,  # [B, H, L or more]: each row's log-sum-exp
        softcap: float | None = None,
        sinks: Tensor | None = None,  # [H]: the logit of a key that is no token
    ) -> None:
        batch, heads, queries, features = query.shape
        super().__init__((batch, heads, queries, key.shape[2]), query.device)
        self.causal, self.bias = causal, bias
        self._query, self.key, self.lse = query, key, lse
        self.scale = features**-0.5 if scale is None else scale
        self._softcap, self._sinks = softcap, sinks
        self._own_lse: dict[int, Tensor] = {}

    def weights(self, sample: int, span: Span) -> Tensor:
        lse = None if self.lse is None else self.lse[sample, :, span.rows, None]
        if lse is None or is_imprecise(lse):
            return self._from_all_keys(sample, span)
        return self._logits(sample, span, span.first, span.keys).sub_(lse).exp_()

    def fingerprints(self, sample: int, span: Span) -> Tensor:
        return fingerprints(self.key, sample, span)

    def max_logit(self, sample: int, span: Span, *, whole_batch: bool) -> Tensor:
        if self.lse is None:
            return _unmasked(self._own_lse[sample]).amax((1, 2))
        lse = self.lse[..., : self.queries]
        lse = _unmasked(lse) if self.bias else lse
        return lse.amax((0, 2)) if whole_batch else lse[sample].amax(1)

    def unpacked(self) -> "Fused":
        bias, heads, group = self.bias, self.heads, self.queries

        def spread(sample: int, rows: Tensor, columns: Tensor) -> Tensor:
            assert bias
            members = torch.arange(group, device=self.device).view(
                -1, *[1] * max(rows.ndim, columns.ndim)
            )
            packed = bias(sample, members + rows, columns)
            return packed.expand(heads, *packed.shape[1:]).flatten(0, 1)

        return Fused(
            self._query.reshape(self.batch, heads * group, 1, -1),
            self.key,
            scale=self.scale,
            bias=bias and spread,
            lse=None if self.lse is None else self.lse[..., :group].reshape(self.batch, -1, 1),
        )

    def _from_all_keys(self, sample: int, span: Span) -> Tensor:
        """Without the kernel's own sum, a row's weights depend on every key."""
        keys, features = self.key.shape[2:]
        rows = len(span.rows) if isinstance(span.rows, Tensor) else span.rows.stop - span.rows.start
        size = max(1, _MOST_AT_ONCE // max(self.heads * rows, self.key.shape[1] * features))
        tops, totals = [], []
        for start in range(0, keys, size):
            logits = self._logits(sample, span, slice(start, min(start + size, keys)))
            tops.append(logits.amax(2, keepdim=True).clamp_(min=torch.finfo(logits.dtype).min))
            totals.append((logits - tops[-1]).exp_().sum(2, keepdim=True))
        if self._sinks is not None:
            tops.append(self._sinks.float()[:, None, None].expand_as(tops[0]))
            totals.append(torch.ones_like(totals[0]))
        top, total = tops[0], totals[0]
        if len(tops) > 1:
            top = (each := torch.cat(tops, 2)).amax(2, keepdim=True)
            total = (torch.cat(totals, 2) * (each - top).exp_()).sum(2, keepdim=True)
        self._own_lse[sample] = top + total.log()
        if keys <= size:  # Very large scores would be rounded differently a second time.
            window = torch.cat([logits[:, :, span.first], logits[:, :, span.keys]], 2)
        else:
            window = self._logits(sample, span, span.first, span.keys)
        return window.sub_(top).exp_().div_(total)

    def _logits(self, sample: int, span: Span, *columns: Index) -> Tensor:
        query, all_keys = self._query[sample, :, span.rows].float(), self.key[sample]
        key = _gather(all_keys, columns).float()
        # The heads that share a key head become more rows of it.
        grouped = query.reshape(len(key), -1, query.shape[2])
        logits = torch.bmm(grouped, key.mT).view(self.heads, -1, key.shape[1]).mul_(self.scale)
        if self._softcap:
            logits = logits.div_(self._softcap).tanh_().mul_(self._softcap)
        hides_later = self.causal and self.queries > 1
        if self.bias or hides_later:
            rows = self.positions(span.rows)[:, None]
            keys = torch.cat([self.positions(index) for index in columns])
            if self.bias:
                logits += self.bias(sample, rows, keys)
            if hides_later:
                logits.masked_fill_(keys > rows + span.offset, -torch.inf)
        return logits


def _unmasked(lse: Tensor) -> Tensor:
    """A row of padding may read no key, and kernels then give it NaN or infinity."""
    return lse.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def is_imprecise(lse: Tensor) -> bool:
    return is_cheap_to_read(lse.device) and bool(abs(lse.detach().numpy()).max() > _IMPRECISE)


def fingerprints(keys: Tensor, sample: int, span: Span) -> Tensor:
    return keys[sample, 0, :, :_FINGERPRINT][span.keys].clone()


def _gather(keys: Tensor, columns: tuple[Index, ...]) -> Tensor:
    """Columns that lie side by side are not copied."""
    first, last = columns[0], columns[-1]
    if len(columns) == 1:
        return keys[:, first]
    if isinstance(first, slice) and isinstance(last, slice) and first.stop == last.start:
        return keys[:, first.start : last.stop]
    return torch.cat([keys[:, index] for index in columns], 1)


def additive(mask: Tensor | None, batch: int, queries: int, keys: int) -> Bias | None:
    """A mask as sdpa takes it: floats to add, or true where a key may be read."""
    if mask is None:
        return None
    if 1 < mask.shape[-1] < keys:  # The other columns are no tokens, such as a sink.
        mask = torch.nn.functional.pad(mask, (0, keys - mask.shape[-1]))
    full = mask[..., :keys][(None,) * (4 - mask.ndim)].expand(batch, -1, queries, keys)
    return lambda sample, rows, columns: as_bias(full[sample][:, rows, columns])


def as_bias(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -torch.inf).float() if mask.dtype == torch.bool else mask
