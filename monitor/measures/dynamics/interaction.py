"""How a group of series hangs together: in phase, in prediction, and beyond pairs."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError, LimitError
from monitor.measures.dynamics import gaussian
from monitor.measures.dynamics.series import (
    as_series,
    or_null,
    standardise,
    too_short,
    unbroken,
    undefined,
)

MAX_MULTIPLETS = 1_000_000


class Pairwise(NamedTuple):
    """The mean over pairs of `matrix` [..., n, n], in `unit`."""

    value: Tensor | None
    matrix: Tensor
    unit: str
    reason: str | None = None


class OInformation(NamedTuple):
    """In nats. Above 0 the series are mostly redundant; below 0, mostly synergistic."""

    value: Tensor | None
    """The mean over the multiplets."""
    each: Tensor
    """[..., multiplets]"""
    multiplets: Tensor
    """[multiplets, size]: the series in each."""
    reason: str | None = None


def phase_synchrony(x: Any) -> Pairwise:
    """The mean phase-locking value, from 0 to 1, over the pairs of series [..., n, T].

    Phases are those of the analytic signal. A constant has none: its pairs are NaN in `matrix`
    and are left out of the mean.
    """
    series = as_series(x, 2)
    *batch, count, samples = series.shape
    if samples < 4:
        return _mean_of_pairs(undefined(series, *batch, count, count), "", too_short(samples, 4))
    standard = standardise(series)
    spectrum = torch.fft.rfft(standard)
    spectrum[..., 1 : (samples + 1) // 2] *= 2
    phasors = torch.fft.ifft(spectrum, samples).sgn()
    locking = (phasors @ phasors.mH).abs().div_(samples).clamp_max_(1)
    varies = standard.any(-1)
    matrix = locking.where(varies.unsqueeze(-1) & varies.unsqueeze(-2), torch.nan)
    return _mean_of_pairs(matrix, "", "a constant series has no phase, so its pairs are left out")


def causal_density(x: Any, order: int = 1, *, segments: Any = None) -> Pairwise:
    """The mean conditional Granger causality over the ordered pairs of series [..., n, T].

    `matrix[..., i, j]` is ln of the ratio of j's residual variances without and with the last
    `order` values of i, given the past of all the others. That is twice the Gaussian transfer
    entropy in nats. A constant or a duplicate causes nothing. `segments` is as in `phiid`.
    """
    series = as_series(x, 2)
    *batch, count, samples = series.shape
    if order < 1:
        raise InputError(f"`order` must be at least 1, not {order}")
    within = unbroken(series, order, torch.zeros(samples) if segments is None else segments)
    if (steps := int(within.sum())) < (least := count * order + 3):
        matrix = undefined(series, *batch, count, count)
        return _mean_of_pairs(matrix, "nats", too_short(steps, least))
    windows = standardise(series.unfold(-1, order + 1, 1).mT[..., within])  # [..., n, lags, steps]
    pasts, present = windows[..., :-1, :].flatten(-3, -2), windows[..., -1, :]
    gram, cross = pasts @ pasts.mT, pasts @ present.mT
    variance = present.square().sum(-1)
    full = variance - _explained(gram, cross)
    sources = torch.arange(count, device=series.device).repeat_interleave(order)
    matrix = series.new_zeros((*batch, count, count))
    for source in range(count):
        others = sources != source
        reduced = variance - _explained(gram[..., others, :][..., others], cross[..., others, :])
        matrix[..., source, :] = 2 * gaussian.information_gain(reduced, full)
    matrix.diagonal(0, -2, -1).zero_()
    return _mean_of_pairs(matrix, "nats", f"{gaussian.UNBOUNDED}; those pairs are left out")


def o_information(x: Any, size: int | None = None) -> OInformation:
    """Gaussian O-information (Rosas et al. 2019) of series [..., n, T], in nats.

    `size` is 3 for every triple, 4 for every quadruple, or None for all the series at once.
    """
    series = as_series(x, 2)
    *batch, count, samples = series.shape
    if size is not None and size < 3:
        raise InputError(f"O-information is of three series or more, so `size` cannot be {size}")
    size = size or max(3, count)
    if (total := math.comb(count, size)) > MAX_MULTIPLETS:
        raise LimitError(
            f"{count} series make {total:,} multiplets of {size}, past the limit of "
            f"{MAX_MULTIPLETS:,}; pass fewer series"
        )
    multiplets = torch.tensor(list(combinations(range(count), size)), dtype=torch.long)
    multiplets = multiplets.reshape(-1, size).to(series.device)
    if count < size:
        each, reason = undefined(series, *batch, 0), f"needs at least {size} series"
    elif samples < size + 2:
        each, reason = undefined(series, *batch, total), too_short(samples, size + 2)
    else:
        matrix = gaussian.correlation(series)
        chunks = multiplets.split(max(1, 20_000 // math.prod(batch)))
        each = torch.cat([_omega(gaussian.submatrices(matrix, chunk)) for chunk in chunks], -1)
        reason = f"{gaussian.UNBOUNDED}; those multiplets are left out"
    each = each.where(each.isfinite(), torch.nan)
    whole = total > 0 and not each.isnan().any()
    return OInformation(or_null(each.nanmean(-1)), each, multiplets, None if whole else reason)


def _explained(gram: Tensor, cross: Tensor) -> Tensor:
    """[..., targets]: the variance that regressors with this Gram matrix explain of each target."""
    values, vectors = torch.linalg.eigh(gram)
    weights = torch.where(values > gaussian.EXPLAINED, values.reciprocal(), 0)
    return torch.einsum("...k,...kt->...t", weights, (vectors.mT @ cross).square())


def _mean_of_pairs(matrix: Tensor, unit: str, reason: str) -> Pairwise:
    matrix = matrix.where(matrix.isfinite(), torch.nan)
    count = matrix.shape[-1]
    if count < 2:
        reason = "needs at least two series"
    pairs = matrix[..., ~torch.eye(count, dtype=torch.bool, device=matrix.device)]
    whole = count > 1 and not matrix.isnan().any()
    return Pairwise(or_null(pairs.nanmean(-1)), matrix, unit, None if whole else reason)


def _omega(matrix: Tensor) -> Tensor:
    """Total correlation less its dual: Σⱼ I(Xⱼ; earlier ones) − I(Xⱼ; later ones | earlier)."""
    size = matrix.shape[-1]
    total = matrix.new_zeros(matrix.shape[:-2])
    for j, given_earlier in enumerate(gaussian.innovations(matrix, range(size))):
        given_all = gaussian.innovations(matrix, [*range(j), *range(j + 1, size), j])[-1]
        total += gaussian.information_gain(matrix[..., j, j], given_earlier)
        total -= gaussian.information_gain(given_earlier, given_all)
    return total
