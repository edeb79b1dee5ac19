"""The effective information of a dense layer, and its feed-forward Φ.

After Marrow, Michaud and Hoel 2020: drive the inputs with independent uniform noise, bin every
unit, and measure what the outputs say of the inputs.
"""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monitor.errors import InputError, LimitError
from monitor.measures.dynamics.discrete import table_information
from monitor.measures.layers.binned import digitise, pairwise_information, vector_entropy
from monitor.measures.modes import plain_torch
from monitor.measures.tensors import as_tensor

Span = tuple[float, float]

_WIDE = (-4.0, 4.0)
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Span]] = {
    "sigmoid": (torch.sigmoid, (0.0, 1.0)),
    "tanh": (torch.tanh, (-1.0, 1.0)),
    "relu": (torch.relu, (0.0, 1.0)),
    "leaky_relu": (functional.leaky_relu, _WIDE),
    "elu": (functional.elu, _WIDE),
    "gelu": (functional.gelu, _WIDE),
    "silu": (functional.silu, _WIDE),
    "linear": (torch.positive, _WIDE),
}
"""Each activation, and the span over which inputs are driven and all units are binned."""

MEASURES = ("ei", "ei_parts", "phi_ff", "sensitivity", "degeneracy")
MAX_BINS = 64
MAX_VALUES = 1 << 27

_PER_CELL = 128
# Past this chance that the next sample is a new outcome, an entropy only reflects the sample size.
_MAX_UNSEEN = 0.1
# The correction of EI_parts is itself an estimate, so it may be only a small part of the answer.
_MAX_BIAS = 0.25
_NEGLIGIBLE_BITS = 0.05
# The widest layer, as (outputs, inputs), that `layer_summary` tries whole.
_WHOLE = (8, 64)


class LayerInformation(NamedTuple):
    """In bits. A value that the samples cannot support is None, and `reason` says why."""

    ei: float | None
    """Between the input vector and the output vector."""
    ei_parts: float | None
    """Summed over all pairs of one input and one output."""
    phi_ff: float | None
    """`ei` less `ei_parts`."""
    sensitivity: float | None
    """`ei_parts` with one input noisy at a time, and the others at 0."""
    degeneracy: float | None
    """`sensitivity` less `ei_parts`."""
    output_entropy: float | None
    """The ceiling on `ei`, and all that a plain histogram measures once no input repeats."""
    reason: str | None = None


_NOT_FINITE = LayerInformation._make([None] * 6 + ["the weights hold NaN or infinity"])


class LayerSummary(NamedTuple):
    """The measures of a whole layer, or their mean and deviation over random blocks of it."""

    mean: LayerInformation
    spread: LayerInformation | None
    """None for a whole layer."""
    inputs: int
    outputs: int
    """With `inputs`, the size of what was measured."""
    blocks: int

    @property
    def scope(self) -> str:
        """What the numbers are of, to be shown wherever they are."""
        size = f"{self.inputs}×{self.outputs}"
        return f"{self.blocks} random {size} blocks" if self.spread else f"the whole {size} layer"


@plain_torch()
def layer_information(
    weight: Any,
    bias: Any = None,
    activation: str = "sigmoid",
    *,
    bins: int = 8,
    samples: int = 100_000,
    span: Span | None = None,
    seed: int = 0,
) -> LayerInformation:
    """Measure `activation(weight @ x + bias)`, with `weight` [outputs, inputs], on the CPU.

    Outputs beyond `span` count in its end bins. For a wide layer, use `layer_summary`.
    """
    matrix, offset = _layer(weight, bias, activation)
    act, span = ACTIVATIONS[activation][0], span or ACTIVATIONS[activation][1]
    _check_sampling(matrix, bins, samples, span)
    if not (matrix.isfinite().all() and offset.isfinite().all()):
        return _NOT_FINITE

    def respond(drive: Tensor) -> Tensor:
        return digitise(act(drive).nan_to_num_(), span, bins)

    # In terms of inputs that run from 0 to 1.
    gain, rest = matrix * (span[1] - span[0]), offset + span[0] * matrix.sum(-1, keepdim=True)
    noise = torch.from_numpy(np.random.default_rng(seed).random((gain.shape[1], samples), "f"))
    drive = gain @ noise
    inputs, outputs = digitise(noise, (0, 1), bins), respond(drive + rest)

    # EI = H(outputs) − H(outputs | input cell). Inputs drawn freely would seldom share a cell, so
    # the second term shrinks the same noise into a few cells, and samples each many times.
    corners = gain @ _cells(inputs, bins) / bins + rest
    count = corners.shape[1]
    within = drive[:, : samples - samples % count].unflatten(1, (count, -1)) / bins
    blur = vector_entropy(respond(within.add_(corners.unsqueeze(-1)).flatten(1)), bins, count)
    reach = vector_entropy(outputs, bins)
    parts, parts_bias = pairwise_information(inputs, outputs, bins)
    sensitivity = _sensitivity(matrix, offset, respond, span, bins, samples)

    faults = []
    if saturated := max(reach.unseen, blur.unseen) > _MAX_UNSEEN:
        faults.append("outputs hardly repeat, so EI would only reflect the number of samples")
    if biased := parts_bias > max(_MAX_BIAS * parts, _NEGLIGIBLE_BITS):
        faults.append("much of EI_parts would be sampling bias")
    ei = max(reach.bits - blur.bits, 0.0)
    return LayerInformation(
        ei=None if saturated else ei,
        ei_parts=None if biased else parts,
        phi_ff=None if faults else ei - parts,
        sensitivity=sensitivity,
        degeneracy=None if biased else sensitivity - parts,
        output_entropy=None if reach.unseen > _MAX_UNSEEN else reach.bits,
        reason="; ".join([*faults, "use more samples or fewer units"]) if faults else None,
    )


