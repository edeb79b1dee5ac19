"""The Φ of a model, its layers and its heads as series, and slow measures of them.

The live pane and the report both come from here, so they show the same numbers.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monitor.measures.dynamics.baselines import surrogates
from monitor.measures.dynamics.complexity import lempel_ziv
from monitor.measures.dynamics.criteria import emergence_criteria
from monitor.measures.dynamics.decomposition import PhiID, phiid_pairs
from monitor.measures.dynamics.series import standardise
from monitor.records import Detail, Estimate, Reading

SURROGATES = 20
LEAST_SAMPLES = 32
LEAST_LAYERS = 4
"""A model with fewer has its heads as its parts."""
MOST_HEADS = 16
"""Of a layer. Pairs grow with the square, and their mean is steady by then."""


class Group(NamedTuple):
    """Series [n, T] whose pairs are measured together: the heads of a layer."""

    name: str
    series: Tensor
    total: int
    """How many there were to choose the n from."""


class Traces(NamedTuple):
    """Series of one length T."""

    whole: Tensor
    """[T]: the model's Φ."""
    parts: Tensor
    """[n, T]: its layers' Φ, or its heads' if it has few layers."""
    groups: tuple[Group, ...]
    segments: Tensor
    """[T]: rises at each gap. No measure takes a step from one segment to the next."""

    def copies(self, series: Tensor, seed: int = 0) -> Tensor:
        """`series`, and then its surrogates, along a new first axis."""
        others = surrogates(series, SURROGATES, seed=seed, segments=self.segments)
        return torch.cat([series[None], others])


class Sample(NamedTuple):
    """One reading, as `RowLayout` lays it out."""

    request: str | None
    cycle: int
    row: NDArray[np.float32]
    gap: bool = False


class RowLayout:
    """Lays out a reading of one stream as a row of numbers, and many rows as `Traces`."""

    def __init__(self, detail: Detail | None) -> None:
        self.layers, self.heads = (detail.layers, detail.heads) if detail else ((), ())
        firsts = np.cumsum([0, *self.heads])[:-1]
        chosen = [spread(count, MOST_HEADS) for count in self.heads]
        self._counts = [len(indices) for indices in chosen]
        self._chosen = np.concatenate([np.zeros(0, int), *map(np.add, firsts, chosen)])
        self.width = 1 + len(self.layers) + len(self._chosen)

    def fits(self, detail: Detail | None) -> bool:
        return (detail.heads if detail else ()) == self.heads

    def sample(self, reading: Reading) -> Sample:
        detail = reading.detail
        rest = [detail.per_layer, detail.per_head["phi"][self._chosen]] if detail else []
        row = np.concatenate([[reading.phi], *rest], dtype=np.float32)
        return Sample(reading.request, reading.cycle, row, reading.gap)

    def traces(self, samples: Iterable[Sample]) -> Traces:
        """Each request's samples are put together, and no segment runs from one into the next."""
        by_request: dict[str | None, list[Sample]] = {}
        for sample in samples:
            by_request.setdefault(sample.request, []).append(sample)
        ordered = [sample for each in by_request.values() for sample in each]
        rows = np.reshape([sample.row for sample in ordered], (-1, self.width))
        table = torch.from_numpy(rows.T.astype(np.float64, order="C"))
        whole, parts, *heads = table.split([1, len(self.layers), *self._counts])
        if 0 < len(self.layers) < LEAST_LAYERS:
            parts = torch.cat(heads)
        groups = tuple(map(Group, self.layers, heads, self.heads))
        # The cycles show every gap but that of a resumed run, whose numbers go straight on.
        changes = [
            one.request != other.request or (other.gap and other.cycle == one.cycle + 1)
            for one, other in pairwise(ordered)
        ]
        segments = segments_of([sample.cycle for sample in ordered], changes)
        return Traces(whole[0], parts, groups, segments)


def spread(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` of `count` indices, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def segments_of(cycles: Any, breaks: Sequence[bool] | None = None) -> Tensor:
    """A label for each cycle that rises wherever the step to it is well over the usual one.

    So a capture of every fourth cycle is one segment, and a dropped frame begins another.
    So does each step that `breaks` marks.
    """
    positions = torch.as_tensor(cycles, dtype=torch.float64)
    steps = positions.diff()
    broken = torch.tensor(breaks or [False] * len(steps), dtype=torch.bool)
    gaps = broken | (steps > 1.5 * steps[~broken].median()) | (steps <= 0)
    return torch.cat([gaps.new_zeros(min(1, len(positions))), gaps]).cumsum(0)


def estimate(
    name: str, unit: str, values: Tensor | None, note: str | None, layer: str | None = None
) -> Estimate:
    """The first of `values`, which were measured on `Traces.copies`, beside the rest."""
    if values is None or values[0].isnan():
        return Estimate(name=name, value=None, unit=unit, layer=layer, note=note)
    others = values[1:][values[1:].isfinite()]
    baseline, deviation = (
        (float(others.mean()), float(others.std())) if len(others) > 1 else (None, None)
    )
    return Estimate(
        name=name,
        value=float(values[0]),
        unit=unit,
        layer=layer,
        baseline=baseline,
        spread=deviation,
        note=note,
    )


def complexity(traces: Traces) -> Estimate:
    result = lempel_ziv(traces.copies(traces.whole))
    return estimate("lempel_ziv", "", result.value, result.reason)


def criteria(traces: Traces) -> list[Estimate]:
    """Ψ, Δ and Γ of the whole over its parts."""
    names = ("psi", "delta", "gamma")
    if len(traces.parts) < 2:
        return [estimate(name, "nats", None, "needs at least two parts") for name in names]
    # A surrogate whole must still be made of its parts. Independent parts with memory give Ψ > 0,
    # and that is what the baseline has to show.
    parts, axis = traces.copies(traces.parts), standardise(traces.parts.mean(0))
    slope = (axis @ traces.whole / (axis @ traces.parts.mean(0))).nan_to_num()
    fitted = slope * parts.mean(1)
    whole = fitted + traces.copies(traces.whole - fitted[0], seed=1)
    whole[0] = traces.whole
    result = emergence_criteria(parts, whole, segments=traces.segments)
    return [estimate(name, "nats", getattr(result, name), result.reason) for name in names]


def decomposition(traces: Traces, group: Group) -> tuple[PhiID | None, str | None]:
    """ΦID of a group's pairs and their surrogates, less any constants, and what was left out."""
    live = group.series[standardise(group.series).any(-1)]
    if len(live) < 2:
        return None, "fewer than two of its series vary"
    result = phiid_pairs(traces.copies(live), segments=traces.segments)
    chosen = f"from {len(live)} of {group.total} series" if len(live) < group.total else None
    return result, result.reason or chosen


def integration(layer: str, result: PhiID | None, note: str | None) -> Iterator[Estimate]:
    """Φ_R and synergy of a `decomposition`, as means over its pairs."""
    for name in ("phi_r", "synergy"):
        values = getattr(result, name).nanmean(-1) if result else None
        yield estimate(name, "nats", values, note, layer)
