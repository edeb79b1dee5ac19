"""Ψ, Δ and Γ, the practical criteria for causal emergence of Rosas et al. (2020)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics import gaussian
from monitor.measures.dynamics.decomposition import UNITS, Kind, check_kind
from monitor.measures.dynamics.discrete import joint_counts, table_information
from monitor.measures.dynamics.series import (
    as_series,
    lagged,
    or_null,
    standardise,
    too_short,
    undefined,
)

_LEAST_STEPS = 4
_MOST_SYMBOLS = 32


class EmergenceCriteria(NamedTuple):
    """For a macro series V of the parts X, in `unit`. A value of 0 or less shows nothing."""

    psi: Tensor | None
    """I(V; V′) − Σⱼ I(Xⱼ; V′). Above 0, V predicts itself beyond what its parts do."""
    delta: Tensor | None
    """maxⱼ [I(V; Xⱼ′) − Σᵢ I(Xᵢ; Xⱼ′)]. Above 0, V acts downwards on a part."""
    gamma: Tensor | None
    """maxⱼ I(V; Xⱼ′). At 0, with Ψ above 0, V is decoupled from its parts."""
    unit: str
    reason: str | None = None


def emergence_criteria(
    parts: Any, macro: Any, lag: int = 1, *, kind: Kind = "gaussian", segments: Any = None
) -> EmergenceCriteria:
    """Ψ, Δ and Γ of `macro` [..., T] over `parts` [..., n, T]: in nats, or for `discrete` in bits.

    `discrete` takes each distinct value as a symbol. `segments` is as in `phiid`.
    """
    check_kind(kind)
    series = gaussian.join(as_series(macro).unsqueeze(-2), as_series(parts, 2))
    *batch, count, _ = series.shape
    if count < 2:
        raise InputError("Ψ, Δ and Γ need at least one part")
    past, future = lagged(series if kind == "gaussian" else _symbols(series), lag, segments)
    reason = gaussian.UNBOUNDED
    # information[..., i, j] runs from the past of series i to the future of series j; V is first.
    if (steps := past.shape[-1]) < _LEAST_STEPS:
        information, reason = (
            undefined(series, *batch, count, count),
            too_short(steps, _LEAST_STEPS),
        )
    elif kind == "gaussian":
        information = gaussian.pairwise_information(standardise(past) @ standardise(future).mT)
    else:
        symbols = int(torch.maximum(past, future).max()) + 1
        information = table_information(joint_counts(past, future, symbols))
    excess = information[..., 0, :] - information[..., 1:, :].sum(-2)
    values = torch.stack(
        [excess[..., 0], excess[..., 1:].amax(-1), information[..., 0, 1:].amax(-1)]
    )
    psi, delta, gamma = map(or_null, values)
    return EmergenceCriteria(
        psi, delta, gamma, UNITS[kind], None if values.isfinite().all() else reason
    )


def _symbols(series: Tensor) -> Tensor:
    """Each value as its rank among the distinct values of its own series."""
    ordered, order = series.sort(-1)
    ranks = (ordered.diff(prepend=ordered[..., :1]) > 0).cumsum(-1)
    if (ranks >= _MOST_SYMBOLS).any():
        raise InputError(
            f"a discrete series may take {_MOST_SYMBOLS} distinct values, and one takes "
            f"{int(ranks.max()) + 1:,}; bin it, or use kind='gaussian'"
        )
    return torch.empty_like(ranks).scatter_(-1, order, ranks)
