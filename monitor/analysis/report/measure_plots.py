"""Plots of the measures over time, each with its baseline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Patch, Rectangle
from numpy.typing import NDArray

from monitor.analysis.chains import Macro, Network
from monitor.analysis.findings import Findings, Squeezed
from monitor.analysis.report.canvas import (
    ACCENT,
    BASELINE,
    INK,
    MUTED,
    RULE,
    WARM,
    WIDTH,
    label_layers,
    write_in_cell,
)
from monitor.analysis.wording import STANDS_OUT, scale, verdict, written
from monitor.records import Estimate

_NODE = 0.2


def layers(figure: Figure, findings: Findings) -> None:
    """Φ_R and synergy by layer, and the sixteen atoms."""
    figure.set_size_inches(WIDTH, 3.3)
    *panels, lattice = figure.subplots(1, 3, width_ratios=[1.15, 1.15, 1])
    for axes, name, title in zip(panels, ("phi_r", "synergy"), ("Φ_R", "Synergy"), strict=True):
        rows = [row for row in findings.layers if row.name == name]
        _beside_baselines(axes, rows)
        axes.set_title(f"{title}, nats")
        if findings.layer_names:
            label_layers(axes.xaxis, findings.layer_names)
        else:
            axes.set_xticks([0], ["pairs of columns"])
    _atoms(lattice, findings.atoms)


def _beside_baselines(axes: Axes, rows: Sequence[Estimate]) -> None:
    value, mean, deviation = np.array([(r.value, r.baseline, scale(r)) for r in rows], float).T
    x, reach = np.arange(len(rows)), STANDS_OUT * deviation
    axes.bar(x, 2 * reach, 0.7, bottom=mean - reach, color=BASELINE, alpha=0.4, linewidth=0)
    axes.hlines(mean, x - 0.35, x + 0.35, color=MUTED, linewidth=1)
    faces = ["white" if verdict(row) == "within" else ACCENT for row in rows]
    axes.scatter(x, value, 34 if len(rows) < 30 else 12, faces, edgecolors=ACCENT, zorder=3)
    axes.use_sticky_edges = False
    axes.axhline(0, color=RULE, linewidth=0.8)
    axes.set_xlim(-0.8, len(rows) - 0.2)
    axes.grid(axis="y")


def _atoms(axes: Axes, atoms: Sequence[Estimate]) -> None:
    value, mean = np.array([(row.value, row.baseline) for row in atoms], float).T.reshape(2, 4, 4)
    excess = np.nan_to_num(value - mean)
    most = 1.8 * max(abs(excess).max(), 0.02)
    axes.pcolormesh(excess, cmap="RdBu", vmin=-most, vmax=most, edgecolors="white", linewidth=1.5)
    for index, row in enumerate(atoms):
        x, y = index % 4 + 0.5, index // 4 + 0.5
        axes.text(x, y - 0.13, written(row.value), ha="center", va="center", size=9)
        axes.text(x, y + 0.2, written(row.baseline), ha="center", va="center", size=7.5, alpha=0.6)
    _label_grid(axes, ["red.", "x", "y", "syn."])
    axes.set_title("The 16 atoms, nats")


def _label_grid(axes: Axes, names: Sequence[str]) -> None:
    middles = np.arange(len(names)) + 0.5
    axes.set_xticks(middles, names)
    axes.set_yticks(middles, names)
    axes.set(xlabel="to", ylabel="from", ylim=(len(names), 0), xlim=(0, len(names)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def grouping(figure: Figure, macro: Macro, gains: Sequence[Estimate]) -> None:
    """The chain with its groups outlined, the macro chain, and the gain in EI."""
    figure.set_size_inches(WIDTH, 3.5)
    fine, coarse, gain = figure.subplots(1, 3, width_ratios=[1.25, 1.1, 0.75])
    order = np.argsort(macro.groups, kind="stable")
    _chain(fine, np.array(macro.micro)[order][:, order], [macro.states[i] for i in order])
    fine.set_title(f"States: EI {macro.micro_ei:.2f} bits")
    letters = "ABCDEFGHI"[: len(macro.macro)]
    edges = np.cumsum([0, *np.bincount(macro.groups)])
    for letter, (start, stop) in zip(letters, pairwise(edges), strict=True):
        size = stop - start
        box = Rectangle((start, start), size, size, fill=False, ec=WARM, lw=1.4, clip_on=False)
        fine.add_patch(box)
        fine.text(len(order) + 0.15, start + size / 2, letter, color=WARM, va="center")
    _chain(coarse, np.array(macro.macro), list(letters))
    coarse.set_title(f"Groups: EI {macro.macro_ei:.2f} bits")
    _beside_baselines(gain, gains)
    gain.set_xticks([0, 1], ["of states", "in time"])
    gain.set_title("Emergence, bits")


def _chain(axes: Axes, tpm: NDArray[np.float64], names: Sequence[str]) -> None:
    axes.pcolormesh(tpm, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.8)
    for row, column in np.argwhere(tpm >= 0.05):
        share = tpm[row, column]
        write_in_cell(axes, column + 0.5, row + 0.5, f"{100 * share:.0f}", share)
    _label_grid(axes, names)
    axes.tick_params(labelsize=8.5)


def network(figure: Figure, found: Network) -> None:
    """The ordinal network, beside that of the surrogates."""
    figure.set_size_inches(WIDTH, 3.4)
    most = max(np.max(found.shares), np.max(found.baseline))
    # Rising shapes to the left and falling ones to the right, so that most moves go round.
    ring = [[0, 1, 2], [0, 2, 1], [1, 2, 0], [2, 1, 0], [2, 0, 1], [1, 0, 2]]
    turns = np.pi - np.array([ring.index(pattern) for pattern in found.patterns]) * np.pi / 3
    places = np.stack([1.35 * np.cos(turns), np.sin(turns)], 1)
    panels = (found.shares, "Measured", ACCENT), (found.baseline, "Baseline: surrogates", MUTED)
    for axes, (shares, title, colour) in zip(figure.subplots(1, 2), panels, strict=True):
        _graph(axes, places, found.patterns, np.array(shares), most, colour)
        axes.set(title=title, aspect="equal", xlim=(-2.1, 2.1), ylim=(-1.35, 1.35))
        axes.set_axis_off()


def _graph(
    axes: Axes, places: Any, patterns: list[list[int]], shares: Any, most: float, colour: str
) -> None:
    nodes = [Circle(place, _NODE, facecolor="white", edgecolor=RULE, zorder=3) for place in places]
    for node, (x, y), pattern, share in zip(nodes, places, patterns, shares.sum(1), strict=True):
        axes.add_patch(node)
        shape = x + np.array([-0.1, 0, 0.1]), y + (np.array(pattern) - 1) * 0.085
        axes.plot(*shape, "o-", color=INK, markersize=2.5, linewidth=1.1, zorder=4)
        x, y = (1.22 * x, 0.3) if abs(y) < 0.1 else (x, 1.38 * y)
        axes.text(x, y, f"{share:.0%}", color=MUTED, ha="center", va="center")
    for source, target in np.argwhere(shares > 0):
        weight = shares[source, target] / most
        edge: Patch = Circle(places[source] * 1.2, 0.17, fill=False)
        if source != target:
            edge = FancyArrowPatch(
                places[source],
                places[target],
                patchA=nodes[source],
                patchB=nodes[target],
                shrinkB=5,
                arrowstyle="-|>",
                mutation_scale=11,
                connectionstyle="arc3,rad=-0.15",
            )
        edge.set(color=colour, alpha=0.35 + 0.55 * weight, linewidth=0.5 + 4 * weight)
        axes.add_patch(edge)


def dimensions(figure: Figure, found: Squeezed) -> None:
    """The squeezer's EI and error for each number of macro dimensions."""
    figure.set_size_inches(WIDTH, 3)
    rows, x = found.dimensions, np.arange(len(found.dimensions))
    panels = {
        "EI per dimension, nats": [(row.ei_per_dimension, row.baseline_ei) for row in rows],
        "Share of the next state left unexplained": [(r.error, r.baseline_error) for r in rows],
    }
    faces = [ACCENT if row.predicts else "white" for row in rows]
    for axes, (title, pairs) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        real, surrogate = np.array(pairs, float).T
        axes.plot(x, surrogate, "D--", color=BASELINE, markersize=4, label="baseline: a surrogate")
        axes.plot(x, real, color=ACCENT, label="measured")
        axes.scatter(x, real, 40, faces, edgecolors=ACCENT, zorder=3)
        for place, row in enumerate(rows):
            if row.dimension == found.best:
                axes.axvspan(place - 0.3, place + 0.3, color=ACCENT, alpha=0.08, linewidth=0)
        axes.set_xticks(x, [f"{row.dimension}{'*' * bool(row.note)}" for row in rows])
        axes.set(title=title, xlabel="macro dimensions")
        axes.grid(axis="y")
    figure.axes[-1].set_ylim(0, max(1.05, figure.axes[-1].get_ylim()[1]))
    figure.axes[-1].legend()
