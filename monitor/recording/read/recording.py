"""A recording, as Python code sees it."""

import heapq
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from monitor.errors import RecordingError
from monitor.extras import require_extra
from monitor.recording.format import codec
from monitor.recording.format.codec import Details, Stored, Topic
from monitor.recording.read.part import Part, Progress, Timed
from monitor.recording.read.run import Extent, RecordedRun, gather
from monitor.recording.read.siblings import with_resumed_parts
from monitor.recording.read.tables import LoggedRow, flatten, head_rows, reading_rows
from monitor.records import (
    Block,
    Detail,
    Estimates,
    Event,
    Frame,
    Mark,
    Reading,
    Record,
    RequestEnd,
    Stamped,
    StreamKey,
    Transition,
)
from monitor.scalars import join_scalars
from monitor.window import Assembler, shrink

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOG = logging.getLogger("monitor")

S = TypeVar("S", bound=Stamped)
StreamChoice = str | StreamKey | None
"""A stream's name, its key where several runs have that name, or None for any."""
Table = Literal["readings", "heads", "transitions", "events", "marks"]


class Recording:
    """One or more files. Nothing is held open, and memory does not grow with their size.

    `tell` hears once of each problem, such as a file that was cut short. Without it they are
    logged as warnings. `progress` hears how far a scan has got, from 0 to 1.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        *,
        tell: Callable[[str], None] = _LOG.warning,
        progress: Progress = lambda share: None,
    ) -> None:
        self.problems: list[str] = []
        """What is known to be wrong. Damage may be found only when its chunk is read."""
        self.tell = tell
        parts = [Part(path, self._note, progress) for path in with_resumed_parts(map(Path, paths))]
        self.runs = gather(parts, self._note)
        self.parts = [part for run in self.runs for part in run.parts]
        self.settings = self.runs[0].settings
        """What the readings were measured with; of the first run, if there are several."""
        if len({(part.settings.method, part.settings.window) for part in self.parts}) > 1:
            self._note("these files were measured with different methods or windows")

    def __repr__(self) -> str:
        readings = sum(extent.readings for extent in self.extents.values())
        return f"<Recording {self.name}: {readings:,} readings in {len(self.streams)} stream(s)>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close."""

    @property
    def name(self) -> str:
        """The first file's name, for messages."""
        more = len(self.parts) - 1
        return f"{self.parts[0].path}" + (f" and {more} more" if more else "")

    @property
    def paths(self) -> list[Path]:
        return [part.path for part in self.parts]

    @property
    def extents(self) -> dict[StreamKey, Extent]:
        return {key: extent for run in self.runs for key, extent in run.extents.items()}

    @property
    def streams(self) -> list[StreamKey]:
        return list(self.extents)

    @property
    def cut_short(self) -> bool:
        return not all(part.finished for part in self.parts)

    @property
    def has_maps(self) -> bool:
        return all(run.count(codec.FRAMES) for run in self.runs)

    def records(self, *, detail: bool = False) -> Iterator[Record]:
        """Everything but the maps, with the user's scalars on the reading of their cycle."""
        return self._joined(codec.RECORDS, detail)

    def readings(self, stream: StreamChoice = None, *, detail: bool = False) -> Iterator[Reading]:
        """Φ cycle by cycle. With `detail`, each has its values head by head and token by token."""
        return self._only(Reading, stream, self._joined({Topic.READINGS, Topic.SCALARS}, detail))

    def transitions(self, stream: StreamChoice = None) -> Iterator[Transition]:
        """The changes of level, each with the step that was logged for its cycle."""
        items = self.items({Topic.READINGS, Topic.TRANSITIONS, Topic.SCALARS})
        return self._only(Transition, stream, join_scalars(as_records(items)))

    def events(self, stream: StreamChoice = None) -> Iterator[Event]:
        return self._only(Event, stream, self.items({Topic.EVENTS}))

    def estimates(self, stream: StreamChoice = None) -> Iterator[Estimates]:
        return self._only(Estimates, stream, self.items({Topic.ESTIMATES}))

    def marks(self, stream: StreamChoice = None) -> Iterator[Mark]:
        return self._only(Mark, stream, self.items({Topic.MARKS}))

    def rows(
        self, table: Table = "readings", stream: StreamChoice = None
    ) -> Iterator[dict[str, Any]]:
        """Flat dictionaries, a column for each scalar: `pandas.DataFrame(recording.rows())`."""
        tables: dict[str, Callable[[], Iterator[dict[str, Any]]]] = {
            "readings": lambda: map(flatten, self._reading_rows(stream)),
            "heads": lambda: head_rows(self.readings(stream, detail=True)),
            "transitions": lambda: map(flatten, self.transitions(stream)),
            "events": lambda: map(flatten, self.events(stream)),
            "marks": lambda: map(flatten, self.marks(stream)),
        }
        if table not in tables:
            raise RecordingError(f"there is no table {table!r}; choose from {', '.join(tables)}")
        return tables[table]()

    def plot(self, stream: StreamChoice = None) -> "Figure":
        """Φ and any loss over the run, as a pyplot figure to `show()` or `savefig()`."""
        require_extra("report", "plot()")
        from monitor.recording.read.plot import plot

        rows, events = self._reading_rows(stream), self.events(stream)
        return plot(rows, events, self.settings.levels, self.parts[0].path.name)

    def details(
        self, first: int, last: int, stream: StreamChoice = None, *, request: str | None = None
    ) -> dict[int, Detail]:
        """The details of cycles `first` to `last`, inclusive, by cycle; of any request, or one."""
        key = self.key_of(stream)
        found: dict[int, list[Details]] = defaultdict(list)
        for item in self.run_of(key).stored_details(key, first, last):
            if request in (None, item.request):
                found[item.cycle].append(item)
        return {cycle: self._sole(found[cycle]).detail for cycle in sorted(found)}

    def frames(self, stream: StreamChoice = None) -> Iterator[Frame]:
        """Every frame, measured or not, with its whole windows at the size they were measured."""
        self.require_maps()
        items = map(codec.stamp_of, self.items(codec.FRAMES | {Topic.REQUEST_ENDS}))
        return self._widened(self._only(Stamped, stream, items))

    def window(
        self, cycle: int, stream: StreamChoice = None, *, request: str | None = None
    ) -> Block:
        """The window that a cycle was measured on, with its tokens and their positions."""
        self.require_maps()
        key = self.key_of(stream)
        run = self.run_of(key)
        frames = [f for f in run.stored_frames(key, cycle, cycle) if request in (None, f.request)]
        if frames and (block := run.window(key, cycle, self._sole(frames).request)):
            return block
        first, last, _ = run.extents[key]
        whose = "" if request is None else f" in request {request!r}"
        raise RecordingError(
            f"{self.name} has no maps of cycle {cycle}{whose}: it holds cycles {first} to {last}, "
            "less any that were not captured, were left out to save the disk or are damaged"
        )

    def maps(
        self, cycle: int, stream: StreamChoice = None, *, request: str | None = None
    ) -> NDArray[np.float32]:
        """[heads, tokens, tokens]: the attention that a cycle was measured on."""
        return self.window(cycle, stream, request=request).rows.astype(np.float32)

    def items(self, topics: Collection[int]) -> Iterator[Stored]:
        """What was written to `topics`, as it was written. Different runs start together."""
        return interleave((run.begins, run.items(topics)) for run in self.runs)

    def rows_among(self, records: Iterable[object]) -> Iterator[Reading | LoggedRow]:
        """The rows of the readings' table that some of `records()` make."""
        for row in reading_rows(records):
            yield self.run_of(row.key).attempts.flag(row) if isinstance(row, LoggedRow) else row

    def keys_of(self, stream: StreamChoice) -> list[StreamKey]:
        keys = [key for key in self.extents if stream in (None, key, key.stream)]
        if stream is not None and not keys:
            names = ", ".join(dict.fromkeys(repr(key.stream) for key in self.extents))
            raise RecordingError(f"{self.name} has no stream {stream!r}, only {names}")
        return keys

    def key_of(self, stream: StreamChoice) -> StreamKey:
        """The one stream that `stream` names."""
        keys = self.keys_of(stream)
        if len(keys) == 1:
            return keys[0]
        if not keys:
            raise RecordingError(f"{self.name} holds no cycles")
        names = ", ".join(f"{key.stream!r} of {key.run!r}" for key in keys)
        raise RecordingError(
            f"{self.name} holds {len(keys)} streams ({names}); "
            "choose one by its name, or by its key in `streams`"
        )

    def run_of(self, key: StreamKey) -> RecordedRun:
        """The run that holds `key`, or else the first, which then finds nothing under it."""
        return next((run for run in self.runs if key in run.extents), self.runs[0])

    def require_maps(self) -> None:
        for run in self.runs:
            if not run.count(codec.FRAMES):
                part = run.parts[0]
                why = ": it was made with --record-readings-only" * part.manifest.readings_only
                raise RecordingError(f"{part.path} holds no attention maps{why}")

    def _joined(self, topics: Collection[int], detail: bool) -> Iterator[Record]:
        items = self.items({*topics, *(codec.DETAILS if detail else ())})
        for record in join_scalars(as_records(items)):
            if isinstance(record, Reading):  # Its step may only now have come, with its scalars.
                record = self.run_of(record.key).attempts.flag(record)
            yield record

    def _reading_rows(self, stream: StreamChoice) -> Iterator[Reading | LoggedRow]:
        records = self._joined({Topic.READINGS, Topic.SCALARS}, detail=False)
        return self.rows_among(self._only(Stamped, stream, records))

    def _only(self, kind: type[S], stream: StreamChoice, items: Iterable[object]) -> Iterator[S]:
        keys = None if stream is None else set(self.keys_of(stream))
        return (
            item for item in items if isinstance(item, kind) and (keys is None or item.key in keys)
        )

    def _widened(self, items: Iterable[Stamped]) -> Iterator[Frame]:
        assemblers: dict[StreamKey, Assembler] = defaultdict(Assembler)
        windows = {key: run.settings.window for run in self.runs for key in run.extents}
        for item in items:
            if isinstance(item, RequestEnd):
                assemblers[item.key].end(item.request)
            elif isinstance(item, Frame):
                yield shrink(assemblers[item.key].add(item), windows.get(item.key))

    def _sole(self, items: list[S]) -> S:
        """The first of one cycle's `items`, provided that they are all of one request."""
        requests = list(dict.fromkeys(item.request for item in items))
        if len(requests) > 1:
            names = ", ".join(map(repr, requests[:8])) + ", …" * (len(requests) > 8)
            raise RecordingError(
                f"cycle {items[0].cycle} of {self.name} has {len(requests)} requests ({names}); "
                "choose one with request="
            )
        return items[0]

    def _note(self, problem: str) -> None:
        problem = problem.encode(errors="replace").decode()  # A file's name may not be text.
        self.problems.append(problem)
        self.tell(problem)


def interleave(runs: Iterable[tuple[int, Iterator[Timed]]]) -> Iterator[Stored]:
    """The items of several runs by their time since each run's own start."""

    def shifted(start: int, items: Iterator[Timed]) -> Iterator[Timed]:
        return ((time - start, item) for time, item in items)

    return map(itemgetter(1), heapq.merge(*(shifted(*run) for run in runs), key=itemgetter(0)))


def as_records(items: Iterable[Stored]) -> Iterator[Record]:
    """`items` less the frames, with each detail put back on the reading that follows it."""
    held: dict[StreamKey, Details] = {}
    for item in items:
        if isinstance(item, Details):
            held[item.key] = item
        elif held and isinstance(item, Reading):
            details = held.pop(item.key, None)
            matches = details and (details.cycle, details.request) == (item.cycle, item.request)
            yield replace(item, detail=details.detail) if details and matches else item
        elif isinstance(item, Record):
            yield item
