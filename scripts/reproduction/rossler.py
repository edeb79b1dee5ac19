"""The ordinal network of the Rössler system on its way into chaos (Varley 2020)."""

import numpy as np

from monitor.measures.emergence.ordinal import ordinal_partition
from scripts.reproduction import systems

DIM, LAG = 6, 8
# A periodic orbit's peaks take a few heights, and a chaotic one's fill a range.
PEAK_RESOLUTION, MOST_PERIODIC_HEIGHTS = 0.02, 24


def peaks(x):
    """The heights of the local maxima, each from the parabola through its three samples."""
    before, at, after = x[:-2], x[1:-1], x[2:]
    top = (at > before) & (at >= after)
    return at[top] - (after - before)[top] ** 2 / (8 * (before - 2 * at + after)[top])


def run(figure):
    figure.set_size_inches(9, 7)
    a = np.linspace(0.37, 0.43, 61)
    series = systems.rossler(a)
    chains = [ordinal_partition(x, DIM, LAG).information for x in series]
    heights = [peaks(x) for x in series]
    chaotic = np.array(
        [len(np.unique(h // PEAK_RESOLUTION)) > MOST_PERIODIC_HEIGHTS for h in heights]
    )

    orbit, *panels = figure.subplots(4, sharex=True, height_ratios=[2, 1, 1, 1])
    for value, height in zip(a, heights, strict=True):
        orbit.plot(np.full(len(height), value), height, ".", color="0.2", markersize=1)
    orbit.set(ylabel="peaks of x")
    yield f"| Mean | Periodic ({(~chaotic).sum()}) | Chaotic ({chaotic.sum()}) | r with a |"
    yield "|---|---|---|---|"
    labels = {"determinism": "determinism", "degeneracy": "degeneracy", "ei": "EI, bits"}
    for axes, (field, label) in zip(panels, labels.items(), strict=True):
        values = np.array([float(getattr(chain, field)) for chain in chains])
        axes.plot(a, values, color="0.75")
        axes.plot(a[~chaotic], values[~chaotic], "o", markersize=4, label="periodic")
        axes.plot(a[chaotic], values[chaotic], "x", markersize=4, label="chaotic")
        axes.set(ylabel=label)
        yield (
            f"| {label} | {values[~chaotic].mean():.3f} | {values[chaotic].mean():.3f} | "
            f"{np.corrcoef(a, values)[0, 1]:+.2f} |"
        )
    panels[0].legend(loc="lower left", ncols=2)
    panels[-1].set(xlabel="a")
