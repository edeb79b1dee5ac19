"""Plays a recording to the dashboard, or to JSON lines."""

from collections.abc import Iterator
from itertools import islice

from monitor.config import Settings
from monitor.errors import RecordingError
from monitor.recording.format import codec
from monitor.recording.read.recording import Recording, as_records, interleave
from monitor.recording.read.run import RecordedRun
from monitor.records import Block, Detail, Event, Mark, Record, Stamped, StreamKey
from monitor.source import Source

BATCH = 1000


class RecordedSource(Source):
    """What is the same whether a recording's readings are played back or measured again."""

    live = False

    def __init__(self, recording: Recording, settings: Settings) -> None:
        super().__init__(settings)
        self._recording = recording
        self._told = 0

    def record(self, on: bool) -> None:
        raise RecordingError("this is a recording already")

    def mark(self, mark: Mark) -> None:
        self._recording.run_of(mark.key).mark(mark)

    def _with_problems(self, records: list[Record]) -> list[Record]:
        """`records`, after an event for each problem with the files that has come to light."""
        problems = self._recording.problems[self._told :]
        first = next((record for record in records if isinstance(record, Stamped)), None)
        if not problems or first is None:
            return records
        self._told += len(problems)
        stamp = first.run_stamp()
        return [*(Event(**stamp, kind="recording", message=text) for text in problems), *records]


class ReplaySource(RecordedSource):
    """The records of `recording` as they were measured, from cycle `start` on.

    With `detail`, polled readings have their details.
    """

    def __init__(
        self, recording: Recording, start: int | None = None, detail: bool = False
    ) -> None:
        super().__init__(recording, recording.settings)
        self._start = start
        self._topics = codec.RECORDS | codec.DETAILS if detail else codec.RECORDS
        self._play(starts_at(recording, start))

    def poll(self, timeout: float = 0.0) -> list[Record]:
        records = list(islice(self._records, BATCH))
        self._polled += len(records)
        self.finished = len(records) < BATCH
        self.progress = None if self.finished else min(1.0, self._polled / max(1, self._total))
        return self._with_problems(records)

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        return self._recording.run_of(key).details(key, first, last, request)

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block | None:
        return self._recording.run_of(key).window(key, cycle, request)

    def extent(self, key: StreamKey) -> tuple[int, int] | None:
        run = self._recording.run_of(key)
        if not (extent := run.extents.get(key)):
            return None
        first = max(extent.first, self._start or 0) if key == run.longest else extent.first
        return min(first, extent.last), extent.last

    def seek(self, key: StreamKey, cycle: int) -> None:
        self._play(_times_of(self._recording, cycle, key))

    def _play(self, starts: dict[RecordedRun, int]) -> None:
        runs = ((since, run.items(self._topics, since)) for run, since in starts.items())
        self._records: Iterator[Record] = as_records(interleave(runs))
        self._total = sum(run.count(codec.RECORDS, since) for run, since in starts.items())
        self._polled = 0
        self.finished = False


def starts_at(recording: Recording, cycle: int | None) -> dict[RecordedRun, int]:
    """The log time at which each run reaches `cycle`, or its start."""
    if cycle is None:
        return {run: run.begins for run in recording.runs}
    if starts := _times_of(recording, cycle):
        return starts
    last = max((extent.last for extent in recording.extents.values()), default=0)
    raise RecordingError(
        f"{recording.name} has no reading from cycle {cycle} on; it ends at {last}"
    )


def _times_of(
    recording: Recording, cycle: int, key: StreamKey | None = None
) -> dict[RecordedRun, int]:
    """When each run that gets to `cycle` does so: in `key`, or else in its longest stream."""
    times = {}
    for run in recording.runs:
        stream = key if key in run.extents else run.longest
        if stream and (time := run.time_of(stream, cycle)) is not None:
            times[run] = time
    return times
