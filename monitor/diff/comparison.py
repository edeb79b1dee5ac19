"""Compares two streams: where they part, and which heads differ."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.diff.alignment import AlignedBy, Alignment, align
from monitor.diff.series import COMPARED, HeadSeries, Place
from monitor.diff.statistics import FEW_SAMPLES, Contrast, bin_pairs, contrast
from monitor.errors import InputError
from monitor.labels import layer_number
from monitor.records import Event, LayerNumber, StreamKey

TOLERANCE = 1.0
"""By default a head differs once it has moved further than it varies by itself."""
_MOST_CURVES = 4


class Difference(Struct, frozen=True, kw_only=True, tag_field="type", tag=str.lower):
    """One head that differs beyond noise, by the signal that differs most."""

    layer: LayerNumber | None
    head: int | None
    signal: str
    """`invalid_frame` if only one side's attention stopped being numbers."""
    change: float | None
    """B less A, in units of the head's noise."""
    a: float | None = None
    b: float | None = None
    """Each side's mean, in the signal's unit, over the stretch that differs most."""
    stream: str
    runs: tuple[str, str]
    cycle: int
    """With the three fields after it, where this head first parts. The cycle is that of A."""
    step: int | None
    request: str | None
    position: int | None


class DifferenceCurve(NamedTuple):
    """Both sides of one difference over time."""

    difference: Difference
    x: NDArray[np.int64]
    """Steps, cycles or, for generation, tokens counted through all requests."""
    first: NDArray[np.float32]
    second: NDArray[np.float32]
    onset: int
    """The `x` at which they part."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    keys: tuple[StreamKey, StreamKey]
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    by: AlignedBy
    pairs: int
    short: bool
    """The runs have too little in common to show their noise well."""
    requests: int
    span: tuple[Place, Place]
    """The first and the last reading of A that was compared."""
    unmatched: tuple[int, int]
    phi: tuple[float, float] | None
    """Each side's mean; None if they were measured by different methods."""
    other_text: Place | None
    """The first reading at which the tokens are known to differ."""
    invalid: tuple[Event | None, Event | None]
    change: NDArray[np.float32]
    """[heads]: each head's largest change, in units of its noise."""
    beyond: NDArray[np.bool_]
    """[heads]: whether it is beyond noise."""
    signals: tuple[str, ...]
    """[heads]: the signal that `change` is of."""
    differences: list[Difference]
    """Strongest first."""
    earliest: Difference | None
    """The strongest of the heads that part first."""
    parting_cycles: tuple[int, int]
    """Each side's cycle at which they part or, if they do not, at which comparing began."""
    curves: list[DifferenceCurve]


def compare(first: HeadSeries, second: HeadSeries, tolerance: float = TOLERANCE) -> Comparison:
    _check_comparable(first, second)
    alignment = align(first, second)
    ours = [first.places[index] for index in alignment.first]
    theirs = [second.places[index] for index in alignment.second]
    if alignment.by == "position":
        _check_windows(first, second, ours, theirs)
    course = bin_pairs(first.values, second.values, alignment)
    found = contrast(first.values, second.values, alignment, course, tolerance)

    beyond = np.asarray((found.score > 1).any(0))
    # A head goes by its largest change among the signals that are beyond noise, if any is.
    signals = np.where((found.score > 1) | ~beyond, np.abs(found.change), -1).argmax(0)
    change = found.change[signals, np.arange(len(signals))]
    onsets = np.where(found.score > 1, found.onset, len(ours)).min(0)
    order = [int(head) for head in np.argsort(-np.abs(change), kind="stable") if beyond[head]]
    rows = {
        head: _difference(first, second, found, signals[head], head, ours[onsets[head]], alignment)
        for head in order
    }
    parting = int(onsets.min()) if order else 0
    phi = fmean(place.phi for place in ours), fmean(place.phi for place in theirs)
    x = _axis(ours, alignment.by)
    curves = [
        DifferenceCurve(
            rows[head],
            x[course.starts],
            course.first[:, signals[head], head].copy(),
            course.second[:, signals[head], head].copy(),
            x[onsets[head]],
        )
        for head in order[:_MOST_CURVES]
    ]
    unlike = (
        a for a, b in zip(ours, theirs, strict=True) if a.text and b.text and a.text != b.text
    )
    return Comparison(
        keys=(first.key, second.key),
        layers=first.layers,
        heads=first.heads,
        by=alignment.by,
        pairs=len(ours),
        short=alignment.samples < FEW_SAMPLES,
        requests=len({place.request for place in ours}),
        span=(ours[0], ours[-1]),
        unmatched=alignment.unmatched,
        phi=phi if first.method == second.method else None,
        other_text=next(unlike, None),
        invalid=(first.invalid, second.invalid),
        change=change,
        beyond=beyond,
        signals=tuple(COMPARED[signal] for signal in signals),
        differences=[*_invalid_in_one(first, second), *rows.values()],
        earliest=rows[min(order, key=onsets.__getitem__)] if order else None,
        parting_cycles=(ours[parting].cycle, theirs[parting].cycle),
        curves=curves,
    )


