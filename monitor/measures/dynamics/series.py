"""What the measures of time series share. Time is always the last axis.

A result that cannot be given is None, or NaN in a batch, and its `reason` then says why.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.tensors import as_tensor


class Measured(NamedTuple):
    """A value for each item of the batch, in `unit`."""

    value: Tensor | None
    unit: str
    reason: str | None = None


def as_series(values: Any, axes: int = 1) -> Tensor:
    """Finite float64 series: [..., T] for one axis, or [..., n, T] for two."""
    series = as_tensor(values, torch.float64)
    if series.ndim < axes:
        shape = "[..., time]" if axes == 1 else "[..., series, time]"
        raise InputError(f"expected series of shape {shape}, not {list(series.shape)}")
    if 0 in series.shape[:-2]:
        raise InputError(f"the batch is empty: its shape is {list(series.shape)}")
    if not series.isfinite().all():
        raise InputError("a series cannot hold NaN or infinity; drop or fill those samples")
    return series


def undefined(like: Tensor, *shape: int) -> Tensor:
    """A tensor of NaN, on the device of `like`, for `or_null`."""
    return like.new_full(shape, torch.nan)


def or_null(value: Tensor) -> Tensor | None:
    """`value` with NaN wherever it is not finite, or None if it is a single such number."""
    finite = value.isfinite()
    return None if value.ndim == 0 and not finite else value.where(finite, torch.nan)


def measured(value: Tensor, unit: str, reason: str) -> Measured:
    """`value` as a result. `reason` is kept only if some of it is not finite."""
    return Measured(or_null(value), unit, None if value.isfinite().all() else reason)


def too_short(samples: int, least: int) -> str:
    return f"too short: needs {least} samples, has {samples}"


def standardise(series: Tensor) -> Tensor:
    """Each series at mean 0 and length 1, so that products are correlations. Constants give 0."""
    largest = series.abs().amax(-1, keepdim=True).clamp_min_(torch.finfo(series.dtype).tiny)
    centred = series / largest  # So that no square overflows.
    centred -= centred.mean(-1, keepdim=True)
    length = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
    # A constant that was itself computed can differ in its last few digits.
    varies = length > 1e-13 * math.sqrt(series.shape[-1])
    return centred.mul_(torch.where(varies, length.reciprocal(), 0))


def lagged(series: Tensor, lag: int, segments: Any = None) -> tuple[Tensor, Tensor]:
    """The past and the future of each step of `lag` samples that stays within one segment."""
    if lag < 1:
        raise InputError(f"`lag` must be at least 1, not {lag}")
    past, future = series[..., :-lag], series[..., lag:]
    if segments is None:
        return past, future
    within = unbroken(series, lag, segments)
    return past[..., within], future[..., within]


def unbroken(series: Tensor, lag: int, segments: Any) -> Tensor:
    """[T − lag]: whether the step from each sample ends in the segment where it began."""
    index = torch.repeat_interleave(segment_lengths(series, segments))
    return index[:-lag] == index[lag:]


def segment_lengths(series: Tensor, segments: Any) -> Tensor:
    """The length of each stretch of equal labels. `segments` has a label for each sample."""
    labels = as_tensor(segments).to(series.device)
    if labels.shape != series.shape[-1:]:
        raise InputError(
            f"`segments` needs one label for each of {series.shape[-1]} samples, "
            f"not the shape {list(labels.shape)}"
        )
    lengths: Tensor = labels.unique_consecutive(return_counts=True)[1]
    return lengths
