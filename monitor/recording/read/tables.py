"""Records as the flat rows of a table."""

from collections.abc import Iterable, Iterator
from math import isnan, nan
from typing import Any

import msgspec
from msgspec.structs import replace

from monitor.labels import head_change, layer_number
from monitor.records import Event, Reading, Scalars, Stamped, Transition
from monitor.signals import SIGNALS

_FIELDS = frozenset({*Reading.__struct_fields__, "token"})
_NO_READING = {
    each.name: False if each.type is bool else None
    for each in msgspec.structs.fields(Reading)
    if each.name not in ("scalars", "detail")
}
READING_COLUMNS = tuple(_NO_READING)
HEAD_COLUMNS = (*Stamped.__struct_fields__, "step", "redone", "warming", "layer", "head", *SIGNALS)


class LoggedRow(Stamped, frozen=True, kw_only=True):
    """A row of the readings' table for numbers that were logged on a cycle with no reading."""

    step: int | None
    scalars: dict[str, float | None]
    redone: bool = False
    detail: None = None


def reading_rows(records: Iterable[object]) -> Iterator[Reading | LoggedRow]:
    """The readings among joined `records`, and rows for the scalars that joined none."""
    held: LoggedRow | None = None
    for record in records:
        if isinstance(record, Scalars) and record.values:
            record = LoggedRow(**record.stamp(), step=record.step, scalars=record.values)
        if not isinstance(record, Reading | LoggedRow):
            continue
        if held and _is_one_row(held, record):
            step = held.step if record.step is None else record.step
            record = replace(record, step=step, scalars=held.scalars | record.scalars)
        elif held:
            yield held
        held = record if isinstance(record, LoggedRow) else None
        if not held:
            yield record
    if held:
        yield held


def _is_one_row(first: LoggedRow, second: Reading | LoggedRow) -> bool:
    """Whether the two are of one cycle and step, and neither would hide a number of the other."""
    return (
        (first.key, first.cycle, first.request) == (second.key, second.cycle, second.request)
        and len({first.step, second.step} - {None}) < 2
        and all(second.scalars.get(name, value) == value for name, value in first.scalars.items())
    )


def head_rows(readings: Iterable[Reading]) -> Iterator[dict[str, Any]]:
    """A row for each head of each reading that has details, with `HEAD_COLUMNS`."""
    for reading in readings:
        if (detail := reading.detail) is None:
            continue
        shared = reading.stamp() | {"step": reading.step}
        shared |= {"redone": reading.redone, "warming": reading.warming}
        places = (
            {"layer": layer_number(layer, detail.layers), "head": head}
            for layer, count in enumerate(detail.heads)
            for head in range(count)
        )
        signals = {name: values.tolist() for name, values in detail.per_head.items()}
        for index, place in enumerate(places):
            own = {name: signals[name][index] if name in signals else nan for name in SIGNALS}
            yield shared | place | {k: None if isnan(v) else v for k, v in own.items()}


def flatten(record: Stamped) -> dict[str, Any]:
    """A record's fields under their JSON names, as numbers and text. Each scalar is a column."""
    row = dict(zip(record.__struct_encode_fields__, msgspec.structs.astuple(record), strict=True))
    if isinstance(record, Reading | LoggedRow):
        del row["scalars"], row["detail"]
        row = _NO_READING | row
        row["level"] = row["level"] and row["level"].value
        row |= {scalar_column(name): value for name, value in record.scalars.items()}
    elif isinstance(record, Transition):
        row["from"], row["to"] = record.before.value, record.after.value
        row["heads"] = " ".join(f"L{move.layer}H{move.head}" for move in record.heads)
        row["tokens"] = " | ".join(
            f"#{token.position}" if token.text is None else token.text for token in record.tokens
        )
    elif isinstance(record, Event):
        row["heads"] = " | ".join(map(head_change, record.heads))
    return row


def scalar_column(name: str) -> str:
    """The user's own name for a scalar, unless a reading has a field of that name."""
    return f"scalars.{name}" if name in _FIELDS or name.startswith("scalars.") else name


def printable(text: str) -> str:
    """`text` with anything that would steer a terminal spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
