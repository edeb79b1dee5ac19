"""The Neural Information Squeezer: a learned coarse-graining of a series (Zhang and Liu 2022)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError, LimitError
from monitor.measures.dynamics.series import as_series, too_short
from monitor.measures.emergence.coupling import Squeezers
from monitor.measures.emergence.gaussian_ei import GaussianEI, gaussian_effective_information
from monitor.measures.modes import plain_torch

MAX_COLUMNS = 256
_MIN_PAIRS = 50
_MAX_HELD_OUT = 2000
_BATCH = 100
_RATE = 1e-2
# Steps between checks on the held-out rows: many rows are slow to check, and slow to overfit.
_CHECK_EVERY = 25
_ROWS_CHECKED_A_STEP = 20
# A model that leaves more of the variance than this unexplained has found no dynamics.
_NO_SKILL = 0.9
_RIDGE = 1e-4


class Scale(NamedTuple):
    """What the squeezer learned with one number of macro dimensions. EI is in nats."""

    dimension: int
    error: float
    """The share of the next micro state's variance left unexplained, on held-out steps."""
    predicts: bool
    """Whether `error` is within the tolerance of the lowest."""
    ei: float | None
    ei_per_dimension: float | None
    reason: str | None
    """Why the EI is missing, or which assumption of its formula fails."""
    macro: Tensor
    """[steps, dimension]: the macro state at each step that has a successor."""


class Squeeze(NamedTuple):
    """`best` is the dimension with the most EI per dimension, among those that predict."""

    best: int | None
    scales: tuple[Scale, ...]
    reason: str | None = None


