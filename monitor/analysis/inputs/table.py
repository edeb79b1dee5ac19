"""Turns a CSV of series into a `Subject`: which columns are time, which are parts, and the gaps."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monitor.analysis.inputs.sheet import Sheet, read_sheet
from monitor.analysis.subject import Point, Sampling, Subject
from monitor.analysis.wording import counted, listed
from monitor.consumer.traces import MOST_HEADS, Group, Traces, segments_of, spread
from monitor.errors import InputError
from monitor.measures.dynamics.series import standardise
from monitor.recording.read.part import Progress

_MOST_PARTS = 128
_CLOCK = re.compile(
    r"(t|time|date|(date|wall|elapsed)[ _]?time|timestamp|seconds|(global[ _/]?)?_?step|cycle|epoch"
    r"|iter(ation)?|index|idx|id|row|sample|frame|unnamed: 0)([ _](m?s|sec)|\s*[(\[].*)?",
    re.IGNORECASE,
)

Array = NDArray[np.float64]


def from_table(
    path: Path,
    progress: Progress,
    columns: Sequence[str] = (),
    whole: str | None = None,
    mark: str | None = None,
) -> Subject:
    """The parts are `columns`, or all but time; the whole is `whole`, or the parts' mean."""
    try:
        sheet = read_sheet(path, [*columns, whole or ""] if columns else (), mark, progress)
        subject = _subject(path.name, sheet, columns, whole)
        if len(sheet.values) == sheet.values.shape[1] > 1:
            subject.notes.append(
                "This square table was read as series. If it is a transition matrix, add "
                "--transition-matrix."
            )
        return subject
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _subject(title: str, sheet: Sheet, columns: Sequence[str], whole: str | None) -> Subject:
    macro = [] if whole is None else [_find(sheet, whole)]
    parts, clocks = _roles(sheet, [_find(sheet, name) for name in columns], macro)
    ticks, series = _complete_rows(sheet, parts + macro, clocks)
    # Columns may be in any units, so none may outweigh the others in their mean.
    scaled = standardise(series[: len(parts)]).mul_(len(ticks) ** 0.5)
    if macro or len(parts) == 1:
        quantity, overall = sheet.names[(parts + macro)[-1]], series[-1]
    else:
        # Columns that cancel, as p and 1 − p do, must not leave rounding error to be measured.
        quantity, overall = "mean of the standardised columns", scaled.mean(0).round(decimals=9)
    sampling = Sampling(len(ticks))
    kept = torch.from_numpy(sampling.indices)
    scaled = scaled[:, kept]
    group = Group("columns", scaled[spread(len(parts), MOST_HEADS)], len(parts))
    return Subject(
        title=title,
        quantity=quantity,
        axis="sample",
        parts="columns",
        samples=len(ticks),
        mean=float(overall.mean()),
        curve=_curve(ticks, overall.numpy(), sampling.points),
        traces=Traces(overall[kept], scaled, (group,), segments_of(ticks[sampling.indices])),
        notes=sheet.notes + [sampling.note] * sampling.thinned,
    )


def _roles(sheet: Sheet, asked: list[int], macro: list[int]) -> tuple[list[int], list[int]]:
    """The columns that are parts, and those that are clocks. The notes say which is which."""
    others = [index for index in range(len(sheet.names)) if index not in asked + macro]
    clocks = [index for index in others if _is_clock(sheet, index)]
    others = [] if asked else [index for index in others if index not in clocks]
    sparse = [index for index in others if np.isfinite(sheet.values[index]).mean() <= 0.5]
    parts = asked or [index for index in others if index not in sparse]
    if not parts + macro:
        raise InputError("it holds no series, only a time or an index; name one with --column")
    if len(parts) > _MOST_PARTS:
        sheet.notes.append(f"Of {len(parts):,} columns, {_MOST_PARTS} evenly spaced are measured.")
        parts = [parts[index] for index in spread(len(parts), _MOST_PARTS)]
    roles = {"Measured": parts, "Taken as time": clocks, "Left out as mostly empty": sparse}
    for role, indices in roles.items():
        if indices:
            sheet.notes.append(f"{role}: {listed([sheet.names[index] for index in indices])}.")
    return parts, clocks


