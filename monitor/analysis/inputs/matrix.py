"""Reads a transition matrix from a CSV or an NPY file: a row for each state that is left."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.analysis.inputs.cells import decimal_mark, is_number, is_text, number
from monitor.analysis.inputs.npy import open_npy
from monitor.analysis.inputs.sheet import Row, csv_rows
from monitor.analysis.wording import listed
from monitor.errors import InputError, LimitError
from monitor.measures.emergence.causal import MAX_SEARCHED

MAX_STATES = MAX_SEARCHED["greedy"]
_ROUNDING = 0.02
"""How far from 1 the sum of a row of rounded probabilities may be."""


class TransitionMatrix(NamedTuple):
    states: list[str]
    weights: NDArray[np.float64]
    """[from, to]"""
    notes: list[str]


def read_matrix(path: Path, mark: str | None = None) -> TransitionMatrix:
    """`mark` is a CSV's decimal mark, or None to take it from the numbers."""
    array = open_npy(path) if path.suffix.lower() == ".npy" else None
    try:
        if array is None:
            states, weights = _from_csv(path, mark)
        else:
            _check_shape(array.shape)
            states, weights = _numbered(len(array)), np.array(array, float)
        return TransitionMatrix(states, weights, _check_weights(states, weights))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _from_csv(path: Path, mark: str | None) -> tuple[list[str], NDArray[np.float64]]:
    # A matrix never has one column, so `0,1` is two numbers.
    with csv_rows(path, mark, lambda share: None, one_column=False) as (delimiter, found):
        rows = _without_margins(list(islice(found, 2 * MAX_STATES)))
    tops, sides, rows = _split_names(rows)
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} cells of numbers, and others {width}")
    _check_shape((len(rows), width))
    mark = mark or decimal_mark((cell for _, cells in rows for cell in cells), delimiter)
    weights = np.array([[_value(line, cell, mark) for cell in cells] for line, cells in rows])
    states = sides or tops or _numbered(width)
    if len(set(states)) < len(states):
        raise InputError(f"the state {Counter(states).most_common(1)[0][0]!r} is named twice")
    if tops and set(tops) == set(states):
        weights = weights[:, [tops.index(state) for state in states]]
    elif set(tops) & set(states):
        odd = sorted(set(tops) ^ set(states))
        raise InputError(f"its rows and columns name different states: {listed(odd)}")
    return states, weights


def _without_margins(rows: list[Row]) -> list[Row]:
    """The rows of the table, less a title, a footnote and empty columns at either side."""
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in rows]
    numeric = [i for i, (_, cells) in enumerate(rows) if sum(map(is_number, cells)) > 1]
    if not numeric:
        raise InputError("it holds no matrix: no row has two numbers")
    first, last = numeric[0], numeric[-1]
    while first and sum(map(bool, rows[first - 1][1])) >= sum(map(is_number, rows[last][1])):
        first -= 1
    while last + 1 < len(rows) and any(map(is_number, rows[last + 1][1])):
        last += 1
    rows = rows[first : last + 1]
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell}
    return [(line, cells[min(used) : max(used) + 1]) for line, cells in rows]


def _split_names(rows: list[Row]) -> tuple[list[str], list[str], list[Row]]:
    """The names along the top, those down the side, and the numbers. Names are optional."""
    top, below = rows[0][1], [cells[0] for _, cells in rows[1:]]
    numbered = not is_number(top[0]) and sorted(top[1:]) == sorted(below)
    side = bool(below) and (numbered or all(map(is_text, below)))
    size = len(rows[-1][1]) - side
    tops = [name.removeprefix("#").strip() for name in top[-size:]]
    counting = tops in (_numbered(size), _numbered(size + 1)[1:]) and len(rows) == size + 1
    if below and (numbered or counting or not any(map(is_number, tops))):
        rows = rows[1:]
    else:
        tops = []
    sides = [cells[0] for _, cells in rows] if side else []
    if tops and len(tops) != size:
        raise InputError(f"it has {len(tops)} names for {size} columns")
    return tops, sides, [(line, cells[side:]) for line, cells in rows]


def _value(line: int, cell: str, mark: str) -> float:
    if (value := number(cell, mark)) is None:
        raise InputError(
            f"line {line}: {cell[:40]!r} is not a number with {mark!r} as its decimal mark"
        )
    if value != value:
        raise InputError(f"line {line} has a missing value; write 0 for what never happens")
    return value


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and min(shape) > MAX_STATES:
        raise LimitError(f"it is past the limit of {MAX_STATES} states; group some first")
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise InputError(
            "a transition matrix has a row and a column for each of two or more states, and this "
            f"has the shape {list(shape)}; remove any totals and other columns, and put names first"
        )


def _check_weights(states: list[str], weights: NDArray[np.float64]) -> list[str]:
    """Notes on how the numbers are read, if they are probabilities, percentages or counts."""
    for row, column in np.argwhere(~((weights >= 0) & (weights < 2**53)))[:1]:
        raise InputError(
            f"the weight from {states[row]!r} to {states[column]!r} is {weights[row, column]:g}, "
            "which is neither a probability nor a count"
        )
    sums = weights.sum(1)
    if not sums.any():
        raise InputError("every weight in it is 0")
    if len(states) > 2 and all(np.allclose(m[:-1].sum(0), m[-1]) for m in (weights, weights.T)):
        raise InputError("its last row and column are totals of the others; remove them")
    empty = [state for state, total in zip(states, sums, strict=True) if not total]
    notes = [f"Rows with no transitions are left out of the means: {listed(empty)}."] * bool(empty)
    if _are_totals(filled := sums[sums > 0]):
        exact = np.allclose(filled, filled[0].round())
        return notes + ["Its rows were rounded, and each is scaled to sum to 1."] * (not exact)
    if _are_totals(weights.sum(0)):
        raise InputError(
            "its columns sum to 1 (or 100) and its rows do not; transpose it, so that each row is "
            "the state that is left"
        )
    if (weights != weights.round()).any():
        worst = int(np.where(sums > 0, abs(sums - 1), 0).argmax())
        raise InputError(
            f"the row of {states[worst]!r} sums to {sums[worst]:g}; give probabilities that sum "
            "to 1 in each row, or whole counts"
        )
    return [*notes, "Read as counts: each row is divided by its sum."]


def _are_totals(sums: NDArray[np.float64]) -> bool:
    return any(np.allclose(sums, whole, rtol=_ROUNDING) for whole in (1, 100))
