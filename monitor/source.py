"""The seams between the parts: where records come from, and where they go."""

from pathlib import Path
from typing import NamedTuple, Protocol

from monitor.config import Settings
from monitor.errors import RecordingError
from monitor.records import Block, Detail, Mark, Record, StreamKey


class RecordingState(NamedTuple):
    """The file being written, its size in bytes and its growth in bytes a second."""

    path: Path
    size: int
    growth: float


class Source:
    """Records to show: from a live consumer, a recording or a broker.

    A source has only to `poll`. The other methods default to having nothing more to give.
    """

    live: bool = True
    """Live records must be polled as they come. Those of a recording wait to be asked for."""
    finished: bool = False
    """Every record has been polled."""
    progress: float | None = None
    """How far a long scan has got, from 0 to 1."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        """What the readings were measured with."""

    def poll(self, timeout: float = 0.0) -> list[Record]:
        """The next records, a bounded number, waiting up to `timeout` seconds for the first."""
        raise NotImplementedError

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        """A request's details still held of cycles `first` to `last`, inclusive, in order."""
        return {}

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block | None:
        """The window that a request's cycle was measured on, if it is still held."""
        return None

    def extent(self, key: StreamKey) -> tuple[int, int] | None:
        """The first and last cycle that `seek` can reach, if it can reach any."""
        return None

    def seek(self, key: StreamKey, cycle: int) -> None:
        """Make `poll` start again at this cycle, which lies within `extent`."""
        raise NotImplementedError

    @property
    def recording(self) -> RecordingState | None:
        return None

    def record(self, on: bool) -> None:
        """Start a recording under a new name, or stop the one in progress."""
        raise RecordingError("only a run that is measured here can be recorded")

    def mark(self, mark: Mark) -> None:
        """Keep a bookmark with the run, where there is somewhere to keep it."""

    def close(self) -> None:
        """Release threads, sockets and files."""


class Output(Protocol):
    """Takes each of a live consumer's records, on its thread, and so must never block."""

    def write(self, record: Record) -> None: ...

    def close(self) -> None: ...


class Program(Protocol):
    """A program that phi-monitor started, as the dashboard sees it."""

    @property
    def returncode(self) -> int | None:
        """Its exit status, or None while it runs."""

    def read(self) -> str:
        """Its output since the last call, raw, without waiting."""
