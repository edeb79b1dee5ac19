"""What the parts of phi-monitor say to each other.

A producer sends `Message`s, chiefly frames of attention. A consumer turns them into `Record`s,
chiefly readings, which are what gets shown, printed, stored and sent to a fleet.
"""

from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.limits import MAX_WINDOW


class Level(StrEnum):
    """The bands of smoothed Φ, lowest first."""

    MINIMAL = "MINIMAL"
    MODERATE = "MODERATE"
    FULL = "FULL"
    META_AWARE = "META_AWARE"


class StreamKey(NamedTuple):
    """One series of cycles. A restarted run keeps its name but gets a new `producer`."""

    run: str
    stream: str
    producer: str


class Stamped(Struct, frozen=True, kw_only=True, tag_field="type", tag=str.lower):
    """Something that belongs to one cycle of one stream."""

    run: str
    stream: str
    """An attention stack in one mode, such as `decoder`, `decoder/eval` or `rank1/encoder`."""
    cycle: int
    """Counts the stream's model calls from 0, whether or not they were captured."""
    time: float
    """Seconds since the producer started, on its monotonic clock."""
    producer: str = ""
    """A random id of the process and attachment that sent this."""
    request: str | None = None
    """The id of one generated sequence. Null where there is no such thing, as in training."""

    @property
    def key(self) -> StreamKey:
        return StreamKey(self.run, self.stream, self.producer)

    def stamp(self) -> dict[str, Any]:
        """The fields that place another record on this same cycle."""
        return {name: getattr(self, name) for name in Stamped.__struct_fields__}

    def run_stamp(self) -> dict[str, Any]:
        """The fields that place a record about the whole run at this same moment."""
        return {**self.stamp(), "stream": "", "request": None}


class Block(Struct, frozen=True, kw_only=True):
    """Attention of one sequence: the newest R queries on the newest K ≥ R keys.

    With R = K this is a whole window; a decode step has R = 1. Padding has been removed.
    """

    rows: NDArray[np.float16]
    """[heads, R, K], the heads of all layers in order."""
    sink: NDArray[np.float16]
    """[heads, R]: each row's weight on the sequence's first token."""
    end: int
    """The position after the last row, counted in real tokens from the sequence's start."""
    sequence: int = 0
    """Rows share a window only if this id is the same."""
    tokens: tuple[str, ...] | None = None
    """The text of each row."""
    groups: tuple[str, ...] | None = None
    """The user's label for each row, such as `image` or `text`, for cross-modal Φ."""
    signals: dict[str, NDArray[np.float32]] = {}
    """[heads] for each number that only the source can know, as of the newest rows."""

    @property
    def size(self) -> int:
        return int(self.rows.shape[1])

    @property
    def start(self) -> int:
        return self.end - self.size

    @property
    def whole(self) -> bool:
        return bool(self.rows.shape[1] == self.rows.shape[2])

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.sink.nbytes + sum(a.nbytes for a in self.signals.values())


class Frame(Stamped, frozen=True, kw_only=True):
    """The attention of one cycle or, where there are requests, of one request in that cycle."""

    blocks: tuple[Block, ...]
    """One for each watched sequence of the batch."""
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    """The number of heads in each layer."""
    window: int
    """The most tokens that this stream's windows hold."""
    causal: bool = True
    """A decoder's window is its last tokens; an encoder's is its first."""
    growing: bool = False
    """The sequence is being generated, so a window that is not yet full will fill."""
    wall: float = 0.0
    """Unix time at the end of the model's call."""
    step: int | None = None
    scalars: dict[str, float | None] = {}
    seq: int = 0
    """Counts the stream's frames, as the sender took them. A jump means frames were lost."""
    previous: int | None = None
    """The `seq` of this request's frame before. The sender sets it, as it does `seq`."""
    dropped: int = 0
    """The stream's frames that the sender has had to discard."""
    empty: int = 0
    """The stream's cycles so far that had no real token, and so gave no frame."""
    lossless: bool = False
    """The model waits for the monitor, so the consumer skips nothing."""
    overhead: float | None = None
    """The measured share of the host's time that capture takes."""
    share: float | None = None
    """The share of recent cycles that were captured."""

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    @property
    def warming(self) -> bool:
        """Of a frame of whole blocks: whether a window is still filling."""
        return self.growing and any(block.size < self.window for block in self.blocks)

    @property
    def follows(self) -> int:
        """The `seq` of the frame whose windows these rows extend."""
        return self.seq - 1 if self.previous is None else self.previous


class RequestEnd(Stamped, frozen=True, kw_only=True, tag="request_end"):
    """A request will send nothing more."""

    request: str = field()


