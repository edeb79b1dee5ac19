"""The inks, and their colours in each theme. No meaning rests on red against green."""

from enum import IntEnum

import numpy as np

SHADES = 24
TINTS = 4


class Ink(IntEnum):
    """An index into a theme's colours. Some are the first of a run: add a level's rank, say."""

    PAPER = 0
    PANEL = 1
    CURSOR = 2
    NOISE = 3
    RULE = 4
    FAINT = 5
    MUTED = 6
    TEXT = 7
    ACCENT = 8
    WARNING = 9
    ERROR = 10
    LEVEL = 11
    BAND = 15
    OVERLAY = 19
    HEAT = 23
    PHI = HEAT + SHADES
    """For each level in turn, `TINTS` steps from a pale form of its colour to the full one."""


# The greys are nearly neutral, or a 256-colour terminal would round them to teal.
_THEMES = {
    "dark": {
        "plain": "101216 20232a 363b45 2c3038 3b404a 687182 9aa1ae e4e6ea 7cc4ff ffc857 ff7b8a",
        "levels": "8f9fd8 4cc3ea ffc24b ff85d0",
        "overlays": "f2f2f2 b79cff ff9960 5fe0c8",
        # After matplotlib's magma (Smith and van der Walt, CC0), lifted off the background.
        "heat": "181a20 2c115f 721f81 b73779 f1605d feb078 fcfdbf",
    },
    "light": {
        "plain": "fcfcfc ecedef d5d8dd dfe1e5 c5c8cf 858d9a 5a6270 20232a 0b62c4 9a6200 c0213f",
        "levels": "56639e 0077a8 9c6100 b8238a",
        "overlays": "30343c 6f42d8 bd4a08 00806e",
        "heat": "f3f2ee fdd9a0 fb9a6b e0526a a1307e 59157e 180f3d",
    },
}
_BAND_TINT = 0.085


def colours(theme: str) -> list[str]:
    """The theme's colours as `#rrggbb`, in the order of `Ink`."""
    plain, levels, overlays, heat = (
        np.array([list(bytes.fromhex(code)) for code in codes.split()], float)
        for codes in _THEMES[theme].values()
    )
    bands = plain[Ink.PAPER] + _BAND_TINT * (levels - plain[Ink.PAPER])
    tints = [np.linspace((level + plain[Ink.MUTED]) / 2, level, TINTS) for level in levels]
    table = np.concatenate([plain, levels, bands, overlays, _ramp(heat), *tints])
    return ["#" + bytes(colour).hex() for colour in table.round().astype(np.uint8)]


def _ramp(stops: np.ndarray) -> np.ndarray:
    places = np.linspace(0, len(stops) - 1, SHADES)
    return np.stack([np.interp(places, range(len(stops)), channel) for channel in stops.T], 1)