@plain_torch()
def neural_information_squeezer(
    series: Any,
    following: Any = None,
    *,
    dimensions: Sequence[int] | None = None,
    steps: int = 1000,
    hidden: int = 64,
    tolerance: float = 0.05,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Squeeze:
    """Learn to predict `series` [steps, n] through each of `dimensions`, and choose among them.

    Each row's successor is the next row, or the same row of `following`. Columns are standardised
    and constant ones left out. `progress(done, steps)` is called as training goes.
    """
    now, later = _pairs(series, following)
    asked = [] if dimensions is None else [int(q) for q in dimensions]
    if min(steps, hidden) < 1 or not all(1 <= q <= now.shape[1] for q in asked):
        raise InputError(
            f"`steps` and `hidden` must be positive, and `dimensions` within 1 to {now.shape[1]}"
        )
    if len(now) < _MIN_PAIRS:
        return Squeeze(None, (), too_short(len(now), _MIN_PAIRS))
    if now.numel():
        now, later = _standardised(now, later)
    sizes = [q for q in sorted(set(asked or _ladder(now.shape[1]))) if 0 < q <= now.shape[1]]
    if not sizes:
        return Squeeze(None, (), f"only {now.shape[1]} of the columns vary")

    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(now), generator=generator)
    held, train = order.tensor_split([min(len(now) // 5, _MAX_HELD_OUT)])
    axes = _predictable_axes(now[train], later[train])
    now, later = (now @ axes).float(), (later @ axes).float()
    model = Squeezers(sizes, now.std(0).clamp_min(1e-3), hidden, generator).float()
    _start_linear(model, now[train], later[train])
    errors = _train(model, now, later, (train, held), steps, generator, progress)

    model.requires_grad_(False)
    enough = min(float(errors.min()) + tolerance, _NO_SKILL)
    macros = torch.cat([model.encode(part) for part in now.split(4096)], 1)
    residuals = model.encode(later[held]) - model.step(macros[:, held])
    scales = []
    for index, (q, error) in enumerate(zip(sizes, errors.tolist(), strict=True)):
        macro = macros[index, :, :q]
        ei = _macro_ei(model, index, macro, residuals[index, :, :q], seed)
        scales.append(Scale(q, error, error <= enough, *ei, macro))
    return _choose(tuple(scales))


def _pairs(series: Any, following: Any) -> tuple[Tensor, Tensor]:
    first = as_series(series).cpu()
    second = first if following is None else as_series(following).cpu()
    if first.ndim != 2 or first.shape != second.shape:
        raise InputError("`series`, and `following` if given, must have one shape, [steps, n]")
    if first.shape[1] > MAX_COLUMNS:
        raise LimitError(
            f"{first.shape[1]:,} columns is past the limit of {MAX_COLUMNS}; each step is a row"
        )
    return (first[:-1], first[1:]) if following is None else (first, second)


def _standardised(now: Tensor, later: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = now.mean(0), now.std(0)
    # Rounding leaves a constant a few ulps away from its own mean.
    varies = torch.minimum(spread, later.std(0)) > 1e-13 * mean.abs()
    return ((now - mean) / spread)[:, varies], ((later - mean) / spread)[:, varies]


def _ladder(n: int) -> list[int]:
    return [1, 2, 3, 4, 6, 8, 16, 32, n]


def _regression(x: Tensor, y: Tensor) -> Tensor:
    """Least squares, with a slight ridge so that duplicated columns have an answer."""
    x, y = x.double(), y.double()
    ridge = _RIDGE * x.shape[-2] * torch.eye(x.shape[-1])
    weights: Tensor = torch.linalg.solve(x.mT @ x + ridge, x.mT @ y)
    return weights


def _predictable_axes(now: Tensor, later: Tensor) -> Tensor:
    """A rotation that puts first the directions in which a linear model predicts the most."""
    predicted = now @ _regression(now, later)
    axes: Tensor = torch.linalg.eigh(predicted.T @ predicted).eigenvectors
    return axes.flip(-1)


@torch.no_grad()
def _start_linear(model: Squeezers, now: Tensor, later: Tensor) -> None:
    """Start at the best linear model, so that training has only to find what is not linear."""
    now, later = now[:_MAX_HELD_OUT], later[:_MAX_HELD_OUT]
    model.linear.copy_(_regression(model.encode(now) * model.kept, model.encode(later)))


def _train(
    model: Squeezers,
    now: Tensor,
    later: Tensor,
    split: tuple[Tensor, Tensor],
    steps: int,
    generator: torch.Generator,
    progress: Callable[[int, int], object] | None,
) -> Tensor:
    """Leave each network as it was at its lowest held-out error, and return those errors."""
    train, held = split
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)
    best = [parameter.detach().clone() for parameter in parameters]

    @torch.no_grad()
    def errors() -> Tensor:
        squares: Tensor = (model(now[held]) - later[held]).square()
        return squares.mean(1).sum(-1) / later.var(0).sum()

    lowest, every = errors(), max(_CHECK_EVERY, len(held) // _ROWS_CHECKED_A_STEP)
    for done in range(1, steps + 1):
        batch = train[torch.randint(len(train), (_BATCH,), generator=generator)]
        noise = torch.randn(_BATCH, now.shape[1], generator=generator, dtype=now.dtype)
        optimizer.param_groups[0]["lr"] = _RATE * min(done / 20, 2 * (1 - done / (steps + 1)), 1)
        optimizer.zero_grad()
        misses = model(now[batch], noise) - later[batch]
        (misses.abs().sum() / noise.numel()).backward()
        optimizer.step()
        if done % every == 0 or done == steps:
            error = errors()
            better = error < lowest
            lowest = error.where(better, lowest)
            for saved, parameter in zip(best, parameters, strict=True):
                saved[better] = parameter.detach()[better]
            if progress:
                progress(done, steps)
    for saved, parameter in zip(best, parameters, strict=True):
        parameter.detach().copy_(saved)
    return lowest


def _macro_ei(
    model: Squeezers, index: int, macro: Tensor, residuals: Tensor, seed: int
) -> GaussianEI:
    """EI of one network's dynamics, on a box with the covariance of its macro states.

    The encoder's scale is arbitrary, so a box of a fixed size would reward it for shrinking.
    """
    q, n = macro.shape[1], len(model.spread)
    variances, axes = torch.linalg.eigh(macro.double().T.cov().reshape(q, q))
    if variances[0] <= 1e-6 * variances[-1]:
        return GaussianEI(None, None, f"the series spans fewer than {q} dimensions")
    whiten, colour = (axes / variances.sqrt()).float(), (axes * variances.sqrt()).T.float()

    def step(x: Tensor) -> Tensor:
        z = torch.nn.functional.pad(x @ colour + macro.mean(0), (0, n - q))
        return model.step(z)[index, :, :q].matmul(whiten)

    sigma = (residuals @ whiten).square().mean(0).sqrt()
    return gaussian_effective_information(step, sigma, math.sqrt(3), points=256, seed=seed)


def _choose(scales: tuple[Scale, ...]) -> Squeeze:
    scores = {
        scale.dimension: scale.ei_per_dimension
        for scale in scales
        if scale.predicts and scale.ei_per_dimension is not None
    }
    if scores:
        return Squeeze(max(scores, key=scores.__getitem__), scales)
    reasons = (scale.reason for scale in scales if scale.predicts)
    return Squeeze(None, scales, next(reasons, "no dimension predicts much better than the mean"))
