"""The page that `phi-monitor diff -o` writes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from monitor.analysis.report import html
from monitor.analysis.report.canvas import ACCENT, INK, MUTED, WARM, WIDTH, head_grid, svg
from monitor.diff import wording
from monitor.diff.comparison import Comparison
from monitor.signals import SIGNALS

_MOST_ROWS = 40
_LEAST_SCALE = 3.0
"""In units of noise, so that the heatmap of two runs that are alike is pale."""


def render(title: str, comparisons: Sequence[Comparison]) -> str:
    return html.fill(
        "diff.html",
        title=title,
        comparisons=comparisons,
        words=wording,
        most_rows=_MOST_ROWS,
        plot=svg,
        heatmap=_heatmap,
        curves=_curves,
    )


def _heatmap(figure: Figure, comparison: Comparison) -> None:
    """Each head's change, with a frame around those that are beyond noise."""
    top = max(_LEAST_SCALE, float(np.abs(comparison.change).max()))
    grid = head_grid(
        figure,
        comparison.change,
        comparison.layers,
        comparison.heads,
        colours="PuOr_r",
        limits=(-top, top),
        written="{:+z.1f}",
        label="B less A, in σ",
    )
    for index in np.flatnonzero(comparison.beyond):
        x, y = grid.cells[index]
        grid.axes.add_patch(
            Rectangle((x - 0.46, y - 0.44), 0.92, 0.88, fill=False, color=INK, lw=1)
        )


def _curves(figure: Figure, comparison: Comparison) -> None:
    """The signals that differ most, on both sides."""
    count = len(comparison.curves)
    rows = (count + 1) // 2
    figure.set_size_inches(WIDTH, 0.4 + 2.0 * rows)
    for index, curve in enumerate(comparison.curves, 1):
        axes = figure.add_subplot(rows, min(2, count), index)
        style = "-" if len(curve.x) > 1 else "o"
        axes.plot(curve.x, curve.first, style, color=ACCENT, linewidth=1.1, label="A")
        axes.plot(curve.x, curve.second, style, color=WARM, linewidth=1.1, label="B")
        axes.axvline(curve.onset, color=MUTED, linestyle=":", linewidth=1, label="they part")
        signal = SIGNALS[curve.difference.signal]
        axes.set_title(f"{wording.head_label(curve.difference)} {signal.label}")
        axes.set(
            xlabel="token" if comparison.by == "position" else comparison.by, ylabel=signal.unit
        )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
