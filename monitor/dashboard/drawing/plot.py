"""A canvas of cells, each 2 × 4 dots, drawn in braille or in ASCII."""

import math

import numpy as np

from monitor.dashboard.drawing.envelope import Envelope
from monitor.dashboard.drawing.look import Ints, Line, Look
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import printable

_DOT_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
# [side of the cell, first dot, stop dot] -> the bits of that stroke
_STROKES = np.array(
    [[[sum(bits[first:stop]) for stop in range(5)] for first in range(5)] for bits in _DOT_BITS],
    np.uint8,
)


def _likeness(code: int) -> str:
    """The ASCII character that looks most like a braille pattern."""
    left, right = ([row for row in range(4) if code & bits[row]] for bits in _DOT_BITS)
    if not code:
        return " "
    top, bottom = min(left + right), max(left + right)
    if bottom - top < 2:
        return '""---__'[top + bottom]
    slope = sum(left) / len(left) - sum(right) / len(right) if left and right else 0
    return "/" if slope >= 1 else "\\" if slope <= -1 else "|"


_ASCII = np.array([ord(_likeness(code)) for code in range(256)])
_BRAILLE = np.array([32, *range(0x2801, 0x2900)])


def round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)


def round_range(low: float, high: float) -> tuple[float, float]:
    """Round numbers that enclose `low` and `high`, so that an axis seldom moves."""
    if high - low <= 1e-6 * abs(high) + 1e-30:
        margin = abs(high) / 10 or 1.0
        low, high = low - margin, high + margin
    step = round_step((high - low) / 10)
    return math.floor(low / step) * step, math.ceil(high / step) * step


class Plot:
    def __init__(self, look: Look, width: int, height: int, low: float, high: float) -> None:
        self.look = look
        self.width, self.height = width, height
        self.low, self.high = low, high
        self.glyphs: Ints = np.full((height, width), 32, np.int32)
        self.inks: Ints = np.full((height, width), Ink.FAINT, np.int32)
        self.grounds: Ints = np.full((height, width), Ink.PAPER, np.int32)
        self._cell_tops = 4 * np.arange(height)[:, None]

    def row_of(self, value: float) -> int:
        return int(self._dots(np.array(value))) // 4

    def row_values(self) -> np.ndarray:
        """The value in the middle of each row."""
        places = (4 * np.arange(self.height) + 1.5) / (4 * self.height - 1)
        return self.high - places * (self.high - self.low)

    def _dots(self, values: np.ndarray) -> np.ndarray:
        last = 4 * self.height - 1
        places = np.rint((self.high - values) * (last / (self.high - self.low)))
        return np.asarray(np.fmin(np.fmax(places, 0), last), np.intp)

    def trace(self, envelope: Envelope, ink: int | Ints, *, faint: bool = False) -> None:
        """Draw a line over what is there. `ink` may vary by row or by column."""
        top = self._dots(envelope.high)
        stop = np.where(np.isnan(envelope.low), 0, self._dots(envelope.low) + 1)
        first, stop = (np.minimum(np.maximum(y - self._cell_tops, 0), 4) for y in (top, stop))
        codes = (
            _STROKES[0][first[:, ::2], stop[:, ::2]] | _STROKES[1][first[:, 1::2], stop[:, 1::2]]
        )
        drawn = codes != 0
        glyphs = (ord(".") if faint else _ASCII[codes]) if self.look.ascii else _BRAILLE[codes]
        np.copyto(self.glyphs, glyphs, where=drawn)
        np.copyto(self.inks, ink, where=drawn)

    def shade(self, band: Envelope, ink: int) -> None:
        """Colour the ground of a band. Without colour, dots mark its edges."""
        if not self.look.colour:
            for edge in band:
                dotted = np.where(np.arange(len(edge)) % 4, np.nan, edge)
                self.trace(Envelope(dotted, dotted), Ink.RULE, faint=True)
            return
        low, high = np.fmin(band.low[::2], band.low[1::2]), np.fmax(band.high[::2], band.high[1::2])
        middles = self.row_values()[:, None]
        inside = (middles >= low) & (middles <= high)
        # A band that is thinner than a row still shows, in the row of its centre.
        inside |= (self._cell_tops // 4 == self._dots((low + high) / 2) // 4) & ~np.isnan(low)
        self.grounds[inside] = ink

    def rule(self, value: float, ink: int = Ink.RULE) -> None:
        """A dotted line across, at `value`."""
        row, dot = divmod(int(self._dots(np.array(value))), 4)
        self.glyphs[row, ::2] = ord(".") if self.look.ascii else 0x2800 + _DOT_BITS[0][dot]
        self.inks[row] = ink

    def upright(self, column: int, glyph: str, ink: int) -> None:
        """A line from top to bottom, behind what is there."""
        free = (self.glyphs[:, column] == 32) | (self.inks[:, column] == Ink.RULE)
        self.glyphs[free, column] = ord(printable(glyph, self.look.ascii))
        self.inks[free, column] = ink

    def cursor(self, column: int) -> None:
        self.grounds[:, column] = Ink.CURSOR
        if not self.look.colour:
            self.upright(column, "│", Ink.TEXT)

    def write(self, row: int, column: int, text: str, ink: int) -> None:
        """Put the dashboard's own single-cell characters, as far as they fit."""
        codes = [ord(char) for char in printable(text, self.look.ascii)][: self.width - column]
        self.glyphs[row, column : column + len(codes)] = codes
        self.inks[row, column : column + len(codes)] = ink

    def lines(self) -> list[Line]:
        return self.look.grid(self.glyphs, self.inks, self.grounds)
