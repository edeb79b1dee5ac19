"""Reads the per-head signals of a recording into arrays that stay on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.errors import RecordingError
from monitor.recording.read.selection import Selection
from monitor.records import Event, Reading, StreamKey
from monitor.signals import SIGNALS

COMPARED = tuple(name for name in SIGNALS if name not in ("phi", "nats", "distance"))
"""The signals to compare. Φ is taken at a cut that all heads share, so a fault in one head moves it
in the others. `edge_phi` has a fixed cut. `distance` depends on what each run learned as normal."""
OF_NEW_ROWS = np.array([SIGNALS[name].summary in (None, "max") for name in COMPARED])
"""Which of them are taken over the rows that a cycle brought, and not over its whole window."""


class Place(NamedTuple):
    """Where one reading stands in its stream."""

    cycle: int
    step: int | None
    request: str | None
    position: int
    """Of the window's newest token."""
    tokens: int
    warming: bool
    text: int | None
    """A hash of the window's tokens, where their text was recorded."""
    phi: float


@dataclass
class HeadSeries:
    """One stream: each reading's place, and each head's signals in it."""

    key: StreamKey
    method: str
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    places: list[Place]
    values: NDArray[np.float32]
    """[readings, signals, heads], in the order of `COMPARED`. NaN where a signal is missing."""
    invalid: Event | None
    """The first report of attention that was not numbers."""

    @property
    def name(self) -> str:
        return f"{self.key.run} / {self.key.stream}"


class _Spool:
    """Takes a stream's readings that have the same heads as its first."""

    def __init__(self, layers: tuple[str, ...], heads: tuple[int, ...], file: IO[bytes]) -> None:
        self.layers, self.heads, self._file = layers, heads, file
        self.places: list[Place] = []
        self._missing = np.full(sum(heads), np.nan, np.float32)

    def add(self, reading: Reading) -> None:
        detail = reading.detail
        if detail is None or detail.heads != self.heads:
            return
        rows = [detail.per_head.get(name, self._missing) for name in COMPARED]
        self._file.write(np.concatenate(rows, dtype=np.float32).tobytes())
        self.places.append(
            Place(
                cycle=reading.cycle,
                step=reading.step,
                request=reading.request,
                position=detail.start + reading.tokens - 1,
                tokens=reading.tokens,
                warming=reading.warming,
                text=hash(detail.tokens) if detail.tokens else None,
                phi=reading.phi,
            )
        )

    def values(self) -> NDArray[np.float32]:
        self._file.flush()
        shape = len(self.places), len(COMPARED), sum(self.heads)
        return np.memmap(self._file, np.float32, "r", shape=shape)


def _is_invalid_attention(event: Event) -> bool:
    """As a warning, this kind of event is about bytes that were spoilt on the way."""
    return event.kind == "invalid_frame" and event.severity == "error"


@contextmanager
def read_series(selection: Selection) -> Iterator[list[HeadSeries]]:
    """Each selected stream that has readings, in the order in which they began."""
    recording = selection.recording
    spools: dict[StreamKey, _Spool] = {}
    invalid: dict[StreamKey, Event] = {}
    with ExitStack() as files:
        try:
            for record in selection.records(detail=True):
                if isinstance(record, Reading) and (detail := record.detail):
                    if record.key not in spools:
                        file = files.enter_context(tempfile.TemporaryFile())
                        spools[record.key] = _Spool(detail.layers, detail.heads, file)
                    spools[record.key].add(record)
                elif isinstance(record, Event) and _is_invalid_attention(record):
                    invalid.setdefault(record.key, record)
            found = [
                HeadSeries(
                    key=key,
                    method=recording.run_of(key).settings.method,
                    layers=spool.layers,
                    heads=spool.heads,
                    places=spool.places,
                    values=spool.values(),
                    invalid=invalid.get(key),
                )
                for key, spool in spools.items()
            ]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise RecordingError(f"cannot write scratch files in {folder}: {error}") from None
        if key := next((key for key in invalid if key not in spools), None):
            raise RecordingError(
                f"{key.run} / {key.stream} of {recording.name} has no valid attention to compare: "
                f"{invalid[key].message}"
            )
        if not found:
            raise RecordingError(f"{recording.name} holds no readings to compare")
        yield found
