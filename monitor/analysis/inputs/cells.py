"""Numbers and dates as spreadsheets write them, with either decimal mark."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

from monitor.errors import InputError

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "#div/0!", "#num!", "#value!"}
_TIDY = str.maketrans("−’", "-'")
_OTHER = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in _OTHER.items()
}
_DATE = re.compile(r"\s*\d{1,4}(?:[-/:]\d|\.\d{1,2}\.\d)")
_FIGURES = re.compile(r"[\W\d]*\d[\W\d]*")


def number(cell: str, mark: str) -> float | None:
    """The value of a cell with this decimal mark: NaN if it is missing, None if it is text."""
    if _OTHER[mark] not in cell:
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", cell).translate(_TIDY).strip()
    if text.lower() in _MISSING:
        return math.nan
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(f"[{_OTHER[mark]}' ]", "", text)
    try:
        return None if _OTHER[mark] in text else float(text.replace(mark, ".")) / scale
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell is a number, not a missing one, with either mark."""
    return any(value is not None and value == value for value in (number(cell, m) for m in _OTHER))


def is_text(cell: str) -> bool:
    return all(number(cell, mark) is None for mark in _OTHER)


def is_figure(cell: str) -> bool:
    """Whether a cell is meant as a number, even if it cannot be read, as `(0.5)` cannot."""
    return is_number(cell) or bool(_FIGURES.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell)) and not is_number(cell)


def seconds(cell: str) -> float | None:
    """An ISO date as seconds; None for text. Other dates are NaN: 01/02 could be two days."""
    try:
        moment = datetime.fromisoformat(cell.strip())
    except ValueError:
        return math.nan if is_date(cell) or not cell.strip() else None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark that these cells use. `1,234` could have either, and is no evidence."""
    votes, doubtful = dict.fromkeys(_OTHER, 0), None
    for cell in cells:
        point, comma = number(cell, "."), number(cell, ",")
        if (point is None) != (comma is None):
            votes["." if comma is None else ","] += 1
        elif point and comma and abs(point - comma) > 0 and ("," in cell or delimiter == ";"):
            doubtful = cell
    if doubtful and not any(votes.values()):
        raise InputError(
            f"{doubtful!r} could hold a decimal mark or a thousands separator; "
            "say which with --decimal point or --decimal comma"
        )
    return max(votes, key=votes.__getitem__)