class Keyframe(Struct, frozen=True):
    """Stands in a recording in place of a frame, so that measuring can start there."""

    frame: Frame
    """The frame, with each block widened to its whole window."""
    state: dict[str, Any]
    """The consumer's state before this frame, as JSON values."""
    seekable: bool = True
    """Measuring can start here. If not, it restates a request that was open at the last such."""


class Pulse(Struct, frozen=True, kw_only=True, tag_field="type", tag=str.lower):
    """A producer's sign of life, and its last word."""

    run: str
    producer: str
    time: float
    state: Literal["alive", "ended", "lost"] = "alive"
    """`lost` is never sent: the receiver makes it up for a producer that vanished."""
    sent: dict[str, int] = {}
    """The next `seq` of each stream, which reveals frames lost at the very end."""
    calls: int = 0
    """The model's calls so far, sent or not, which tells a thinned run from a stalled one."""
    empty: int = 0
    """The cycles so far, of all streams, that had no real token."""


class Scalars(Stamped, frozen=True, kw_only=True):
    """The user's own numbers, logged after their cycle's frame had left."""

    step: int | None = None
    values: dict[str, float | None] = {}


Severity = Literal["info", "warning", "error"]


DIAGNOSES = frozenset(
    {"shift", "logit_growth", "collapse", "invalid_frame", "loop", "document_leak"}
)
"""The kinds of event that are about the model, and not about the monitor."""

LayerNumber = int | str
"""A layer's number on screen, from `labels.layer_number`. It is text only where it is no integer,
as in `1.2` for a block of a stage, or `0#2` for the second use of a shared layer."""


class HeadChange(Struct, frozen=True, kw_only=True):
    """One head's part in an event."""

    layer: LayerNumber
    head: int
    signal: str
    """The name, in `signals.SIGNALS`, of the signal that changed most."""
    change: float | None
    """The signal now less its normal value, in the signal's unit; null if it is not a number."""


class Event(Stamped, frozen=True, kw_only=True):
    """Something that the user should hear of. `stream` is empty if it concerns the whole run."""

    kind: str
    """For programs: `shift`, `logit_growth`, `collapse`, `invalid_frame`, `loop` and so on."""
    message: str
    severity: Severity = "warning"
    """`info` is a notice, such as a shift that the text explains."""
    step: int | None = None
    """The training step, where the stream has one."""
    layer: LayerNumber | None = None
    """The layer to which the change is confined; null if it is everywhere, or in no layer."""
    heads: tuple[HeadChange, ...] = ()
    """The heads that changed most, strongest first."""
    since: int | None = None
    """The last cycle before the change began, as far as it can be told: the `before` to compare."""
    period: int | None = None
    """Of a `loop`: how many tokens repeat."""
    text: str | None = None
    """Of a `loop`: the text that repeats, which `message` ends by quoting."""

    def quoting(self, text: str) -> Self:
        """This event with the user's `text`, both as a field and at the end of its message."""
        return msgspec.structs.replace(self, text=text, message=self.message + _quoted(text))

    def without_text(self) -> Self:
        """This event as it may go where the text of tokens must not."""
        if self.text is None:
            return self
        message = self.message.removesuffix(_quoted(self.text))
        return msgspec.structs.replace(self, text=None, message=message)


def _quoted(text: str) -> str:
    return f" The text: {msgspec.json.encode(text).decode()}"


def notice(kind: str, message: str, severity: Severity = "warning", run: str = "") -> Event:
    """An event that belongs to no cycle."""
    return Event(
        run=run, stream="", cycle=0, time=0.0, kind=kind, message=message, severity=severity
    )


class Estimate(Struct, frozen=True, kw_only=True):
    """One slow measure: a value, or null and the reason in `note`."""

    name: str
    value: float | None
    unit: str = ""
    layer: str | None = None
    baseline: float | None = None
    """The mean of the same measure on surrogate data."""
    spread: float | None = None
    """The standard deviation of the baseline or, without one, of the value."""
    note: str | None = None


class Estimates(Stamped, frozen=True, kw_only=True):
    """A table of slow measures, which replaces the stream's last table of the same kind."""

    kind: Literal["dynamics", "probe"]
    rows: tuple[Estimate, ...]


