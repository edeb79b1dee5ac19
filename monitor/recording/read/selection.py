"""The streams and cycles that a long pass over a recording is to take in."""

from collections.abc import Iterator
from dataclasses import dataclass

from monitor.recording.read.part import Progress
from monitor.recording.read.recording import Recording, StreamChoice
from monitor.recording.read.tables import LoggedRow
from monitor.records import Reading, Record, Stamped


@dataclass(frozen=True)
class Selection:
    """Part of a recording. `progress` hears how far each pass over it has got."""

    recording: Recording
    stream: StreamChoice = None
    cycles: range = range(2**63 - 1)
    progress: Progress = lambda share: None

    def records(self, detail: bool = False) -> Iterator[Record]:
        keys = None if self.stream is None else set(self.recording.keys_of(self.stream))
        total = sum(extent.readings for extent in self.recording.extents.values())
        seen = 0
        for record in self.recording.records(detail=detail):
            if isinstance(record, Reading) and (seen := seen + 1) % 64 == 0:
                self.progress(seen / max(seen, total))
            if (
                isinstance(record, Stamped)
                and record.cycle in self.cycles
                and (keys is None or not record.stream or record.key in keys)
            ):
                yield record

    def rows(self, detail: bool = False) -> Iterator[Reading | LoggedRow]:
        """The readings, and the numbers that were logged on cycles without one."""
        return self.recording.rows_among(self.records(detail))

    def readings(self, detail: bool = False) -> Iterator[Reading]:
        return (record for record in self.records(detail) if isinstance(record, Reading))
