"""Writes a recording as NumPy arrays, from the readings' table, in memory that does not grow."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.errors import RecordingError
from monitor.limits import check_frame
from monitor.recording.read.selection import Selection
from monitor.recording.read.tables import LoggedRow
from monitor.records import Detail, Level, Reading, StreamKey

Array = NDArray[Any]
_Row = Reading | LoggedRow

_BATCH = 256
_NOT_NUMBERS = "run", "stream", "producer", "request", "level", "scalars", "detail"
_TYPES = {
    each.name: {int: "<i8", bool: "?"}.get(each.type, "<f8")  # What may be null needs a NaN.
    for each in msgspec.structs.fields(Reading)
    if each.name not in _NOT_NUMBERS
} | {"level": f"<U{max(map(len, Level))}"}
_MISSING = {"<i8": -1, "?": False, "<f8": None, _TYPES["level"]: ""}


@dataclass
class _Shape:
    """What must be known of a stream before the first byte of its arrays is written."""

    rows: int = 0
    tokens: int = 0
    token_length: int = 0
    request_length: int = 1
    first: int = 0
    last: int = 0
    scalars: set[str] = field(default_factory=set)
    signals: dict[str, None] = field(default_factory=dict)
    """Some, such as `distance`, begin only partway through a run."""
    detail: Detail | None = None

    def add(self, row: _Row) -> None:
        self.first = min(self.first, row.cycle) if self.rows else row.cycle
        self.last = max(self.last, row.cycle)
        self.request_length = max(self.request_length, len(row.request or ""))
        self.rows += 1
        self.tokens = max(self.tokens, row.tokens if isinstance(row, Reading) else 0)
        self.scalars.update(row.scalars)
        if detail := row.detail:
            self.signals |= dict.fromkeys(detail.per_head)
            self.token_length = max(self.token_length, *map(len, detail.tokens or ("",)))
            if self.detail is None or sum(detail.heads) > sum(self.detail.heads):
                self.detail = detail


def write_npz(selection: Selection, file: IO[bytes], scratch: Path, maps: bool) -> int:
    """Write each stream's arrays, under a prefix if there are several. Returns the rows."""
    shapes: dict[StreamKey, _Shape] = {}
    for row in selection.rows(detail=True):
        shapes.setdefault(row.key, _Shape()).add(row)
    # Streams of nothing but logged numbers go last, so that they renumber no other.
    keys = sorted(shapes, key=lambda key: key not in selection.recording.extents)
    with zipfile.ZipFile(file, "w") as archive:
        for key, prefix in _prefixes(keys).items():
            shape = shapes[key]
            constants: dict[str, object] = key._asdict()
            if shape.detail:
                constants |= {"layers": shape.detail.layers, "heads": shape.detail.heads}
            for name, value in constants.items():
                with archive.open(f"{prefix}{name}.npy", "w") as entry:
                    np.lib.format.write_array(entry, np.array(value))
            _write_columns(archive, prefix, _rows_of(selection, key, True), shape, scratch)
            if maps and shape.tokens:
                _write_maps(archive, prefix, selection, key, shape, scratch)
    return sum(shape.rows for shape in shapes.values())


def _rows_of(selection: Selection, key: StreamKey, detail: bool) -> Iterator[_Row]:
    return (row for row in selection.rows(detail) if row.key == key)


def _prefixes(keys: list[StreamKey]) -> dict[StreamKey, str]:
    if len(keys) == 1:
        return {keys[0]: ""}
    return {key: f"{number}/" for number, key in enumerate(keys)}


def _write_columns(
    archive: zipfile.ZipFile, prefix: str, rows: Iterator[_Row], shape: _Shape, scratch: Path
) -> None:
    # An archive takes one entry at a time, so the columns grow side by side in files of their own.
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".phi-") as folder:
        columns = {}
        while batch := list(islice(rows, _BATCH)):
            columns = dict(_columns(batch, shape))
            for number, column in enumerate(columns.values()):
                with Path(folder, str(number)).open("ab") as spool:
                    spool.write(column.tobytes())
        for number, (name, column) in enumerate(columns.items()):
            size = shape.rows, *column.shape[1:]
            with (
                _entry(archive, prefix + name, column.dtype, size) as entry,
                Path(folder, str(number)).open("rb") as source,
            ):
                shutil.copyfileobj(source, entry)


def _columns(batch: list[_Row], shape: _Shape) -> Iterator[tuple[str, Array]]:
    for name, kind in _TYPES.items():
        yield name, np.array([getattr(row, name, _MISSING[kind]) for row in batch], kind)
    yield "request", np.array([each.request or "" for each in batch], f"<U{shape.request_length}")
    for name in sorted(shape.scalars):
        values = np.array([reading.scalars.get(name) for reading in batch], float)
        yield f"scalars/{name.replace('..', '_')}", values
    if shape.detail is None:
        return
    details = [reading.detail for reading in batch]
    for name in shape.signals:
        rows = [detail and detail.per_head.get(name) for detail in details]
        yield f"per_head/{name.replace('..', '_')}", _padded(rows, sum(shape.detail.heads))
    yield (
        "per_layer",
        _padded([each and each.per_layer for each in details], len(shape.detail.heads)),
    )
    yield "start", np.array([each.start if each else -1 for each in details], "<i8")
    yield "side", _padded([each and each.side for each in details], shape.tokens, "i1", -1)
    yield "binding", _padded([each and each.binding for each in details], shape.tokens)
    if shape.token_length:
        texts = [each and each.tokens for each in details]
        yield "text", _padded(texts, shape.tokens, f"<U{shape.token_length}", "")


def _padded(rows: list[Any], width: int, kind: str = "<f4", missing: object = np.nan) -> Array:
    array = np.full((len(rows), width), missing, kind)
    for into, row in zip(array, rows, strict=True):
        if row is not None:
            into[: len(row)] = row[:width]
    return array


def _write_maps(
    archive: zipfile.ZipFile,
    prefix: str,
    selection: Selection,
    key: StreamKey,
    shape: _Shape,
    scratch: Path,
) -> None:
    run = selection.recording.run_of(key)
    frame = next(run.stored_frames(key, shape.first, shape.last), None)
    heads = sum(shape.detail.heads if shape.detail else frame.heads if frame else ())
    check_frame(heads, shape.tokens)
    padded = np.empty((heads, shape.tokens, shape.tokens), "<f2")
    if (size := shape.rows * padded.nbytes) > shutil.disk_usage(scratch).free:
        raise RecordingError(
            f"these maps take {size / 1e9:,.1f} GB, more than the disk has free; "
            "choose fewer with --cycles"
        )
    with _entry(archive, prefix + "maps", padded.dtype, (shape.rows, *padded.shape)) as entry:
        windows = run.windows(key, shape.first, shape.last)
        for row in _rows_of(selection, key, False):
            padded.fill(np.nan)
            if isinstance(row, Reading) and (block := next(windows, None)):
                padded[: len(block.rows), : block.size, : block.size] = block.rows[:heads]
            entry.write(padded.tobytes())


@contextmanager
def _entry(
    archive: zipfile.ZipFile, name: str, kind: np.dtype[Any], shape: tuple[int, ...]
) -> Iterator[IO[bytes]]:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        header = {"descr": kind.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(entry, header)
        yield entry
