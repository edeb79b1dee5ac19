"""The effective information of a smooth map with Gaussian noise (Zhang and Liu 2022)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.modes import plain_torch
from monitor.measures.tensors import as_tensor

# The formula reads about 0.9 / ratio nats low in a direction whose half-width is `ratio` times σ.
_SMALL_NOISE_RATIO = 5


class GaussianEI(NamedTuple):
    """In nats. A value that comes with a `reason` is the formula's, outside its assumptions."""

    ei: float | None
    per_dimension: float | None
    reason: str | None = None


@plain_torch()
def gaussian_effective_information(
    step: Callable[[Tensor], Tensor],
    sigma: Any,
    half_width: float = 1.0,
    *,
    points: int = 1000,
    seed: int = 0,
) -> GaussianEI:
    """EI of `step(x) + noise`, for x uniform on [−L, L]ⁿ, where L is `half_width`.

        EI ≈ n ln 2L + E ln |det J(x)| − (n + n ln 2π + Σ ln σᵢ²) / 2

    `step` maps rows [points, n] to [points, n], each on its own, and is differentiable. `sigma`
    holds the noise's n standard deviations; if it is a tensor, x takes its type and device.
    """
    dtype = sigma.dtype if isinstance(sigma, Tensor) and sigma.is_floating_point() else None
    noise = as_tensor(sigma, dtype or torch.float32).reshape(-1)
    n = len(noise)
    if not n or not noise.isfinite().all() or (noise < 0).any():
        raise InputError("`sigma` must hold a finite, non-negative deviation for each dimension")
    if not 0 < half_width < math.inf or points < 1:
        raise InputError("`half_width` and `points` must be positive")
    if not noise.all():
        return GaussianEI(None, None, "with no noise the EI of a continuous map is infinite")

    uniform = torch.quasirandom.SobolEngine(n, scramble=True, seed=seed).draw(points)
    slopes = _jacobians(step, (2 * uniform.to(noise) - 1) * half_width)
    # The map in units of the box on one side, and of the noise on the other.
    gains = slopes.double() * half_width / noise.unsqueeze(-1)
    if not gains.isfinite().all():
        return GaussianEI(None, None, "the map's Jacobian is not finite")
    sign, log_volume = torch.linalg.slogdet(gains)
    if flat := int((sign == 0).sum()):
        reason = f"the map is not invertible: its Jacobian is singular on {flat / points:.0%} of x"
        return GaussianEI(None, None, reason)
    ei = float(log_volume.mean()) + n * math.log(2 / math.sqrt(2 * math.pi * math.e))
    return GaussianEI(ei, ei / n, _broken_assumption(gains, sign))


def _jacobians(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """[points, n, n]. Rows are independent, so one backward pass serves all points of an output."""

    def summed(rows: Tensor) -> Tensor:
        stepped = step(rows)
        if stepped.shape != rows.shape:
            raise InputError(f"`step` must keep the shape {[*rows.shape]}, not {[*stepped.shape]}")
        return stepped.sum(0)

    slopes: Tensor = torch.autograd.functional.jacobian(summed, x)
    return slopes.transpose(0, 1)


def _broken_assumption(gains: Tensor, sign: Tensor) -> str | None:
    if torch.linalg.svdvals(gains)[:, -1].median() < _SMALL_NOISE_RATIO:
        return "the noise is not small beside the map's range, so the formula reads low"
    if sign.min() != sign.max():
        return "the map is not invertible: it folds over itself, so the formula reads high"
    return None
