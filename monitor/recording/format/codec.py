"""The format's channels, and what their messages hold.

docs/recordings.md is the specification. Files of every version must open for ever.
"""

import struct
from enum import IntEnum
from typing import Annotated, Any

import msgspec
import numpy as np
from mcap import records as mcap
from msgspec import Meta, Struct

from monitor import records
from monitor.config import Settings, describe
from monitor.errors import MonitorError
from monitor.limits import MAX_WINDOW, check_request
from monitor.recording.format.container import Buffer
from monitor.records import Detail, Frame, Keyframe, Reading, Record, Stamped, to_json
from monitor.transport import wire

VERSION = 2
MEASURING = "method", "window", "smoothing", "levels"
"""The settings that readings depend on."""

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Reached(Struct, frozen=True, kw_only=True):
    """How far a stream had got when its recording was resumed."""

    run: str
    stream: str
    producer: str
    cycle: int
    time: float
    step: int | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    """What a file says of itself."""

    format: int
    id: str
    """The same in all the parts of a split recording."""
    part: int = 1
    readings_only: bool = False
    settings: dict[str, Any] = {}
    """As `stored_settings` gives them."""
    attempt: int = 1
    """Rises each time that the recording is resumed."""
    reached: list[Reached] = []
    """Of the attempts before."""


class StreamEnd(Stamped, frozen=True, kw_only=True, tag="stream_end"):
    """A stream's last counts, which take in the frames after its last reading."""

    dropped: Count = 0
    skipped: Count = 0
    invalid: Count = 0
    empty: Count = 0
    vanished: bool = False
    """The producer left without its last pulse, so more frames may have been lost."""


class Details(Stamped, frozen=True, kw_only=True):
    """A reading's detail, which is stored apart from it."""

    detail: Detail


class Topic(IntEnum):
    """The channels, by id."""

    SETTINGS = 1
    FRAMES = 2
    KEYFRAMES = 3
    DETAILS = 4
    READINGS = 5
    TRANSITIONS = 6
    SCALARS = 7
    EVENTS = 8
    ESTIMATES = 9
    MARKS = 10
    REQUEST_ENDS = 11
    REQUEST_KEYFRAMES = 12
    STREAM_ENDS = 13


_JSON: dict[Topic, type[Stamped]] = {
    Topic.READINGS: Reading,
    Topic.TRANSITIONS: records.Transition,
    Topic.SCALARS: records.Scalars,
    Topic.EVENTS: records.Event,
    Topic.ESTIMATES: records.Estimates,
    Topic.MARKS: records.Mark,
    Topic.REQUEST_ENDS: records.RequestEnd,
    Topic.STREAM_ENDS: StreamEnd,
}
_JSON_TOPICS = {kind: topic for topic, kind in _JSON.items()}
_JSON_DECODERS = {int(topic): msgspec.json.Decoder(kind) for topic, kind in _JSON.items()}

FRAMES = frozenset({Topic.FRAMES, Topic.KEYFRAMES, Topic.REQUEST_KEYFRAMES})
DETAILS = frozenset({Topic.DETAILS})
RECORDS = frozenset(_JSON) - {Topic.STREAM_ENDS}
LANES = FRAMES, DETAILS, frozenset(_JSON)
"""Topics of different lanes never share a chunk, so the small ones are read without the large."""

_ENCODINGS = dict.fromkeys(FRAMES, "phi-monitor-frame") | {Topic.DETAILS: "msgpack"}
CHANNELS = [
    mcap.Channel(int(topic), f"/{topic.name.lower()}", _ENCODINGS.get(topic, "json"), {}, 0)
    for topic in Topic
]

Stored = Stamped | Keyframe
_INT64 = 2**63
_FRAME = struct.Struct("<II")  # The lengths of the wire header and of the keyframe's state.


class _PackedDetail(Struct, kw_only=True):
    run: str
    stream: str
    producer: str
    cycle: int
    time: float
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    per_head: dict[str, bytes]
    per_layer: bytes
    start: int
    side: bytes | None
    binding: bytes | None
    tokens: tuple[str, ...] | None
    request: str | None = None


_DETAIL_DECODER = msgspec.msgpack.Decoder(_PackedDetail)


