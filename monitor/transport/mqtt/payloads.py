"""The topics under `phi-monitor/<run>/`, and the JSON that each carries."""

import hashlib
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec import Struct

from monitor.config import Levels
from monitor.errors import FrameError
from monitor.limits import MAX_HEADS, MAX_WINDOW
from monitor.records import (
    Detail,
    Estimates,
    Event,
    Level,
    Reading,
    Scalars,
    Stamped,
    Status,
    Transition,
    to_json,
)

ROOT = "phi-monitor"
MAX_PAYLOAD = 1 << 20
MAX_NAME = 200
MAX_TEXT = 2000
MAX_STREAMS = 256
"""The most streams of one run that either side keeps track of."""
HEARTBEAT = 1.0
"""Seconds between a run's statuses while its state stays the same."""
_LARGEST = 1 << 53


class Presence(Status, frozen=True, kw_only=True, tag="status"):
    """A run's status according to one of its consumers."""

    consumer: Literal["online", "left", "lost"] = "online"
    """`lost` is the last will."""
    node: str = ""
    id: str = ""
    """Tells apart the consumers of one run."""
    method: Literal["mip", "nct"] = "mip"
    levels: Levels = Levels()


class RunLevel(Struct, frozen=True, kw_only=True, tag_field="type", tag="level"):
    """Where a run stands, for whoever joins late."""

    run: str
    level: Level
    """That of the first of `readings`."""
    readings: tuple[Reading, ...]
    """Each stream's reading when this was sent, by the stream's name."""


class UniqueEvent(Event, frozen=True, kw_only=True, tag="event"):
    """An event with an id, since a redelivery and a recurrence would otherwise look the same."""

    id: str = ""


Payload = Reading | Scalars | Estimates | Transition | UniqueEvent | RunLevel | Presence


class TopicKind(NamedTuple):
    """A topic's last level, and how it is published."""

    name: str
    qos: int = 0
    retain: bool = False


CHANNELS: dict[type[Payload], TopicKind] = {
    Reading: TopicKind("reading"),
    Scalars: TopicKind("scalars"),
    Estimates: TopicKind("estimates"),
    Transition: TopicKind("transition", qos=1),
    UniqueEvent: TopicKind("event", qos=1),
    RunLevel: TopicKind("level", qos=1, retain=True),
    Presence: TopicKind("status", qos=1, retain=True),
}


def shorten(name: str) -> str:
    """A name of at most `MAX_NAME` characters, and as unique as it was."""
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 13]}…{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def topic(payload: Payload) -> str:
    """Where this belongs. The run is one level: what a broker would act on is percent-encoded."""
    run = "".join(c if c.isprintable() and c not in "/+#%" else quote(c, "") for c in payload.run)
    return f"{ROOT}/{run}/{CHANNELS[type(payload)].name}"


def _array(kind: Any, values: object) -> object:
    dtype = get_args(get_args(kind)[1])[0]
    with np.errstate(over="ignore"):
        return np.array(msgspec.convert(values, list[float | bool | None]), dtype=dtype)


_DECODER: msgspec.json.Decoder[Payload] = msgspec.json.Decoder(Payload, dec_hook=_array)


def encode(payload: Payload) -> bytes:
    data = to_json(payload)
    if len(data) > MAX_PAYLOAD and isinstance(payload, Reading):
        return to_json(payload.brief())
    return data


def decode(where: str, data: bytes) -> Payload:
    """What was published on the topic `where`. Anyone may have written it, so all is checked."""
    if len(data) > MAX_PAYLOAD:
        raise FrameError(f"{len(data):,} bytes is past the limit of {MAX_PAYLOAD >> 20} MiB")
    try:
        payload = _DECODER.decode(data)
    except (ValueError, RecursionError) as error:
        raise FrameError(str(error)[:MAX_NAME]) from None
    if not 0 < len(payload.run) <= MAX_NAME or topic(payload) != where:
        raise FrameError("it belongs on another topic")
    if not _plausible(payload):
        raise FrameError("a value is out of range")
    return payload


def _plausible(payload: Payload) -> bool:
    if not _small(payload) or (isinstance(payload, Stamped) and payload.cycle < 0):
        return False
    match payload:
        case Reading():
            return (
                0 <= payload.phi <= 1
                and 0 <= payload.phi_ema <= 1
                and 0 <= payload.tokens <= MAX_WINDOW
                and all(len(name) <= MAX_TEXT for name in payload.scalars)
                and (payload.detail is None or _consistent(payload.detail))
            )
        case Transition():
            places = [index for move in payload.heads for index in (move.layer, move.head)]
            return 0 <= payload.phi_ema <= 1 and all(0 <= index < MAX_HEADS for index in places)
        case Event():
            return len(payload.heads) <= MAX_HEADS and all(
                _small(change) and 0 <= change.head < MAX_HEADS for change in payload.heads
            )
        case RunLevel():
            return len(payload.readings) <= MAX_STREAMS and all(
                reading.run == payload.run and _plausible(reading) for reading in payload.readings
            )
        case _:
            return True


def _small(struct: Struct) -> bool:
    """JSON sets no bound on a number or a string, but arrays and screens do."""
    for value in msgspec.structs.astuple(struct):
        if isinstance(value, int | float) and not -_LARGEST < value < _LARGEST:
            return False
        if isinstance(value, str) and len(value) > MAX_TEXT:
            return False
    return True


def _consistent(detail: Detail) -> bool:
    return (
        _small(detail)
        and detail.is_consistent()
        and sum(detail.heads) <= MAX_HEADS
        and detail.per_head.keys() >= {"phi", "nats"}
    )
