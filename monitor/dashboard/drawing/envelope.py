"""Reduces a series of any length to the columns of a chart, keeping spikes and gaps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.dashboard.state.scales import Piece
from monitor.dashboard.state.table import BLOCK, Floats, Table


class Envelope(NamedTuple):
    """The least and the greatest that a line reaches in each column; NaN where it is absent."""

    low: Floats
    high: Floats


def column_edges(left: float, right: float, count: int) -> Floats:
    """The edges of `count` columns, the first centred on `left` and the last on `right`."""
    return left + (np.arange(count + 1) - 0.5) * (right - left) / max(1, count - 1)


class Columns:
    """Sorts a table's rows into columns. Of `pieces`, there is at least one."""

    def __init__(self, table: Table, pieces: Sequence[Piece]) -> None:
        self._parts = [_PieceColumns(table, piece) for piece in pieces]

    def reduce(self, how: np.ufunc, column: str) -> Floats:
        """`how`, which passes over NaN, over the rows of each column."""
        return np.asarray(how.reduce([part.reduce(how, column) for part in self._parts]))

    def envelope(self, column: str) -> Envelope:
        """The line through a column. A row that is `broken` is not joined to the row before."""
        lows, highs = zip(*(part.envelope(column) for part in self._parts), strict=True)
        return Envelope(np.fmin.reduce(lows), np.fmax.reduce(highs))

    def last_rows(self) -> NDArray[np.intp]:
        """The last row up to the end of each column, or else the first."""
        first, *later = self._parts
        stops = first.starts
        for part in later:
            stops = np.where(part.starts > part.starts[0], part.starts, stops)
        return np.maximum(stops[1:] - 1, 0)


class _PieceColumns:
    def __init__(self, table: Table, piece: Piece) -> None:
        self.count = len(piece.edges) - 1
        self._table = table
        self._edges, self._inside = piece.edges, piece.inside
        self.starts = table["cycle"].searchsorted(self._edges)
        """The first row at or after each edge."""
        rows = np.diff(self.starts)
        self._filled = np.flatnonzero(rows)
        # Block summaries will do where that moves nothing by more than half a column.
        inner = rows[self._filled[0] + 1 : self._filled[-1]] if len(self._filled) else rows[:0]
        self._coarse = len(inner) > 0 and inner.min() >= 2 * BLOCK
        # A block at either end of the piece must hold no rows of another piece.
        self._coarse &= piece.inside[0] or self.starts[0] == 0
        self._coarse &= piece.inside[-1] or self.starts[-1] == len(table)

    def reduce(self, how: np.ufunc, column: str) -> Floats:
        result = np.full(self.count, np.nan)
        starts, stop = self.starts[self._filled], self.starts[-1]
        if self._coarse:
            blocks = self._table.summary(column, how)[: -(-stop // BLOCK)]
            result[self._filled] = how.reduceat(blocks, starts // BLOCK)
        elif len(starts):
            result[self._filled] = how.reduceat(self._table[column][:stop], starts)
        return result

    def envelope(self, column: str) -> Envelope:
        low, high = self.reduce(np.fmin, column), self.reduce(np.fmax, column)
        cycles, values = self._table["cycle"], self._table[column]
        if len(values) < 2:
            return Envelope(low, high)
        after = np.minimum(np.maximum(self.starts, 1), len(values) - 1)
        x0, x1 = cycles[after - 1], cycles[after]
        y0, y1 = values[after - 1].astype(float), values[after]
        crossing = y0 + (y1 - y0) * (self._edges - x0) / np.maximum(x1 - x0, 1)
        broken = (after != self.starts) | (self._table["broken"][after] > 0)
        crossing[broken | ~self._inside] = np.nan
        return Envelope(
            np.fmin(low, np.fmin(crossing[:-1], crossing[1:])),
            np.fmax(high, np.fmax(crossing[:-1], crossing[1:])),
        )


def extremes(envelopes: list[Envelope]) -> tuple[float, float] | None:
    """The least and the greatest value in any of `envelopes`."""
    if not envelopes:
        return None
    low = float(np.fmin.reduce(np.concatenate([envelope.low for envelope in envelopes])))
    high = float(np.fmax.reduce(np.concatenate([envelope.high for envelope in envelopes])))
    return None if low != low else (low, high)