def stored_settings(settings: Settings) -> dict[str, Any]:
    """Less those for reaching other systems: an alert's command often holds a secret address."""
    private = "alert.", "curve.", "mqtt."
    return {key: value for key, value in describe(settings).items() if not key.startswith(private)}


def is_measuring(key: str) -> bool:
    """Whether readings depend on the setting with this dotted key."""
    return key.partition(".")[0] in MEASURING


def stamp_of(item: Stored) -> Stamped:
    return item.frame if isinstance(item, Keyframe) else item


def encode(item: Stored) -> tuple[Topic, list[Buffer]]:
    """The channel for `item`, and its message in pieces."""
    match item:
        case Keyframe():
            topic = Topic.KEYFRAMES if item.seekable else Topic.REQUEST_KEYFRAMES
            return topic, _pack_frame(item.frame, msgspec.json.encode(item.state))
        case Frame():
            return Topic.FRAMES, _pack_frame(item, b"")
        case Details():
            return Topic.DETAILS, [_pack_detail(item)]
    assert isinstance(item, Record | StreamEnd)
    return _JSON_TOPICS[type(item)], [to_json(item)]


def decode(topic: int, data: memoryview) -> Stored | None:
    """The item in a message, or None if the message is not one."""
    try:
        if decoder := _JSON_DECODERS.get(topic):
            return _within_bounds(decoder.decode(data))
        if topic == Topic.DETAILS:
            return _unpack_detail(_DETAIL_DECODER.decode(data))
        return _unpack_frame(data, topic)
    except (MonitorError, msgspec.DecodeError, ValueError, RecursionError, struct.error):
        return None


def _within_bounds(record: Stamped) -> Stamped | None:
    """JSON's numbers have no bounds, and the arrays that they end up in do."""
    fits = 0 <= record.cycle < _INT64 and abs(record.time) < _INT64
    check_request(record.request)
    if fits and isinstance(record, Reading):
        counts = record.dropped | record.skipped | record.invalid | record.empty
        counts |= abs(record.step or 0)
        fits = 0 <= counts < _INT64 and 0 <= record.tokens <= MAX_WINDOW
    return record if fits else None


def _pack_frame(frame: Frame, state: bytes) -> list[Buffer]:
    header, payload = wire.encode(frame)
    return [_FRAME.pack(len(header), len(state)), header, state, payload]


def _unpack_frame(data: memoryview, topic: int) -> Frame | Keyframe | None:
    header_size, state_size = _FRAME.unpack_from(data)
    state_at = _FRAME.size + header_size
    payload_at = state_at + state_size
    frame = wire.decode([data[_FRAME.size : state_at], data[payload_at:]])
    if not isinstance(frame, Frame):
        return None
    if topic == Topic.FRAMES:
        return frame
    state = msgspec.json.decode(data[state_at:payload_at], type=dict[str, Any])
    return Keyframe(frame, state, seekable=topic == Topic.KEYFRAMES)


def _pack_detail(details: Details) -> bytes:
    detail = details.detail
    packed = _PackedDetail(
        **details.stamp(),
        layers=detail.layers,
        heads=detail.heads,
        per_head={name: _floats(values) for name, values in detail.per_head.items()},
        per_layer=_floats(detail.per_layer),
        start=detail.start,
        side=None if detail.side is None else np.asarray(detail.side, np.uint8).tobytes(),
        binding=None if detail.binding is None else _floats(detail.binding),
        tokens=detail.tokens,
    )
    return msgspec.msgpack.encode(packed)


def _floats(values: Any) -> bytes:
    return np.asarray(values, "<f4").tobytes()


def _unpack_detail(packed: _PackedDetail) -> Details | None:
    detail = Detail(
        layers=packed.layers,
        heads=packed.heads,
        per_head={name: np.frombuffer(data, "<f4") for name, data in packed.per_head.items()},
        per_layer=np.frombuffer(packed.per_layer, "<f4"),
        start=packed.start,
        side=None if packed.side is None else np.frombuffer(packed.side, np.uint8) != 0,
        binding=None if packed.binding is None else np.frombuffer(packed.binding, "<f4"),
        tokens=packed.tokens,
    )
    if not detail.is_consistent() or abs(detail.start) >= _INT64:
        return None
    stamp = {name: getattr(packed, name) for name in Stamped.__struct_fields__}
    return Details(**stamp, detail=detail)
