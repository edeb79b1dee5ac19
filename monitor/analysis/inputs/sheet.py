"""Reads the columns of numbers in a CSV file, as people save one."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.analysis.inputs.cells import (
    decimal_mark,
    is_date,
    is_figure,
    is_number,
    is_text,
    number,
    seconds,
)
from monitor.analysis.wording import listed
from monitor.errors import InputError, LimitError
from monitor.recording.read.part import Progress

MAX_BYTES = 256 << 20
MAX_COLUMNS = 4096
_SAMPLE_LINES = 200
_MOST_FOOTER_ROWS = 8

Row = tuple[int, list[str]]
"""A line number, and that line's cells."""


class Sheet(NamedTuple):
    names: list[str]
    values: NDArray[np.float64]
    """[columns, rows]; not finite where a cell is missing. Dates are seconds, if they are ISO."""
    dates: set[int]
    """The columns that hold dates."""
    label: str | None
    """A column of a few recurring words, which may tell several series apart."""
    lines: NDArray[np.int64]
    notes: list[str]


class _Layout(NamedTuple):
    names: list[str]
    numeric: list[int]
    dates: list[int]
    label: str | None
    mark: str


def read_sheet(path: Path, wanted: Collection[str], mark: str | None, progress: Progress) -> Sheet:
    """`mark` is the decimal mark, or None to take it from the numbers.

    If some columns are `wanted`, others that cannot be read are passed over.
    """
    with csv_rows(path, mark, progress) as (delimiter, rows):
        first_rows = list(islice(rows, _SAMPLE_LINES))
        layout, start = _layout([cells for _, cells in first_rows], wanted, delimiter, mark)
        return _read(chain(first_rows[start:], rows), layout)


