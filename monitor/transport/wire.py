"""Messages as bytes: a versioned JSON header, and a payload of raw arrays.

Recordings store these bytes, so every version is read for ever. Version 2 is written. It can gain
fields and types of message, since a reader ignores those that it does not know.
docs/wire.md is the specification.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, get_args

import msgspec
import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from monitor.errors import FrameError, LimitError
from monitor.limits import MAX_SIGNALS, check_frame, check_request, check_window
from monitor.records import (
    Block,
    Estimates,
    Event,
    Frame,
    Message,
    Pulse,
    RequestEnd,
    Scalars,
    Stamped,
)

Buffer = bytes | bytearray | memoryview
F = TypeVar("F", bound=Frame)

VERSION = 2
MAX_HEADER_BYTES = 8 << 20

_MAGIC = b"PHI"
_PREFIX = _MAGIC + bytes([VERSION])
_HALF = np.dtype("<f2")
_SINGLE = np.dtype("<f4")
_MAX_INTEGER = 2**63 - 1
_MAX_SECONDS = 9e9  # As nanoseconds, a clock must fit in 63 bits.


class _BlockHeader(msgspec.Struct, frozen=True, omit_defaults=True):
    rows: int
    keys: int
    end: int
    sequence: int = 0
    tokens: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    signals: tuple[str, ...] = ()


class _FrameHeader(Frame, frozen=True, kw_only=True, omit_defaults=True, tag="frame"):
    blocks: tuple[_BlockHeader, ...]  # type: ignore[assignment]


class _Typed(msgspec.Struct):
    type: str


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is neither a number nor text")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain)
_DECODER = msgspec.json.Decoder(_FrameHeader | RequestEnd | Pulse | Scalars | Event | Estimates)
_TYPE_DECODER = msgspec.json.Decoder(_Typed)
_TYPES = {kind.__struct_config__.tag for kind in get_args(Message)}
_STAMP_DECODER = msgspec.json.Decoder(
    msgspec.defstruct("Stamp", [], bases=(Stamped,), tag="frame"),
)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def encode(message: Message) -> list[Buffer]:
    """The header and the payload. They share no memory with `message`."""
    return [encode_header(message), encode_payload(message)]


def encode_header(message: Message) -> bytes:
    """The first part of a message. Raises on whatever `decode` would refuse."""
    header = _describe(message) if isinstance(message, Frame) else message
    _check(header)
    try:
        data = _PREFIX + _ENCODER.encode(header)
    except (TypeError, UnicodeEncodeError) as error:
        raise FrameError(f"the header cannot be written: {error}") from None
    _check_header_size(len(data))
    return data


def encode_payload(message: Message) -> Buffer:
    """The second part of a message, which is empty but for a frame."""
    if not isinstance(message, Frame):
        return b""
    blocks = message.blocks
    arrays: list[NDArray[Any]] = []
    arrays += [np.ascontiguousarray(a, _HALF) for block in blocks for a in (block.rows, block.sink)]
    arrays += [np.ascontiguousarray(a, _SINGLE) for block in blocks for a in block.signals.values()]
    return b"".join(array.data for array in arrays)


def decode(parts: Sequence[Buffer]) -> Message | None:
    """The message in `parts`, or None for a type that a later release has added.

    Its rows are views of the payload, if that is writable.
    """
    if len(parts) != 2:
        raise FrameError(f"a message has 2 parts, a header and a payload, not {len(parts)}")
    try:
        header: Message = _read_header(parts[0], _DECODER)
    except FrameError:
        if _is_of_a_later_type(parts[0]):
            return None
        raise
    _check(header)
    payload = memoryview(parts[1])
    if isinstance(header, _FrameHeader):
        return _recast(header, Frame, _read_blocks(header, payload))
    return header


def stamp_of(parts: Sequence[Buffer]) -> Stamped | None:
    """The cycle that a frame claims to be of, even if `decode` refuses the rest of it."""
    try:
        stamp: Stamped = _read_header(parts[0], _STAMP_DECODER)
        _check(stamp)
    except (FrameError, LimitError):
        return None
    return stamp


def _is_of_a_later_type(header: Buffer) -> bool:
    """Version 1 has a closed set of types, so there an unknown one is a mistake."""
    if header[: len(_PREFIX)] != _PREFIX:
        return False
    try:
        return _read_header(header, _TYPE_DECODER).type not in _TYPES
    except FrameError:
        return False


def _describe(frame: Frame) -> _FrameHeader:
    heads = sum(frame.heads)
    for block in frame.blocks:
        shape = block.rows.shape
        if len(shape) != 3 or shape[0] != heads or block.sink.shape != shape[:2]:
            raise FrameError(
                f"rows of shape {shape} and a sink of shape {block.sink.shape} "
                f"are not the attention of {heads} heads"
            )
        for name, values in block.signals.items():
            if values.shape != (heads,):
                raise FrameError(
                    f"the signal {name!r} has shape {values.shape}, "
                    f"and not one value for each of {heads} heads"
                )
    blocks = tuple(
        _BlockHeader(b.size, b.rows.shape[2], b.end, b.sequence, b.tokens, b.groups, (*b.signals,))
        for b in frame.blocks
    )
    return _recast(frame, _FrameHeader, blocks)


def _recast(frame: Frame, kind: type[F], blocks: tuple[object, ...]) -> F:
    fields = asdict(frame)
    fields["blocks"] = blocks
    return kind(**fields)


def _read_header(part: Buffer, decoder: msgspec.json.Decoder[Any]) -> Any:
    data = memoryview(part)
    _check_header_size(len(data))
    if len(data) < len(_PREFIX) or data[: len(_MAGIC)] != _MAGIC:
        raise FrameError("not a phi-monitor message: the header does not start with PHI")
    if not 1 <= (version := data[len(_MAGIC)]) <= VERSION:
        raise FrameError(
            f"the message has wire version {version}, and this phi-monitor reads versions 1 to "
            f"{VERSION}; install the same release on both sides"
        )
    try:
        return decoder.decode(data[len(_PREFIX) :])
    except _UNREADABLE as error:
        raise FrameError(f"the header cannot be read: {str(error)[:200]}") from None


def _read_blocks(header: _FrameHeader, payload: memoryview) -> tuple[Block, ...]:
    heads = sum(header.heads)
    halves = sum(heads * b.rows * (b.keys + 1) for b in header.blocks)
    singles = sum(heads * len(b.signals) for b in header.blocks)
    expected = halves * _HALF.itemsize + singles * _SINGLE.itemsize
    if payload.nbytes != expected:
        raise FrameError(
            f"the payload has {payload.nbytes:,} bytes, and the header's shapes need {expected:,}"
        )
    values: NDArray[np.float16] = np.frombuffer(payload, _HALF, halves)
    if not (values.flags.writeable and values.flags.aligned):
        values = values.copy()
    signals = iter(np.frombuffer(payload, _SINGLE, singles, values.nbytes).reshape(-1, heads))
    blocks = []
    for block in header.blocks:
        middle = heads * block.rows * block.keys
        stop = middle + heads * block.rows
        blocks.append(
            Block(
                rows=values[:middle].reshape(heads, block.rows, block.keys),
                sink=values[middle:stop].reshape(heads, block.rows),
                end=block.end,
                sequence=block.sequence,
                tokens=block.tokens,
                groups=block.groups,
                signals={name: next(signals).copy() for name in block.signals},
            )
        )
        values = values[stop:]
    return tuple(blocks)


def _check_header_size(size: int) -> None:
    if size > MAX_HEADER_BYTES:
        raise LimitError(
            f"a header of {size:,} bytes is past the limit of {MAX_HEADER_BYTES >> 20} MiB; "
            "send fewer `samples`, or less text"
        )


def _within(name: str, value: float, least: float = 0, most: float = _MAX_INTEGER) -> None:
    if not least <= value <= most:  # NaN fails this too.
        raise FrameError(f"`{name}` is {str(value)[:30]}, outside {least:g} to {most:g}")


def _check(header: Stamped | Pulse) -> None:
    _within("time", header.time, most=_MAX_SECONDS)
    if isinstance(header, Pulse):
        for count in header.sent.values():
            _within("sent", count)
        _within("empty", header.empty)
        return
    if isinstance(header, RequestEnd) and not header.request:
        raise FrameError("a request's end must name its `request`")
    check_request(header.request)
    _within("cycle", header.cycle)
    if isinstance(header, Frame | Scalars | Event) and header.step is not None:
        _within("step", header.step, least=-_MAX_INTEGER)
    if isinstance(header, _FrameHeader):
        _check_frame(header)


def _check_frame(header: _FrameHeader) -> None:
    _within("wall", header.wall, most=_MAX_SECONDS)
    _within("seq", header.seq)
    _within("dropped", header.dropped)
    _within("empty", header.empty)
    if header.previous is not None:
        _within("previous", header.previous, most=header.seq - 1)
    _within("window", header.window, least=1)
    if len(header.layers) != len(header.heads):
        raise FrameError(f"{len(header.layers)} layers have {len(header.heads)} head counts")
    if not header.heads or not header.blocks:
        raise FrameError("a frame needs at least one layer and one block")
    _within("heads", min(header.heads), least=1)
    _within("heads", max(header.heads))
    heads = sum(header.heads)
    check_window(heads, header.window)
    for block in header.blocks:
        _check_block(block, header.window)
    # A few rows can widen to a far larger window, so the limit is on that.
    widest = max(b.keys if b.rows == b.keys else min(b.end, header.window) for b in header.blocks)
    check_frame(heads, widest, len(header.blocks))


def _check_block(block: _BlockHeader, window: int) -> None:
    _within("end", block.end)
    _within("sequence", block.sequence, least=-_MAX_INTEGER)
    if not 1 <= block.rows <= block.keys <= min(window, block.end):
        raise FrameError(
            f"{block.rows} rows on {block.keys} keys do not fit a window of {window} "
            f"that ends at token {block.end}"
        )
    for name, labels in ("tokens", block.tokens), ("groups", block.groups):
        if labels is not None and len(labels) != block.rows:
            raise FrameError(f"{block.rows} rows have {len(labels)} {name}")
    if len(block.signals) > MAX_SIGNALS:
        raise LimitError(f"{len(block.signals):,} signals is past the limit of {MAX_SIGNALS}")
    if len(set(block.signals)) < len(block.signals):
        raise FrameError("two of a block's `signals` have one name")