def layer_summary(
    weight: Any,
    bias: Any = None,
    activation: str = "sigmoid",
    *,
    block: int = 4,
    blocks: int = 16,
    bins: int = 8,
    samples: int = 20_000,
    seed: int = 0,
) -> LayerSummary:
    """Measure a layer of any width: whole if the samples allow it, or else in random blocks.

    A block is `block` inputs by `block` outputs. Its weights are scaled up, and its bias moved,
    so that an output's drive has the mean, and on average the variance, of the whole layer's.
    """
    matrix, offset = _layer(weight, bias, activation)
    if block < 1 or blocks < 2:
        raise InputError(f"`block` must be at least 1 and `blocks` 2, not {block} and {blocks}")
    outputs, inputs = matrix.shape

    def measure(matrix: Tensor, offset: Tensor) -> LayerInformation:
        return layer_information(matrix, offset, activation, bins=bins, samples=samples, seed=seed)

    if not (matrix.isfinite().all() and offset.isfinite().all()):
        return LayerSummary(_NOT_FINITE, None, inputs, outputs, 1)
    if outputs <= max(block, _WHOLE[0]) and inputs <= max(block, _WHOLE[1]):
        whole = measure(matrix, offset)
        if whole.reason is None or max(inputs, outputs) <= block:
            return LayerSummary(whole, None, inputs, outputs, 1)

    random, middle = np.random.default_rng(seed), sum(ACTIVATIONS[activation][1]) / 2
    results = []
    for _ in range(blocks):
        rows, columns = (torch.from_numpy(random.permutation(n)[:block]) for n in matrix.shape)
        part = matrix[rows][:, columns] * math.sqrt(inputs / len(columns))
        moved = middle * (matrix[rows].sum(-1) - part.sum(-1))
        results.append(measure(part, offset[rows, 0] + moved))
    mean, spread = _across(results, statistics.fmean), _across(results, statistics.stdev)
    return LayerSummary(mean, spread, min(block, inputs), min(block, outputs), blocks)


def _layer(weight: Any, bias: Any, activation: str) -> tuple[Tensor, Tensor]:
    """The weights [outputs, inputs] and the bias [outputs, 1]."""
    matrix = as_tensor(weight, torch.float32).cpu()
    if matrix.ndim != 2 or not matrix.numel():
        raise InputError(f"`weight` must be [outputs, inputs], not {list(matrix.shape)}")
    offset = matrix.new_zeros(len(matrix)) if bias is None else as_tensor(bias, matrix.dtype).cpu()
    if offset.numel() != len(matrix):
        raise InputError(f"`bias` needs a value for each of the {len(matrix)} outputs")
    check_activation(activation)
    return matrix, offset.reshape(-1, 1)


def check_activation(name: str) -> None:
    if name not in ACTIVATIONS:
        raise InputError(f"no activation {name!r}; choose from {', '.join(ACTIVATIONS)}")


def _check_sampling(matrix: Tensor, bins: int, samples: int, span: Span) -> None:
    if not 2 <= bins <= MAX_BINS or samples < _PER_CELL:
        raise InputError(f"`bins` must be 2 to {MAX_BINS}, and `samples` at least {_PER_CELL}")
    if not -math.inf < span[0] < span[1] < math.inf:
        raise InputError(f"`span` must run from a lower to a higher number, not {span}")
    values = sum(matrix.shape) * samples + 4 * matrix.numel() * bins**2
    if values > MAX_VALUES:
        raise LimitError(
            f"{samples:,} samples of a {matrix.shape[1]} × {len(matrix)} layer is past the limit "
            f"of {MAX_VALUES:,} values; use fewer samples, or smaller blocks of the layer"
        )


def _cells(inputs: Tensor, bins: int) -> Tensor:
    """[inputs, cells]: every combination of bins where the samples suffice, or a random few."""
    width, samples = inputs.shape
    if bins**width * _PER_CELL > samples:
        return inputs[:, -math.isqrt(samples) :]
    return torch.from_numpy(np.indices((bins,) * width, np.float32).reshape(width, -1))


def _sensitivity(
    matrix: Tensor,
    offset: Tensor,
    respond: Callable[[Tensor], Tensor],
    span: Span,
    bins: int,
    samples: int,
) -> float:
    """With one input moving there is nothing to sample: sweep it over an even grid."""
    outputs, inputs = matrix.shape
    points = bins * max(32, samples // (4 * bins * inputs))
    index = torch.arange(points)
    sweep = span[0] + (index.float() + 0.5) * ((span[1] - span[0]) / points)
    first_cell = (torch.arange(outputs).unsqueeze(-1) * bins + index * bins // points) * bins
    cells = (respond(torch.addr(offset, column, sweep)).long() + first_cell for column in matrix.T)
    tables = torch.stack([cell.flatten().bincount(minlength=outputs * bins**2) for cell in cells])
    return float(table_information(tables.reshape(-1, bins, bins).double()).sum())


def _across(
    results: list[LayerInformation], statistic: Callable[[list[float]], float]
) -> LayerInformation:
    """A measure that fails in any block is null: dropping that block would bias the rest."""
    *columns, reasons = zip(*results, strict=True)
    values: list[Any] = [None if None in column else statistic(list(column)) for column in columns]
    return LayerInformation._make([*values, next(filter(None, reasons), None)])
