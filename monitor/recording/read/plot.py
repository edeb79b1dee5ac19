"""Draws a recording's Φ over the run, with the loss below it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import nan

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monitor.config.settings import Levels
from monitor.recording.read.tables import LoggedRow, printable
from monitor.records import DIAGNOSES, Event, Level, Reading, StreamKey

_MUTED = "0.45"


@dataclass
class _Curve:
    """Points of one quantity of one stream."""

    points: list[tuple[int, float, float, float, bool, bool]] = field(default_factory=list)
    """Cycle, step, value, smoothed value, whether it was redone, and whether a gap precedes it."""

    def add(self, row: Reading | LoggedRow, value: float, smooth: float, gap: bool) -> None:
        step = nan if row.step is None else row.step
        self.points.append((row.cycle, step, value, smooth, row.redone, gap))

    def draw(self, axes: Axes, by_step: bool, colour: str, label: str) -> None:
        cycle, step, value, smooth, redone, gap = np.array(self.points, float).T
        x = step if by_step else cycle
        turns = (np.diff(x) < 0) | (np.diff(redone) != 0) | (gap[1:] != 0)
        table = np.insert([x, value, smooth, redone], np.flatnonzero(turns) + 1, nan, axis=1)
        x, value, smooth, redone = table
        axes.plot(x, value, color=colour, alpha=0.25, linewidth=0.8)
        axes.plot(x, np.where(redone == 0, smooth, nan), color=colour, label=label)
        if (redone == 1).any():
            again = np.where(redone == 1, smooth, nan)
            axes.plot(x, again, "--", color=colour, label=f"{label}, redone")
        around = np.isnan(np.r_[nan, x, nan])
        if (alone := around[:-2] & around[2:] & ~np.isnan(x)).any():
            axes.plot(x[alone], smooth[alone], ".", color=colour)


def plot(
    rows: Iterable[Reading | LoggedRow], events: Iterable[Event], levels: Levels, title: str
) -> Figure:
    """By step if every stream has steps, and otherwise by cycle."""
    phi, loss = defaultdict[StreamKey, _Curve](_Curve), defaultdict[StreamKey, _Curve](_Curve)
    steps: dict[StreamKey, dict[int, int]] = defaultdict(dict)
    requests: dict[StreamKey, dict[str | None, _Curve]] = defaultdict(dict)
    for row in rows:
        if isinstance(row, Reading):
            curve = requests[row.key].setdefault(row.request, _Curve())
            curve.add(row, row.phi, row.phi_ema, row.gap or not curve.points)
        if (value := row.scalars.get("loss")) is not None:
            loss[row.key].add(row, value, value, False)
        if row.step is not None:
            steps[row.key][row.cycle] = row.step
    for key, curves in requests.items():  # Each request is a line of its own.
        phi[key].points = [point for curve in curves.values() for point in curve.points]
    keys = list(phi | loss)
    by_step = bool(keys) and all(key in steps for key in keys)

    figure = pyplot.figure(figsize=(9, 4 + bool(loss)), layout="constrained")
    ratios = [3, 1.2][: 1 + bool(loss)]
    panels = figure.subplots(len(ratios), sharex=True, squeeze=False, height_ratios=ratios)[:, 0]
    for axes, curves_of, name in zip(panels, (phi, loss), ("Φ", "loss"), strict=False):
        axes.set_ylabel(name)
        for key, curve in curves_of.items():
            label = _literal(f"{key.run} / {key.stream}")
            curve.draw(axes, by_step, f"C{keys.index(key) % 10}", label)
    _draw_levels(panels[0], levels)
    _draw_events(panels[0], events, steps if by_step else None)
    panels[0].set_title(_literal(title))
    if panels[0].get_legend_handles_labels()[0]:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    panels[-1].set_xlabel("step" if by_step else "cycle")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _draw_levels(axes: Axes, levels: Levels) -> None:
    """The thresholds that lie within the range of the data."""
    low, high = axes.get_ylim()
    for level, threshold in zip(list(Level)[1:], levels.thresholds, strict=True):
        if low <= threshold <= high:
            axes.axhline(threshold, color=_MUTED, linewidth=0.6, linestyle=":")
            place = axes.get_yaxis_transform()
            axes.text(0.005, threshold, level, color=_MUTED, size=7, va="bottom", transform=place)


def _draw_events(
    axes: Axes, events: Iterable[Event], steps: dict[StreamKey, dict[int, int]] | None
) -> None:
    places = [
        event.cycle if steps is None else steps[event.key].get(event.cycle, event.step)
        for event in events
        if event.kind in DIAGNOSES and event.severity != "info"
    ]
    if known := [place for place in places if place is not None]:
        height = axes.get_xaxis_transform()
        axes.vlines(known, 0, 1, "crimson", linewidth=0.8, label="event", transform=height)


def _literal(text: str) -> str:
    """matplotlib would read a pair of dollar signs as mathematics."""
    return printable(text).replace("$", r"\$")
