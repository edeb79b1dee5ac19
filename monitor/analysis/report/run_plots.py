"""Plots of the run itself: Φ over its levels, and the heads behind its transitions."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monitor.analysis.report.canvas import (
    ACCENT,
    BASELINE,
    INK,
    LEVELS,
    MUTED,
    WARM,
    WIDTH,
    head_grid,
)
from monitor.analysis.steps import by_step
from monitor.analysis.subject import LevelChange, Point, Subject
from monitor.consumer.traces import segments_of
from monitor.labels import head_name
from monitor.recording.read.tables import printable
from monitor.records import Level
from monitor.signals import Signal


def course(figure: Figure, subject: Subject) -> None:
    """The series from start to end, broken at its gaps, with the loss below where there is one."""
    has_loss = any(point.loss is not None for point in subject.curve)
    figure.set_size_inches(WIDTH, 3.5 + has_loss)
    axes, *below = figure.subplots(
        1 + has_loss, sharex=True, squeeze=False, height_ratios=[3.4, 1][: 1 + has_loss]
    )[:, 0]
    steps = by_step(subject.curve)
    stepped = len(steps) > 1
    curve = steps if stepped else subject.curve
    x, low, high, smooth, loss, warming, redone = _columns(curve, stepped)
    lone = np.isnan(np.r_[np.nan, x[:-1]]) & np.isnan(np.r_[x[1:], np.nan])
    if subject.thresholds:
        _levels(axes, subject, subject.thresholds, curve)
        _marks(axes, subject, stepped)
    else:
        axes.axhline(subject.mean, color=BASELINE, linestyle="--", label="mean")
    if len(curve) < subject.samples:
        axes.fill_between(x, low, high, color=INK, alpha=0.18, linewidth=0, label="range")
    elif subject.thresholds:
        axes.plot(x, low, color=INK, alpha=0.25, linewidth=0.8, label="raw")
    label = "smoothed" if subject.thresholds else None
    axes.plot(x, np.where(warming, np.nan, smooth), color=INK, linewidth=1.3, label=label)
    axes.plot(x[lone], smooth[lone], "o", color=INK, markersize=4)
    if redone.any():
        again = np.where(redone, smooth, np.nan)
        axes.plot(x, again, ".-", color=ACCENT, linewidth=1.3, markersize=2, label="redone")
    if warming.any():
        axes.plot(x, np.where(warming, smooth, np.nan), ":", color=MUTED, label="window filling")
    axes.set_ylabel(printable(subject.quantity)[:40])
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0.2)
    for extra in below:
        drawn = ~np.isnan(loss) | np.isnan(x)
        extra.plot(x[drawn], loss[drawn], color=WARM, linewidth=1)
        extra.plot(x[lone], loss[lone], "o", color=WARM, markersize=3)
        extra.set_ylabel("loss")
    within = f", all at step {steps[0].step:,}" if steps else ""
    figure.axes[-1].set_xlabel("step" if stepped else subject.axis + within)


def _columns(curve: list[Point], stepped: bool) -> Any:
    """Position, low, high, smooth, loss, warming and redone, with a NaN where the line breaks."""
    table = np.array([(*point[:4], point.loss) for point in curve], float).T
    has_levels = any(point.level for point in curve)
    flags = np.array([(has_levels and point.level is None, point.redone) for point in curve]).T
    if stepped:
        gaps = np.flatnonzero([point.broken for point in curve[1:]]) + 1
    else:
        changes = [one.request != other.request for one, other in pairwise(curve)]
        gaps = segments_of(table[0], changes).diff().nonzero()[:, 0].numpy() + 1
    return *np.insert(table, gaps, np.nan, axis=1), *np.insert(flags, gaps, False, axis=1)


def _levels(
    axes: Axes, subject: Subject, thresholds: tuple[float, float, float], curve: list[Point]
) -> None:
    for level, (bottom, top) in zip(Level, pairwise((0, *thresholds, 1)), strict=True):
        colour = LEVELS[level]
        axes.axhspan(bottom, top, color=colour, alpha=0.08, linewidth=0)
        place = axes.get_yaxis_transform()
        axes.text(1.008, (bottom + top) / 2, level, color=colour, va="center", transform=place)
    axes.set(ylim=(0, 1), yticks=(0, *thresholds, 1))
    levelled = [point for point in curve if point.level]
    for before, point in pairwise(levelled):
        moved = point.level != before.level and point.request == before.request
        if point.level and moved and subject.transitions:
            axes.plot(point.position, 0.98, "v", color=LEVELS[point.level], markersize=6)


def _marks(axes: Axes, subject: Subject, stepped: bool) -> None:
    """The warnings, and the shuffled baseline."""
    for event in subject.events:
        place = event.step if stepped else event.cycle
        if event.severity != "info" and place is not None:
            axes.axvline(place, color=WARM, linestyle=":", linewidth=1.2)
    places = subject.steps if stepped else {cycle: cycle for cycle in subject.shuffled}
    if places:
        x, values = list(places.values()), [subject.shuffled[cycle] for cycle in places]
        label = "baseline: keys shuffled"
        axes.plot(x, values, "D", color=MUTED, mfc="white", ms=4.5, clip_on=False, label=label)


def movers(figure: Figure, change_of_level: LevelChange, layers: list[str]) -> None:
    """The heads that a transition names, against the change of all heads."""
    figure.set_size_inches(3.0, 1.6)
    axes = figure.subplots()
    moves = change_of_level.transition.heads
    rows = np.arange(len(moves))
    changes = [move.change for move in moves]
    axes.barh(rows, changes, 0.55, color=[ACCENT if change > 0 else WARM for change in changes])
    if change_of_level.usual:
        mean, deviation = change_of_level.usual
        band = mean - 2 * deviation, mean + 2 * deviation
        axes.axvspan(*band, color=BASELINE, alpha=0.35, linewidth=0, zorder=0)
        axes.axvline(mean, color=INK, linestyle="--", linewidth=0.9)
    axes.axvline(0, color=MUTED, linewidth=0.6)
    axes.set_yticks(rows, [head_name(move.layer, move.head, layers) for move in moves])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.use_sticky_edges = False
    axes.locator_params(axis="x", nbins=5)
    axes.invert_yaxis()


def heads(figure: Figure, subject: Subject, signal: Signal) -> None:
    """Each head's mean of one signal."""
    means = subject.head_means[signal.name]
    low = float(np.nanmin(means)) if signal.range[0] is None else signal.range[0]
    high = float(np.nanmax(means)) if signal.range[1] is None else signal.range[1]
    grid = head_grid(
        figure,
        means,
        subject.layers,
        subject.heads,
        colours="Blues",
        limits=(low, max(high, low + 1e-6)),
        written="{:.2f}" if max(-low, high) < 100 else "{:.3g}",
        label=", ".join(filter(None, [f"mean {signal.label}", signal.unit])),
    )
    grid.bar.ax.axhline(float(np.nanmean(means)), color=WARM, linewidth=2)
