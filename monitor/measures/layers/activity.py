"""Φ of activations, for a model or a step that has no attention between tokens."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError, LimitError
from monitor.limits import MAX_WINDOW
from monitor.measures.attention.mip import linfoot, weakest_cut
from monitor.measures.dynamics import gaussian
from monitor.measures.dynamics.series import as_series, or_null, too_short, undefined

_LEAST_SAMPLES = 3


class ActivityPhi(NamedTuple):
    """`value` is Φ, from 0 to 1: Linfoot's correlation of the `nats` lost at the weakest cut."""

    value: Tensor | None
    nats: Tensor | None
    side: Tensor
    """[..., features], true on one side of the cut."""
    reason: str | None = None


def activity_phi(x: Any) -> ActivityPhi:
    """Φ of activations [..., samples, features], from their Ledoit–Wolf covariance.

    One feature, or constant ones, give 0. Each item of a batch has its own cut.
    """
    activity = as_series(x)
    if activity.ndim < 2:
        raise InputError(f"expected activations [samples, features], not {list(activity.shape)}")
    *batch, samples, features = activity.shape
    if features > MAX_WINDOW:
        raise LimitError(
            f"{features:,} features is past the limit of {MAX_WINDOW:,}; pass a subset of them"
        )
    nats = activity.new_zeros(batch)
    side = torch.zeros((*batch, features), dtype=torch.bool)
    reason = gaussian.UNBOUNDED
    if samples < _LEAST_SAMPLES:
        nats, reason = undefined(activity, *batch), too_short(samples, _LEAST_SAMPLES)
    elif features > 1:
        for item, covariance in enumerate(shrunk_covariance(activity).view(-1, features, features)):
            if covariance.any():
                cut = weakest_cut(covariance[None])
                side.view(-1, features)[item], nats.view(-1)[item] = cut.side, cut.nats[0]
    defined = nats.isfinite().all()
    return ActivityPhi(or_null(linfoot(nats)), or_null(nats), side, None if defined else reason)


def shrunk_covariance(activity: Tensor) -> Tensor:
    """The covariance of [..., samples, features], shrunk as by Ledoit and Wolf (2004)."""
    samples, features = activity.shape[-2:]
    centred = activity - activity[..., :1, :]  # So that a constant becomes exactly 0.
    centred -= centred.mean(-2, keepdim=True)
    sample = centred.mT @ centred / samples
    variance = sample.diagonal(0, -2, -1).mean(-1)[..., None, None]
    target = variance * torch.eye(features, dtype=sample.dtype, device=sample.device)
    distance = (sample - target).square().sum((-2, -1))
    noise = (centred.square().sum(-1).square().mean(-1) - sample.square().sum((-2, -1))) / samples
    shrinkage = (noise / distance).nan_to_num_(0).clamp_(0, 1)
    return sample.lerp(target, shrinkage[..., None, None])