def _complete_rows(sheet: Sheet, columns: list[int], clocks: list[int]) -> tuple[Array, Tensor]:
    """The times and the values [columns, rows] of the rows that lack nothing, oldest first."""
    order, ticks = _timeline(sheet, clocks)
    values = sheet.values[np.array(columns)[:, None], order]
    lacking = np.flatnonzero(~np.isfinite(values).all(0))
    if len(lacking) == len(order):
        raise InputError("no row has a number in every column; choose some with --column")
    if len(lacking):
        first = sheet.lines[order[lacking]].min()
        rows = counted(len(lacking), "row")
        sheet.notes.append(f"A missing value makes a gap in {rows}, from line {first}.")
    return np.delete(ticks, lacking), torch.from_numpy(np.delete(values, lacking, axis=1))


def _find(sheet: Sheet, name: str) -> int:
    if sheet.names.count(name) != 1:
        problem = "more than one column" if name in sheet.names else "no column of numbers"
        raise InputError(f"it has {problem} named {name!r}; its columns are {listed(sheet.names)}")
    return sheet.names.index(name)


def _is_clock(sheet: Sheet, index: int) -> bool:
    """By its name, or because it counts, and so could tell nothing about the others."""
    return _is_named_clock(sheet, index) or bool(_stride(sheet.values[index]))


def _is_named_clock(sheet: Sheet, index: int) -> bool:
    return index in sheet.dates or bool(_CLOCK.fullmatch(sheet.names[index]))


def _stride(values: Array) -> float:
    """The step by which `values` nearly always advance, or 0 if they keep to none."""
    if len(values) < 3 or not np.isfinite(values).all():
        return 0
    steps = np.diff(values)
    usual = float(np.median(steps))
    steady = (steps * usual > 0).all() and (abs(steps - usual) <= 0.01 * abs(usual)).mean() >= 0.9
    return usual if steady else 0


def _timeline(sheet: Sheet, clocks: list[int]) -> tuple[NDArray[np.intp], Array]:
    """The rows from oldest to newest, and the time of each in steps."""
    rows = np.arange(len(sheet.lines))
    whole = [index for index in clocks if np.isfinite(sheet.values[index]).all()]
    # An export that lists the newest first still numbers its rows upwards, so names come first.
    # A ramp that falls, such as a learning rate, says nothing of the order.
    known = [index for index in whole if _is_named_clock(sheet, index)]
    known += [index for index in whole if _stride(sheet.values[index]) > 0]
    if not known:
        return rows, rows.astype(float)
    name, times = sheet.names[known[0]], sheet.values[known[0]]
    order = rows[::-1] if times[-1] < times[0] else rows
    steps, lines = np.diff(times[order]), sheet.lines[order][1:]
    if (steps < 0).any():
        raise InputError(
            f"{name!r} goes back at line {lines[steps < 0][0]}; keep one run, sorted by it, "
            "or if it is a series, name it with --column"
        )
    if sheet.label and name.lower() != "epoch" and not steps.all():
        raise InputError(
            f"{name!r} repeats at line {lines[steps == 0][0]}, so the rows seem to mix series that "
            f"{sheet.label!r} tells apart; give each series a column of its own"
        )
    stride = _stride(times[order])
    return order, np.round((times[order] - times.min()) / stride) if stride else rows.astype(float)


def _curve(ticks: Array, values: Array, size: int) -> list[Point]:
    starts = np.arange(size, len(values), size)
    return [
        Point(float(times[-1]), float(part.min()), float(part.max()), float(part.mean()))
        for times, part in zip(np.split(ticks, starts), np.split(values, starts), strict=True)
    ]