@contextmanager
def csv_rows(
    path: Path, mark: str | None, progress: Progress, *, one_column: bool = True
) -> Iterator[tuple[str, Iterator[Row]]]:
    """The delimiter, and the rows that are not empty, of a file that may have just `one_column`."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise LimitError(
                f"{size >> 20:,} MiB is past the limit of {MAX_BYTES >> 20} MiB for a CSV; "
                "keep fewer rows or columns"
            )
        with path.open(encoding="utf-8-sig", newline="") as file:
            sample = list(islice(filter(str.strip, file), _SAMPLE_LINES))
            if any("\0" in line for line in sample):  # UTF-16 with no BOM decodes to these.
                raise UnicodeError
            delimiter = _delimiter(sample)
            if delimiter == "," and one_column:
                delimiter = _comma_or_none(sample, mark)
            file.seek(0)
            yield delimiter, _rows(_watched(file, size, progress), delimiter)
    except UnicodeError:
        raise InputError('it is not UTF-8 text; save it as "CSV UTF-8"') from None
    except (OSError, csv.Error) as error:
        raise InputError(f"it cannot be read as CSV: {error}") from None


def _watched(file: IO[str], size: int, progress: Progress) -> Iterator[str]:
    done = 0
    while lines := file.readlines(1 << 16):
        yield from lines
        done += sum(map(len, lines))
        progress(done / max(done, size))


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _delimiter(sample: list[str]) -> str:
    """The first that splits most of the rows of numbers. With none, there is one column."""
    scores = {}
    for delimiter in ";\t|, ":
        rows = [cells for _, cells in _rows(sample, delimiter) if any(map(is_number, cells))]
        if 2 * (split := sum(len(cells) > 1 for cells in rows)) > len(rows):
            scores[delimiter] = split
    # The order matters: `0,5;1,5` has a semicolon, and `1, 2` a comma.
    return next((each for each, score in scores.items() if 2 * score > max(scores.values())), ";")


def _comma_or_none(sample: list[str], mark: str | None) -> str:
    """One column of decimal commas looks like two of whole numbers."""
    rows = [cells for _, cells in _rows(sample, ",")]
    data = [",".join(cells) for cells in rows if is_number(cells[0])]
    named_two = any(len(cells) == 2 and is_text(cells[1]) for cells in rows)
    if (
        mark == "."
        or named_two
        or not all(number(line, ",") is not None for line in data)
        or not data
    ):
        return ","
    if mark is None:
        raise InputError(
            f"{data[0]!r} could be one number or two; say which with --decimal comma or "
            "--decimal point"
        )
    return ";"


def _layout(
    rows: list[list[str]], wanted: Collection[str], delimiter: str, mark: str | None
) -> tuple[_Layout, int]:
    """What each column holds, and the index of the first row of data."""
    body = [cells for cells in rows if any(map(is_number, cells))]
    if not body:
        raise InputError("it holds no numbers")
    width = Counter(map(len, body)).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise LimitError(
            f"{width:,} columns is past the limit of {MAX_COLUMNS:,}; each series must be a column"
        )
    columns = list(zip(*(_padded(cells, width) for cells in body), strict=True))
    dates = [i for i in range(width) if _mostly(is_date, columns[i])]
    numeric = [i for i in range(width) if i not in dates and _mostly(is_figure, columns[i])]
    if not numeric:
        raise InputError("no column holds mostly numbers")
    header, start = _header(rows, width, numeric)
    names = [
        name.strip().removeprefix("#").strip() or f"column {index + 1}"
        for index, name in enumerate(_padded(header, max(width, len(header))))
    ]
    words = (index for index in range(width) if index not in dates + numeric)
    label = next((names[i] for i in words if 1 < len(set(columns[i])) < len(body) / 4), None)
    readable = [i for i in numeric if names[i] in wanted or _mostly(is_number, columns[i], 0.95)]
    numeric = readable if wanted and readable else numeric
    mark = mark or decimal_mark((cell for index in numeric for cell in columns[index]), delimiter)
    return _Layout(names, numeric, dates, label, mark), start


def _mostly(test: Callable[[str], bool], cells: Sequence[str], share: float = 0.5) -> bool:
    """Whether more than `share` of the cells pass, not counting missing ones."""
    present = [cell for cell in cells if is_number(cell) or is_text(cell)]
    return sum(map(test, present)) > share * len(present)


def _header(rows: list[list[str]], width: int, numeric: list[int]) -> tuple[list[str], int]:
    """The row of names, if there is one, and where the data begins. A title may stand above it."""
    filled = [[_padded(cells, width)[index] for index in numeric] for cells in rows]
    figures = [sum(map(is_figure, cells)) for cells in filled]
    usual = Counter(filter(None, figures)).most_common(1)[0][0]
    first = next(index for index, count in enumerate(figures) if count >= usual)
    if above := [index for index in range(first) if any(map(is_text, filled[index]))]:
        if all(len(rows[index]) == 1 for index in above):
            # One column is named on the last line of text, unless that is a spoilt number.
            names = [index for index in above if not re.search(r"\d[.,]\d", rows[index][0])]
            named = (names or above)[-1]
            return rows[named] if width == 1 else [], named + 1
        # A title has fewer cells than the names, and units may follow them.
        named = max(above, key=lambda index: sum(map(is_text, rows[index])))
        start = next(index for index in range(named + 1, first + 1) if figures[index])
        return rows[named][rows[named][0] == "#" :], start
    # pandas numbers the columns of a bare array.
    counted = [cell for cell in rows[0] if cell]
    numbered = len(counted) > 1 and counted == [str(index) for index in range(len(counted))]
    if numbered and (not rows[0][0] or not all(map(str.isdigit, chain(*rows[1:3])))):
        return rows[0], 1
    return [], 0


def _read(rows: Iterable[Row], layout: _Layout) -> Sheet:
    names, numeric, dates = layout[:3]
    values, lines = array("d"), array("q")
    footer: list[InputError] = []
    for line, cells in rows:
        try:
            found = _values(line, cells, layout)
        except InputError as problem:
            footer.append(problem)  # A few such rows may end the file, but no data may follow.
            if lines and len(footer) <= _MOST_FOOTER_ROWS:
                continue
        if footer:
            raise footer[0]
        values.extend(found)
        lines.append(line)
    kept = [*numeric, *dates]
    notes = [f"The file ends in rows that are not data: {footer[0]}."] if footer else []
    if unused := [name for index, name in enumerate(names) if index not in kept]:
        notes.append(f"Left out as not numbers: {listed(unused)}.")
    table = np.frombuffer(values).reshape(-1, len(kept)).T
    timed = set(range(len(numeric), len(kept)))
    return Sheet([names[i] for i in kept], table, timed, layout.label, np.array(lines), notes)


def _values(line: int, cells: list[str], layout: _Layout) -> list[float]:
    names, numeric, dates, _, mark = layout
    if any(map(str.strip, cells[len(names) :])):
        raise InputError(f"line {line} has {len(cells)} cells, and the table {len(names)} columns")
    cells = _padded(cells, len(names))
    found = [number(cells[index], mark) for index in numeric]
    found += [seconds(cells[index]) for index in dates]
    if None in found:
        index = [*numeric, *dates][found.index(None)]
        kind = "date" if index in dates else f"number with {mark!r} as its decimal mark"
        raise InputError(f"line {line}, {names[index]!r}: {cells[index][:40]!r} is not a {kind}")
    return [value for value in found if value is not None]


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) == width else (cells + [""] * width)[:width]