class Detail(Struct, frozen=True, kw_only=True):
    """A reading head by head and token by token. The tokens are the first sample's."""

    layers: tuple[str, ...]
    heads: tuple[int, ...]
    per_head: dict[str, NDArray[np.float32]]
    """[heads] for each of `signals.SIGNALS` that is known; NaN for a head that lacks it.

    `distance` is missing while the stream is learning, and `max_logit` if the source has none.
    """
    per_layer: NDArray[np.float32]
    """[layers] Φ."""
    start: int
    """The position of the window's first token."""
    side: NDArray[np.bool_] | None
    """[tokens], true on one side of the weakest cut. `nct` has no shared cut."""
    binding: NDArray[np.float32] | None
    """[tokens]: the attention that each gives and takes across the cut."""
    tokens: tuple[str, ...] | None = None

    def is_consistent(self) -> bool:
        """Whether the lengths agree, which those from a file or a broker may not."""
        by_token = [each for each in (self.side, self.binding, self.tokens) if each is not None]
        return (
            len(self.layers) == len(self.heads) == len(self.per_layer)
            and min(self.heads, default=0) > 0
            and {len(values) for values in self.per_head.values()} == {sum(self.heads)}
            and all(len(each) == len(by_token[0]) <= MAX_WINDOW for each in by_token)
        )


class Reading(Stamped, frozen=True, kw_only=True):
    """Φ of one cycle."""

    step: int | None = None
    tokens: int
    nats: float
    phi: float
    phi_ema: float
    dphi_dt: float | None
    """The change in `phi_ema` a second; null where smoothing starts or restarts."""
    dphi_dcycle: float | None = None
    level: Level
    band_low: float | None = None
    """With `band_high`, the range in which `phi_ema` wanders by noise alone. The level changes
    only outside it. Both are null until the noise is known."""
    band_high: float | None = None
    learning: bool = False
    """The stream's normal is not yet learned, so no shift can be found."""
    shift: float | None = None
    """How far the heads are from normal, as a multiple of the threshold for a `shift` event.
    Null while learning, and for a generated sequence's first 35 tokens."""
    loop: int | None = None
    """The period, in tokens, of a loop that this request is still in."""
    redone: bool = False
    """The recording was resumed, and an earlier attempt had already reached this step."""
    warming: bool = False
    """The window is still filling, so Φ rises with its length alone."""
    gap: bool = False
    """Frames were dropped, skipped or invalid since the reading before."""
    dropped: int = 0
    """Frames that never reached the consumer, so far."""
    skipped: int = 0
    """Frames passed over to keep up, so far."""
    invalid: int = 0
    """Frames that were not attention, so far."""
    empty: int = 0
    """Cycles that had no real token, so far."""
    spread: float | None = None
    """The standard deviation of Φ over the watched sequences, where there are several."""
    cross_modal: float | None = None
    """Φ at the cut between the user's token groups."""
    ei: float | None = None
    """In bits. This and the five fields after it are means over heads."""
    determinism: float | None = None
    degeneracy: float | None = None
    entropy: float | None = None
    sink_share: float | None = None
    window_mass: float | None = None
    edge_phi: float | None = None
    """Φ at the cut between the newest 8 tokens and the rest; null if the window has no rest."""
    max_logit: float | None = None
    """The largest row log-sum-exp of any head; null where the source cannot give it."""
    scalars: dict[str, float | None] = {}
    detail: Detail | None = None

    def brief(self) -> "Reading":
        """This reading without its detail."""
        return self if self.detail is None else msgspec.structs.replace(self, detail=None)


class HeadMove(Struct, frozen=True):
    """How far one head's Φ moved on the way to a transition."""

    layer: int
    head: int
    phi: float
    change: float


class BindingToken(Struct, frozen=True):
    """A token with much attention across the weakest cut."""

    position: int
    text: str | None
    weight: float


class Transition(Stamped, frozen=True, kw_only=True):
    """A change of level, and what lay behind it."""

    before: Level = field(name="from")
    after: Level = field(name="to")
    step: int | None = None
    phi_ema: float
    heads: tuple[HeadMove, ...] = ()
    tokens: tuple[BindingToken, ...] = ()


class Mark(Stamped, frozen=True, kw_only=True):
    """The user's bookmark."""

    label: str = ""


State = Literal["waiting", "live", "stalled", "ended"]


class Status(Struct, frozen=True, kw_only=True, tag_field="type", tag=str.lower):
    """How a run and its consumer are doing now. Each replaces the run's last."""

    run: str
    state: State
    note: str | None = None
    """The cause of the state, where it is not plain."""
    rate: float | None = None
    """Readings a second."""
    latency: float | None = None
    """Seconds from the end of the model's call to its reading."""
    received: int = 0
    dropped: int = 0
    skipped: int = 0
    invalid: int = 0
    empty: int = 0
    device: str | None = None
    overhead: float | None = None
    share: float | None = None


Message = Frame | RequestEnd | Pulse | Scalars | Event | Estimates
Record = Reading | Transition | RequestEnd | Scalars | Event | Estimates | Mark | Status

_ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())


def to_json(record: Struct) -> bytes:
    """One line of strict JSON: NaN and infinity become null."""
    return _ENCODER.encode(record)
