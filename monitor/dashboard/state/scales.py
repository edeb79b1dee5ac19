"""Where a stream's cycles lie on the charts' horizontal axis: at their own number, or by step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.dashboard.state.table import Floats, Table

MOST_PASSES = 64
_FAR = float(2**52)


class Piece(NamedTuple):
    """Consecutive cycles that run from left to right on a chart."""

    edges: Floats
    """The cycle at each edge between columns, held within the piece."""
    inside: NDArray[np.bool_]
    """Whether each edge falls within the piece."""
    superseded: bool = False
    """The stream went back later, and ran these steps again."""


class CycleScale:
    unit = "cycle"

    def position(self, cycle: float) -> float:
        return cycle

    def number(self, cycle: int) -> int:
        """What the axis calls this cycle."""
        return cycle

    def cycle_at(self, position: float) -> int:
        return round(position)

    def bounds(self, first: int, last: int) -> tuple[float, float]:
        """The least and the greatest position of the cycles from `first` to `last`."""
        return first, last

    def pieces(self, edges: Floats) -> list[Piece]:
        """The cycles between `edges`, which are rising positions."""
        return [Piece(edges, np.ones(len(edges), bool))]


class StepScale:
    """The cycles of one step are spread evenly from its number towards the next number.

    A pass is a stretch in which the step never goes back. A resumed run has several.
    """

    unit = "step"

    def __init__(self, capacity: int) -> None:
        self.table = Table(capacity, last=np.float64, step=np.float64)
        """A row for each step, with its first cycle and its last."""
        self._newest: tuple[int, int, int] | None = None
        self._starts: list[int] = []
        """The first cycle of each pass."""

    @property
    def usable(self) -> bool:
        """A count that keeps starting again, such as the batch of an epoch, makes no axis."""
        return 0 < len(self._starts) <= MOST_PASSES

    def add(self, cycle: int, step: int | None) -> None:
        """A second step for the newest cycle replaces the first."""
        if step is None or abs(step) > _FAR or (self._newest and cycle < self._newest[1]):
            return
        first = cycle
        if self._newest and cycle == self._newest[1] and step != self._newest[2]:
            self._retract()
        if self._newest and step == self._newest[2]:
            first = self._newest[0]
            self.table.pop()
        elif (not self._newest or step < self._newest[2]) and len(self._starts) <= MOST_PASSES:
            self._starts.append(cycle)
        self._newest = first, cycle, step
        self.table.append(*self._newest)

    def forget_before(self, cycle: int) -> None:
        self.table.keep(len(self.table) - self.table.row_at(cycle))

    def position(self, cycle: float) -> float:
        row = self.table.row_at(cycle)
        cycles, positions = self._knots(np.array([row, min(row + 1, len(self.table) - 1)]))
        rising = positions >= positions[0]
        return float(np.interp(cycle, cycles[rising], positions[rising]))

    def number(self, cycle: int) -> int:
        return int(self.table["step"][self.table.row_at(cycle)])

    def cycle_at(self, position: float) -> int:
        """The nearest cycle, in the last pass that reaches back to `position`."""
        steps, passes = self.table["step"], self._passes()
        rows = next((rows for rows in passes[::-1] if steps[rows.start] <= position), passes[0])
        return round(self._cycles(rows, np.array([position])).item())

    def bounds(self, first: int, last: int) -> tuple[float, float]:
        starts = [cycle for cycle in self._starts if first < cycle <= last]
        ends = [self.position(cycle - 1) for cycle in starts]
        return min(map(self.position, [first, *starts])), max([self.position(last), *ends])

    def pieces(self, edges: Floats) -> list[Piece]:
        cycles, steps = self.table["cycle"], self.table["step"]
        pieces, redone_from, end = [], np.inf, _FAR
        for rows in self._passes()[::-1]:
            # Cycles from before the first step stand at it, unless their steps were forgotten.
            first = cycles[rows.start]
            start = -0.5 if first == self._starts[0] else first - 0.5
            at = self._cycles(rows, edges, -1, 2 * _FAR)
            row = rows.start + int(steps[rows].searchsorted(redone_from))
            cut = start if row == rows.start else cycles[row] - 0.5 if row < rows.stop else end
            for low, high, superseded in (cut, end, True), (start, cut, False):
                if low < high:
                    pieces.append(Piece(at.clip(low, high), (low < at) & (at < high), superseded))
            redone_from, end = min(redone_from, steps[rows.start]), start
        return pieces[::-1]

    def _retract(self) -> None:
        """Forget the newest cycle."""
        assert self._newest
        first, last, step = self._newest
        self.table.pop()
        if first < last:
            self.table.append(first, last - 1, step)
        elif self._starts[-1] == first:
            self._starts.pop()
        self._newest = None
        if len(table := self.table):
            self._newest = table.last, int(table["last"][-1]), int(table["step"][-1])

    def _passes(self) -> list[slice]:
        """The rows of each pass that is still held."""
        starts = self.table["cycle"].searchsorted(np.array(self._starts, float)).tolist()
        stops = [*starts[1:], len(self.table)]
        return [slice(*rows) for rows in zip(starts, stops, strict=True) if rows[0] < rows[1]]

    def _knots(self, rows: NDArray[np.integer]) -> tuple[Floats, Floats]:
        """The first and the last cycle of each of these steps, and their positions."""
        rows = np.unique(rows)
        first, last, step = (self.table[name][rows] for name in ("cycle", "last", "step"))
        end = step + (last - first) / (last - first + 1)
        return np.stack([first, last], 1).ravel(), np.stack([step, end], 1).ravel()

    def _cycles(
        self, rows: slice, positions: Floats, left: float | None = None, right: float | None = None
    ) -> Floats:
        """The cycles at `positions` in one pass, with `left` and `right` beyond its ends."""
        after = rows.start + self.table["step"][rows].searchsorted(positions, "right")
        cycles, known = self._knots(np.r_[after - 1, after].clip(rows.start, rows.stop - 1))
        return np.asarray(np.interp(positions, known, cycles, left, right))


Scale = CycleScale | StepScale
BY_CYCLE = CycleScale()
