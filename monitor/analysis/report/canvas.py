"""The look that all plots share, and a plot as inline SVG."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from monitor.labels import layer_numbers
from monitor.records import Level

INK, MUTED, RULE = "#1b2230", "#667085", "#d9dde5"
ACCENT, BASELINE, WARM = "#0b62c4", "#aab2c0", "#d0560f"
LEVELS = dict(zip(Level, ("#56639e", "#0077a8", "#a86a00", "#b8238a"), strict=True))
WIDTH = 10.0

_STYLE = {
    # Names and tokens are text, whatever dollar signs they hold, and stay text in the page.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "phi-monitor",
    "font.size": 9.5,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "grid.color": "#eceef2",
    "legend.frameon": False,
    "figure.constrained_layout.wspace": 0.06,
}


def write_in_cell(axes: Axes, x: float, y: float, text: str, darkness: float) -> None:
    axes.text(
        x, y, text, color="white" if darkness > 0.6 else INK, ha="center", va="center", size=8
    )


def label_layers(axis: Axis, names: list[str]) -> None:
    step = -(-len(names) // 12)
    axis.set_ticks(range(0, len(names), step), layer_numbers(names)[::step])
    axis.set_label_text("layer")


class HeadGrid(NamedTuple):
    axes: Axes
    bar: Colorbar
    cells: NDArray[np.intp]
    """[heads, 2]: the x and y of each head."""


def head_grid(
    figure: Figure,
    values: NDArray[np.floating],
    layers: Sequence[str],
    heads: Sequence[int],
    *,
    colours: str,
    limits: tuple[float, float],
    written: str,
    label: str,
) -> HeadGrid:
    """A heatmap of one value a head, whose longer side runs across the page."""
    most = max(heads)
    turned = most > len(heads)
    cells = np.argwhere(np.arange(most) < np.array(heads)[:, None])[:, :: -1 if turned else 1]
    grid = np.full(cells.max(0)[::-1] + 1, np.nan)
    grid[cells[:, 1], cells[:, 0]] = values
    figure.set_size_inches(WIDTH, min(4.4, 0.7 + 0.3 * len(grid)))
    axes = figure.subplots()
    image = axes.imshow(grid, colours, Normalize(*limits), aspect="auto", interpolation="none")
    for y, x in np.argwhere(np.isfinite(grid)) if grid.shape[1] <= 16 else ():
        darkness = 1 - float(np.mean(image.to_rgba(grid[y, x])[:3]))
        write_in_cell(axes, x, y, written.format(grid[y, x]), darkness + 0.12)
    across, down = axes.xaxis, axes.yaxis
    label_layers(down if turned else across, list(layers))
    (across if turned else down).set(label_text="head", ticks=range(0, most, -(-most // 16)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(image, label=label, pad=0.015, aspect=12)
    bar.ax.spines[:].set_visible(False)
    return HeadGrid(axes, bar, cells)


def svg(draw: Callable[..., None], *args: Any) -> Markup:
    """What `draw(figure, *args)` draws. matplotlib escapes the text in it."""
    # The default style first, or a user's matplotlibrc could hand names to TeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        figure = Figure(layout="constrained")
        draw(figure, *args)
        text = io.StringIO()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    markup = text.getvalue()
    return Markup(markup[markup.index("<svg") :])
