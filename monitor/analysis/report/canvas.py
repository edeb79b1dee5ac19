"""The look that all plots share, and a plot as inline SVG."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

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
