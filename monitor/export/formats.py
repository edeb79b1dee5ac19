"""Writes a recording as CSV, JSON Lines or NPZ, a little at a time."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from monitor.errors import RecordingError
from monitor.export.files import replacing
from monitor.export.npz import write_npz
from monitor.recording.read.selection import Selection
from monitor.recording.read.tables import (
    HEAD_COLUMNS,
    READING_COLUMNS,
    flatten,
    head_rows,
    scalar_column,
)
from monitor.records import Event, Record, Stamped, Transition, to_json

FORMATS = ".csv", ".jsonl", ".npz"

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[\t\r]|\s*(?:[-=+@'#＝＋－＠]|[\W_]*\d|(?:true|false)\s*$"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)",
    re.IGNORECASE,
)


def export(
    selection: Selection,
    path: Path,
    *,
    force: bool = False,
    detail: bool = False,
    maps: bool = False,
    transitions: bool = False,
    events: bool = False,
    heads: bool = False,
) -> int:
    """Write `selection` in the format that `path` ends in. Returns the number of rows."""
    kind = path.suffix.lower()
    if kind not in FORMATS:
        raise RecordingError(f"{path}: the name must end in {', '.join(FORMATS)}")
    tables = {"--transitions": transitions, "--events": events, "--heads": heads}
    if len(chosen := [flag for flag, given in tables.items() if given]) > 1:
        raise RecordingError(f"{' and '.join(chosen)} are different tables; choose one")
    table = Transition if transitions else Event if events else None
    asked = {"--detail": (detail, ".jsonl"), "--maps": (maps, ".npz")}
    asked |= {flag: (given, ".csv") for flag, given in tables.items()}
    for flag, (given, needs) in asked.items():
        if given and kind != needs:
            raise RecordingError(f"{flag} is for a {needs} file, and {path} is not one")
    if maps:
        selection.recording.require_maps()
    with replacing(path, selection.recording.paths, force) as file:
        if kind == ".npz":
            rows = write_npz(selection, file, path.resolve().parent, maps)
        elif kind == ".jsonl":
            rows = _write_lines(file, selection.records(detail))
        elif heads:
            rows = _write_csv(file, list(HEAD_COLUMNS), head_rows(selection.readings(detail=True)))
        else:
            rows = _write_csv(
                file, *(_records(selection, table) if table else _readings(selection))
            )
        if not rows and not table:  # That nothing happened is worth an empty table.
            raise RecordingError(
                f"nothing to export: {selection.recording.name} has no such readings"
            )
    return rows


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would take it for anything but text."""
    return f"'{cell}" if _NOT_TEXT.match(cell) else cell


def _readings(selection: Selection) -> tuple[list[str], Iterator[dict[str, Any]]]:
    names = {name: None for row in selection.rows() for name in row.scalars}
    # `token` is the window's newest: in generation, the one that this cycle read.
    rows = (
        flatten(each)
        | {"token": each.detail.tokens[-1] if each.detail and each.detail.tokens else None}
        for each in selection.rows(detail=True)
    )
    return [*READING_COLUMNS, "token", *map(scalar_column, names)], rows


def _records(
    selection: Selection, kind: type[Stamped]
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    rows = (flatten(each) for each in selection.records() if isinstance(each, kind))
    return list(kind.__struct_encode_fields__), rows


def _write_csv(file: IO[bytes], columns: list[str], rows: Iterator[dict[str, Any]]) -> int:
    count = 0
    # Without the byte-order mark, Excel reads UTF-8 as Latin-1.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(map(as_text, columns))
        for row in rows:
            cells = map(row.get, columns)
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in cells])
            count += 1
    return count


def _write_lines(file: IO[bytes], records: Iterator[Record]) -> int:
    count = 0
    for record in records:
        file.write(to_json(record) + b"\n")
        count += 1
    return count
