"""What a recording holds, in a few numbers."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from monitor.recording.format.codec import FRAMES, stored_settings
from monitor.recording.read.part import Part
from monitor.recording.read.selection import Selection
from monitor.recording.read.tables import printable
from monitor.recording.write.files import is_being_written
from monitor.records import DIAGNOSES, Event, Level, Mark, Reading, StreamKey, Transition

_MOST_DIAGNOSES = 20


class DiagnosisLog:
    """Counts shifts and diagnoses by kind, and keeps the first few."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._troubles: list[Event] = []
        self._notices: list[Event] = []

    def add(self, event: Event) -> None:
        self.counts[event.kind] += 1
        kept = self._notices if event.severity == "info" else self._troubles
        if len(kept) < _MOST_DIAGNOSES:
            kept.append(event)

    def first(self) -> list[Event]:
        """In order of cycle. Where there are too many, notices give way to the others."""
        kept = [*self._troubles, *self._notices][:_MOST_DIAGNOSES]
        return sorted(kept, key=lambda event: event.cycle)


class FileSummary(Struct, kw_only=True):
    path: str
    bytes: int
    format: int
    part: int
    state: str
    damaged: int
    """The number of places where damage was found."""
    started: str | None


class StreamSummary(Struct, kw_only=True):
    run: str
    stream: str
    producer: str
    first_cycle: int
    last_cycle: int
    frames: int
    readings: int = 0
    seconds: float = 0.0
    heads: tuple[int, ...] = ()
    tokens: int = 0
    phi_min: float | None = None
    phi_mean: float | None = None
    phi_max: float | None = None
    """These three and `levels` leave out the readings of a window that was still filling."""
    levels: dict[Level, int] = field(default_factory=lambda: dict.fromkeys(Level, 0))
    transitions: int = 0
    marks: int = 0
    dropped: int = 0
    skipped: int = 0
    invalid: int = 0
    empty: int = 0
    scalars: set[str] = field(default_factory=set)
    diagnoses: list[Event] = []
    """The first few shifts and diagnoses."""


class Summary(Struct, kw_only=True):
    files: list[FileSummary]
    settings: dict[str, Any]
    streams: list[StreamSummary]
    events: dict[str, int]
    problems: list[str]


def summarise(selection: Selection) -> Summary:
    """Reads the small records, and no maps."""
    recording = selection.recording
    frames: Counter[StreamKey] = Counter()
    for track in (track for part in recording.parts for track in part.tracks):
        frames[track.key] += track.count * (track.channel in FRAMES)
    streams = {
        key: StreamSummary(**key._asdict(), first_cycle=first, last_cycle=last, frames=frames[key])
        for key, (first, last, _) in recording.extents.items()
    }
    events: Counter[str] = Counter()
    diagnoses = defaultdict[StreamKey, DiagnosisLog](DiagnosisLog)
    began: dict[StreamKey, float] = {}
    for record in selection.records():
        if isinstance(record, Event):
            events[record.kind] += 1
            if record.kind in DIAGNOSES:
                diagnoses[record.key].add(record)
        elif isinstance(record, Reading | Transition | Mark) and (
            stream := streams.get(record.key)
        ):
            stream.transitions += isinstance(record, Transition)
            stream.marks += isinstance(record, Mark)
            if isinstance(record, Reading):
                _add(stream, record, began.setdefault(record.key, record.time))
    for key, stream in streams.items():
        detail = recording.run_of(key).first_detail(key)
        stream.diagnoses = diagnoses[key].first()
        stream.heads = detail.heads if detail else ()
    return Summary(
        files=[_file(part) for part in recording.parts],
        settings=stored_settings(recording.settings),
        streams=list(streams.values()),
        events=events,
        problems=recording.problems,
    )


def _add(stream: StreamSummary, reading: Reading, began: float) -> None:
    stream.readings += 1
    stream.seconds = max(stream.seconds, reading.time - began)
    stream.tokens = max(stream.tokens, reading.tokens)
    stream.dropped, stream.skipped = reading.dropped, reading.skipped
    stream.invalid, stream.empty = reading.invalid, reading.empty
    stream.scalars.update(reading.scalars)
    if reading.warming:
        return
    stream.levels[reading.level] += 1
    phi = reading.phi
    if stream.phi_min is None or stream.phi_mean is None or stream.phi_max is None:
        stream.phi_min = stream.phi_mean = stream.phi_max = phi
    stream.phi_min, stream.phi_max = min(stream.phi_min, phi), max(stream.phi_max, phi)
    stream.phi_mean += (phi - stream.phi_mean) / sum(stream.levels.values())


def _file(part: Part) -> FileSummary:
    begins = min((track.begins for track in part.tracks), default=None)
    started = None
    if begins is not None and 0 <= begins < 2**64:
        started = datetime.fromtimestamp(begins // 10**9, UTC).isoformat()
    unfinished = "being recorded" if is_being_written(part.path) else "cut short"
    return FileSummary(
        path=printable(str(part.path)),
        bytes=part.size,
        format=part.manifest.format,
        part=part.manifest.part,
        state="complete" if part.finished else unfinished,
        damaged=len(part.damaged),
        started=started,
    )