def _check_comparable(first: HeadSeries, second: HeadSeries) -> None:
    if first.heads != second.heads:
        ours, theirs = (
            f"{each.name} has {len(each.heads)} × {max(each.heads)}" for each in (first, second)
        )
        raise InputError(
            f"{ours} layers × heads and {theirs}; only models of one shape can be compared"
        )
    numbers = [
        [layer_number(n, each.layers) for n in range(len(each.layers))] for each in (first, second)
    ]
    if numbers[0] != numbers[1]:
        raise InputError(
            f"{first.name} has the layers {numbers[0]} and {second.name} has {numbers[1]}; "
            "record both with the same `layers`"
        )


def _check_windows(
    first: HeadSeries, second: HeadSeries, ours: list[Place], theirs: list[Place]
) -> None:
    sizes = [max(place.tokens for place in places) for places in (ours, theirs)]
    if sizes[0] != sizes[1]:
        raise InputError(
            f"{first.name} has a window of {sizes[0]} tokens and {second.name} one of {sizes[1]}; "
            "record both with the same --window"
        )


def _difference(
    first: HeadSeries,
    second: HeadSeries,
    found: Contrast,
    signal: int,
    head: int,
    onset: Place,
    alignment: Alignment,
) -> Difference:
    layer = int(np.searchsorted(np.cumsum(first.heads), head, "right"))
    change, a, b = (
        float(f"{each[signal, head]:.5g}") for each in (found.change, found.first, found.second)
    )
    return Difference(
        layer=layer_number(layer, first.layers),
        head=head - sum(first.heads[:layer]),
        signal=COMPARED[signal],
        change=change,
        a=a,
        b=b,
        stream=first.key.stream,
        runs=(first.key.run, second.key.run),
        cycle=onset.cycle,
        step=onset.step,
        request=onset.request,
        position=onset.position if alignment.by == "position" else None,
    )


def _invalid_in_one(first: HeadSeries, second: HeadSeries) -> list[Difference]:
    """A run that has diverged gives no readings, which must not pass for agreement."""
    event = first.invalid or second.invalid
    if event is None or (first.invalid and second.invalid):
        return []
    return [
        Difference(
            layer=event.layer,
            head=event.heads[0].head if event.heads else None,
            signal=event.kind,
            change=None,
            stream=first.key.stream,
            runs=(first.key.run, second.key.run),
            cycle=event.cycle,
            step=event.step,
            request=event.request,
            position=None,
        )
    ]


def _axis(places: list[Place], by: AlignedBy) -> NDArray[np.int64]:
    values = np.array([getattr(place, by) for place in places], np.int64)
    if by != "position":
        return values
    restarts = np.where(np.diff(values) <= 0, values[:-1] + 1, 0)
    values[1:] += restarts.cumsum()
    return values
