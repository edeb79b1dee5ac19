"""Records as the flat rows of a table."""

from typing import Any

import msgspec

from monitor.labels import head_change
from monitor.records import Event, Reading, Stamped, Transition

_FIELDS = frozenset({*Reading.__struct_fields__, "token"})


def flatten(record: Stamped) -> dict[str, Any]:
    """A record's fields under their JSON names, as numbers and text. Each scalar is a column."""
    row = dict(zip(record.__struct_encode_fields__, msgspec.structs.astuple(record), strict=True))
    if isinstance(record, Reading):
        del row["scalars"], row["detail"]
        row["level"] = record.level.value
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
