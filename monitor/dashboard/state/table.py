"""Rows in cycle order, held as NumPy columns of bounded length."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating]

CAPACITY = 1 << 20
BLOCK = 256
"""Rows that are written at once, and that a summary stands for."""


class Table:
    """The newest `capacity` rows, or up to an eighth more. None and infinity are held as NaN."""

    def __init__(self, capacity: int, **columns: DTypeLike) -> None:
        self.capacity = capacity
        types = {"cycle": np.float64, **columns}
        self._columns: dict[str, Floats] = {name: np.empty(0, kind) for name, kind in types.items()}
        self._held = 0
        self._pending: list[Sequence[float | None]] = []
        self._summaries: dict[tuple[str, np.ufunc], Floats] = {}
        self.last = -1
        """The newest row's cycle."""

    def __len__(self) -> int:
        return self._held + len(self._pending)

    def __getitem__(self, name: str) -> Floats:
        self._flush()
        return self._columns[name][: self._held]

    @property
    def first(self) -> int:
        return int(self["cycle"][0]) if len(self) else 0

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def append(self, cycle: int, *values: float | None) -> None:
        """Add a row, its values in the order of the columns."""
        self.last = cycle
        self._pending.append((cycle, *values))
        if len(self._pending) >= BLOCK:
            self._flush()

    def pop(self) -> None:
        """Remove the newest row."""
        if self._pending:
            self._pending.pop()
        else:
            self._held, self._summaries = self._held - 1, {}
        if self._pending:
            self.last = int(self._pending[-1][0] or 0)
        else:
            self.last = int(self._columns["cycle"][self._held - 1]) if self._held else -1

    def row_at(self, value: float, column: str = "cycle") -> int:
        """The last row whose rising `column` is at most `value`, or else the first."""
        return max(0, int(self[column].searchsorted(value, "right")) - 1)

    def value(self, column: str, row: int) -> float | None:
        value = float(self[column][row])
        return None if value != value else value

    def summary(self, column: str, how: np.ufunc) -> Floats:
        """`how` over each `BLOCK` rows. Only the blocks that have changed are reduced again."""
        values = self[column]
        known = self._summaries.get((column, how), values[:0])[:-1]
        rest = values[len(known) * BLOCK :]
        fresh = how.reduceat(rest, np.arange(0, len(rest), BLOCK))
        self._summaries[column, how] = summary = np.concatenate([known, fresh])
        return summary

    def keep(self, rows: int) -> None:
        """Forget all but the newest `rows`, and give their memory back."""
        self._flush()
        rows = min(rows, self._held)
        self._move(rows, rows)

    def _flush(self) -> None:
        if not self._pending:
            return
        block = np.array(self._pending, np.float64)
        block[~(np.abs(block) <= np.finfo(np.float32).max)] = np.nan
        self._pending = []
        if self._held + len(block) > len(self._columns["cycle"]):
            kept = min(self._held, self.capacity)
            self._move(kept, min(2 * kept, self.capacity * 9 // 8) + BLOCK)
        for column, values in zip(self._columns.values(), block.T, strict=True):
            column[self._held : self._held + len(block)] = values
        self._held += len(block)

    def _move(self, rows: int, room: int) -> None:
        for name, old in self._columns.items():
            new = self._columns[name] = old if len(old) == room else np.empty(room, old.dtype)
            new[:rows] = old[self._held - rows : self._held]
        self._held, self._summaries = rows, {}
