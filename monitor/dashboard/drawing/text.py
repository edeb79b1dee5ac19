"""Makes any text safe to put in cells, and writes numbers as people read them."""

import unicodedata
from functools import lru_cache

from monitor.signals import SIGNALS

_LONGEST = 2000
_ASCII = str.maketrans(
    dict(zip("─│┃┊·…×−–▲▼◆●○■▶◀‖━█░▏▎▍▌▋▊▉“”↑↓", '-||:-~x--^v*o.#><|=#.   ####""^v', strict=True))
    | dict(zip("▁▂▃▄▅▆▇", "_.-=+*%", strict=True))
    | {"Φ": "Phi", "Ψ": "Psi", "Δ": "Delta", "Γ": "Gamma", "σ": "sd", "±": "+-"}
    | {"∞": "o", "▒": ":", "→": "->", "←": "<-"}
)
# Terminals disagree on the width of emoji that are joined, toned or switched to pictures.
_UNSURE_WIDTH = dict.fromkeys([0x200C, 0x200D, 0x20E3, 0xFE0E, 0xFE0F, *range(0x1F3FB, 0x1F400)])

_LABELS = {name: signal.label for name, signal in SIGNALS.items()} | {
    "share": "share of Φ",
    "shift": "shift score",
    "cross_modal": "cross-modal Φ",
    "spread": "spread of Φ",
    "phi_r": "Φ_R",
    "phi_ff": "Φ_ff",
    "ei_parts": "EI parts",
    "psi": "Ψ",
    "lempel_ziv": "Lempel–Ziv",
}
_UNITS = {name: signal.unit for name, signal in SIGNALS.items()} | {"share": "%", "difference": "σ"}


@lru_cache(4096)
def printable(text: str, ascii: bool = False) -> str:
    """`text` with control characters spelled out, as in `\\n` and `\\x1b`."""
    text = text[:_LONGEST].translate(_UNSURE_WIDTH)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _spell(char) for char in text)
    return text.translate(_ASCII).encode("ascii", "backslashreplace").decode() if ascii else text


def _spell(char: str) -> str:
    return " " if unicodedata.category(char) == "Zs" else char.encode("unicode_escape").decode()


def label(measure: str) -> str:
    return _LABELS.get(measure, measure)


def unit(measure: str) -> str:
    """What follows a figure: a sign such as `%` at once, and a word after a space."""
    name = _UNITS.get(measure, "")
    return f" {name}" if len(name) > 1 else name


def series_label(name: str, logged: bool) -> str:
    """The user's scalars keep their own names."""
    if name.startswith("probe/"):
        return f"mean layer {label(name.removeprefix('probe/'))}"
    return name if logged else label(name)


def series_figure(name: str, logged: bool, value: float | None) -> str:
    return number(value) + ("" if logged else unit(name))


def token_name(text: str | None, position: int) -> str:
    """A token on its own: quoted if it is only white space, by position if it has no text."""
    return f"#{position}" if not text else text.strip(" ") or "“ ”"


def number(value: float | None, sign: str = "") -> str:
    """Three decimals for a value near 1, and three or four digits for any other."""
    if value is None or value != value:
        return "–"
    size = abs(value)
    if size and not 0.001 <= size < 1e5:
        return f"{value:{sign}.1e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return f"{value:{sign}.{3 if size < 10 else 2 if size < 100 else 0}f}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 100:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def size(count: float) -> str:
    """A number of bytes."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
