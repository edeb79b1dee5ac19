"""Integrated information decomposition, ΦID (Mediano et al. 2019), with MMI redundancy."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics import gaussian
from monitor.measures.dynamics.discrete import joint_counts, table_information
from monitor.measures.dynamics.series import (
    as_series,
    lagged,
    or_null,
    standardise,
    too_short,
    undefined,
)

Kind = Literal["gaussian", "discrete"]

UNITS = {"gaussian": "nats", "discrete": "bits"}

ATOMS = tuple(f"{source}t{target}" for source in "rxys" for target in "rxys")
"""Source, `t`, target: each is redundant, unique to x, unique to y, or synergistic."""

_LEAST_STEPS = 6
_PASTS, _FUTURES = ([0], [1], [0, 1]), ([2], [3], [2, 3])
# Turns the redundancy of each node of the lattice r ≤ x, y ≤ s into what that node adds.
_MOEBIUS = [[1, 0, 0, 0], [-1, 1, 0, 0], [-1, 0, 1, 0], [1, -1, -1, 1]]


class PhiID(NamedTuple):
    """How the information that two series carry from past to future is shared, in `unit`."""

    atoms: dict[str, Tensor | None]
    phi_r: Tensor | None
    """What the pair carries beyond its two parts, with their redundancy counted once."""
    synergy: Tensor | None
    """str + stx + sty + sts. Independent series with memory have much of it: lead with Φ_R."""
    unit: str
    pairs: Tensor | None = None
    """From `phiid_pairs`: [pairs, 2], the two series behind each entry of the last axis."""
    reason: str | None = None


def phiid(x: Any, y: Any, lag: int = 1, *, kind: Kind = "gaussian", segments: Any = None) -> PhiID:
    """ΦID of the series x and y [..., T]: in nats, or for `discrete` in bits.

    `discrete` splits the past and the future of each series at their own means. `segments` labels
    each sample, and steps from one label to another are left out.
    """
    series = gaussian.join(as_series(x).unsqueeze(-2), as_series(y).unsqueeze(-2))
    information, _, reason = _information(series, lag, kind, segments)
    return _decompose(information[..., 0], UNITS[kind], None, reason)


def phiid_pairs(x: Any, lag: int = 1, *, kind: Kind = "gaussian", segments: Any = None) -> PhiID:
    """`phiid` of every pair of the series [..., n, T], as [..., n (n − 1) / 2]."""
    information, pairs, reason = _information(as_series(x, 2), lag, kind, segments)
    return _decompose(information, UNITS[kind], pairs, reason)


def check_kind(kind: str) -> None:
    if kind not in UNITS:
        raise InputError(f"`kind` must be 'gaussian' or 'discrete', not {kind!r}")


def _information(series: Tensor, lag: int, kind: Kind, segments: Any) -> tuple[Tensor, Tensor, str]:
    """[3, 3, ..., pairs] from the past to the future of x, y and both; the pairs; a reason."""
    check_kind(kind)
    *batch, count, _ = series.shape
    if count < 2:
        raise InputError(f"ΦID needs at least two series, not {count}")
    pairs = torch.triu_indices(count, count, 1, device=series.device).T
    past, future = lagged(series, lag, segments)
    if (steps := past.shape[-1]) < _LEAST_STEPS:
        return undefined(series, 3, 3, *batch, len(pairs)), pairs, too_short(steps, _LEAST_STEPS)
    measure = _gaussian_information if kind == "gaussian" else _discrete_information
    return measure(past, future, pairs).unflatten(0, (3, 3)), pairs, gaussian.UNBOUNDED


def _gaussian_information(past: Tensor, future: Tensor, pairs: Tensor) -> Tensor:
    matrix = gaussian.correlation(torch.cat([past, future], -2))
    blocks = gaussian.submatrices(matrix, torch.cat([pairs, pairs + past.shape[-2]], -1))
    blocks = blocks.movedim((-2, -1), (0, 1)).contiguous().movedim((0, 1), (-2, -1))
    return torch.stack(
        [gaussian.mutual_information(blocks, a, b) for a in _PASTS for b in _FUTURES]
    )


def _discrete_information(past: Tensor, future: Tensor, pairs: Tensor) -> Tensor:
    was, becomes = (standardise(side) > 0 for side in (past, future))
    steps = 2 * was.byte() + becomes.byte()
    counts = joint_counts(steps, steps, 4)[..., pairs[:, 0], pairs[:, 1], :, :]
    # From (x, x′) × (y, y′) to (x, y) × (x′, y′).
    counts = counts.unflatten(-1, (2, 2)).unflatten(-3, (2, 2)).transpose(-3, -2)
    pasts = counts.sum(-3), counts.sum(-4), counts.flatten(-4, -3)
    return torch.stack(
        [table_information(t) for p in pasts for t in (p.sum(-1), p.sum(-2), p.flatten(-2))]
    )


def _decompose(information: Tensor, unit: str, pairs: Tensor | None, reason: str) -> PhiID:
    defined = information.isfinite().flatten(0, 1).all(0)
    information = information.where(defined, torch.nan)
    # A redundant source or target has the lesser information of its two parts.
    rows = torch.cat([information[:2].amin(0, keepdim=True), information])
    redundancy = torch.cat([rows[:, :2].amin(1, keepdim=True), rows], 1)
    moebius = information.new_tensor(_MOEBIUS)
    atoms = torch.tensordot(torch.kron(moebius, moebius), redundancy.flatten(0, 1), 1)
    phi_r = information[2, 2] - information[0, 0] - information[1, 1] + atoms[0]
    return PhiID(
        atoms=dict(zip(ATOMS, map(or_null, atoms), strict=True)),
        phi_r=or_null(phi_r),
        synergy=or_null(atoms[12:].sum(0)),
        unit=unit,
        pairs=pairs,
        reason=None if defined.all() else reason,
    )
