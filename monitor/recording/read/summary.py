"""What a recording holds, in a few numbers."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from monitor.recording.format.codec import FRAMES, StreamEnd, Topic, stored_settings
from monitor.recording.read.coverage import COUNTS, Coverage
from monitor.recording.read.part import Part
from monitor.recording.read.selection import Selection
from monitor.recording.read.tables import printable
from monitor.recording.write.files import is_being_written
from monitor.records import DIAGNOSES, Event, Level, Mark, Reading, Scalars, StreamKey, Transition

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
    attempt: int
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
    frames: int = 0
    readings: int = 0
    cycles: int = 0
    measured_cycles: int = 0
    first_step: int | None = None
    last_step: int | None = None
    steps: int = 0
    measured_steps: int = 0
    """Those with at least one reading."""
    redone_steps: list[tuple[int, int]] = []
    """The first and the last of each stretch that was done again after a resume."""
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
    lost_at_end: int = 0
    """Those of the `dropped` that came after the last reading."""
    vanished: bool = False
    """The producer left without saying how many frames it had sent."""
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
    coverages = defaultdict[StreamKey, Coverage](Coverage)
    for record in selection.records():
        if isinstance(record, Reading | Scalars) and record.key in streams:
            attempts = recording.run_of(record.key).attempts
            coverages[record.key].add(
                record, attempts.number(record), attempts.earlier_step(record)
            )
            names = record.scalars if isinstance(record, Reading) else record.values
            streams[record.key].scalars.update(names)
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
    files = [_file(part, _state(part, coverages)) for part in recording.parts]
    for key, coverage in coverages.items():  # Even a stream of which no frame arrived.
        unheard = StreamSummary(**key._asdict(), first_cycle=0, last_cycle=0)
        _cover(streams.setdefault(key, unheard), coverage)
    for key, stream in streams.items():
        detail = recording.run_of(key).first_detail(key)
        stream.diagnoses = diagnoses[key].first()
        stream.heads = detail.heads if detail else ()
    return Summary(
        files=files,
        settings=stored_settings(recording.settings),
        streams=list(streams.values()),
        events=events,
        problems=recording.problems,
    )


def _add(stream: StreamSummary, reading: Reading, began: float) -> None:
    stream.readings += 1
    stream.seconds = max(stream.seconds, reading.time - began)
    stream.tokens = max(stream.tokens, reading.tokens)
    if reading.warming:
        return
    stream.levels[reading.level] += 1
    phi = reading.phi
    if stream.phi_min is None or stream.phi_mean is None or stream.phi_max is None:
        stream.phi_min = stream.phi_mean = stream.phi_max = phi
    stream.phi_min, stream.phi_max = min(stream.phi_min, phi), max(stream.phi_max, phi)
    stream.phi_mean += (phi - stream.phi_mean) / sum(stream.levels.values())


def _cover(stream: StreamSummary, coverage: Coverage) -> None:
    for name in COUNTS:
        setattr(stream, name, coverage.counts[name])
    stream.lost_at_end, stream.vanished = coverage.lost_at_end, coverage.vanished
    stream.last_cycle = max(stream.last_cycle, coverage.last_cycle)
    # Each frame that was lost at the end stands for a cycle, unless scalars have shown more.
    stream.cycles = max(
        stream.last_cycle - stream.first_cycle + 1, coverage.measured_cycles + coverage.lost_at_end
    )
    stream.measured_cycles = coverage.measured_cycles
    if coverage.steps:
        stream.first_step, stream.last_step = coverage.steps
        # A program may count its steps in tens, or in tokens. Each takes at least one cycle.
        stream.steps = min(stream.last_step - stream.first_step + 1, stream.cycles)
        stream.measured_steps = coverage.measured_steps
        stream.redone_steps = list(coverage.redone.values())


def _state(part: Part, coverages: dict[StreamKey, Coverage]) -> str:
    """How the file ends. The last counts that it holds go to `coverages`."""
    state = "complete"
    for _, item in part.items({Topic.STREAM_ENDS, Topic.EVENTS}):
        if isinstance(item, Event) and item.kind == "recording_stopped":
            state = "stopped before the run's end"
        elif isinstance(item, StreamEnd):
            if coverages[item.key].end(item, part.manifest.attempt):
                state = "lacks the run's last frames"
            elif item.vanished and state == "complete":
                state = "may lack the run's last frames"
    if part.finished:
        return state
    return "being recorded" if is_being_written(part.path) else "cut short"


def _file(part: Part, state: str) -> FileSummary:
    begins = min((track.begins for track in part.tracks), default=None)
    started = None
    if begins is not None and 0 <= begins < 2**64:
        started = datetime.fromtimestamp(begins // 10**9, UTC).isoformat()
    return FileSummary(
        path=printable(str(part.path)),
        bytes=part.size,
        format=part.manifest.format,
        part=part.manifest.part,
        attempt=part.manifest.attempt,
        state=state,
        damaged=len(part.damaged),
        started=started,
    )
