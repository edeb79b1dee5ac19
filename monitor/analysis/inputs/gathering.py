"""Turns a stream's records into a `Subject`, in one pass and in bounded memory."""

import statistics
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from monitor.analysis.subject import LevelChange, Point, Sampling, Subject
from monitor.analysis.wording import counted
from monitor.config import Settings
from monitor.consumer.explaining import HeadHistory
from monitor.consumer.traces import LEAST_LAYERS, RowLayout, Sample, spread
from monitor.errors import RecordingError
from monitor.lru import remember
from monitor.measures.attention.integration import Method, window_phi
from monitor.measures.tensors import as_tensor, chunks
from monitor.recording import Recording
from monitor.recording.read.part import Progress
from monitor.recording.read.selection import Selection
from monitor.recording.read.summary import DiagnosisLog
from monitor.records import (
    DIAGNOSES,
    Block,
    Detail,
    Event,
    Level,
    Reading,
    Record,
    RequestEnd,
    Stamped,
    StreamKey,
    Transition,
)
from monitor.signals import SIGNALS

MOST_STREAMS = 8
_TRANSITIONS_AT_EACH_END = 6
_MOST_EVENTS = 5
_MOST_SHUFFLES = 16
_MOST_SHUFFLED_WEIGHTS = 20_000_000
_MOST_HISTORIES = 256

_Window = Callable[[int, str | None], Block]


class Gatherer:
    """Takes the records of one stream, of which about `total` are readings."""

    def __init__(self, first: Reading, total: int, settings: Settings) -> None:
        self._settings = settings
        self._sampling = Sampling(total)
        self._wanted = set(self._sampling.indices.tolist())
        self._layout = RowLayout(first.detail)
        self._samples: list[Sample] = []
        self._steps: dict[int, int] = {}
        self._curve: list[Point] = []
        self._pending: list[Reading] = []
        self._last = first
        self._count = self._redone = self._reshaped = self._transitions = 0
        self._sum = 0.0
        self._levels = Counter[Level]()
        self._first_changes: list[LevelChange] = []
        self._last_changes = deque[LevelChange](maxlen=_TRANSITIONS_AT_EACH_END)
        self._head_sums = np.zeros((len(SIGNALS), sum(self._layout.heads)))
        self._head_counts = np.zeros_like(self._head_sums)
        self._diagnoses = DiagnosisLog()
        self._histories: dict[str | None, HeadHistory] = {}
        self._pooled = False
        self._events: dict[str, str] = {}

    def add(self, record: Record) -> None:
        if isinstance(record, Reading):
            self._read(record)
        elif isinstance(record, Transition):
            self._change_level(record)
        elif isinstance(record, RequestEnd):
            self._histories.pop(record.request, None)
        elif isinstance(record, Event) and record.kind in DIAGNOSES:
            self._diagnoses.add(record)
        elif isinstance(record, Event) and len(self._events) < _MOST_EVENTS:
            self._events.setdefault(record.kind, f"First {record.kind} event: {record.message}")

    def subject(self, title: str, window: _Window | None) -> Subject:
        """`window` gives the attention of a cycle and request, where the maps were kept."""
        self._end_point()
        heads = self._layout.heads
        shuffled = self._shuffled(window) if window else {}
        means = self._head_sums / np.where(self._head_counts, self._head_counts, np.nan)
        return Subject(
            title=title,
            parts="heads" if len(heads) < LEAST_LAYERS else "layers",
            samples=self._count,
            mean=self._sum / self._count,
            curve=self._curve,
            traces=self._layout.traces(self._samples),
            notes=self._notes(),
            thresholds=self._settings.levels.thresholds,
            levels={level: self._levels[level] for level in Level},
            transitions=self._transitions,
            level_changes=[*self._first_changes, *self._last_changes],
            events=self._diagnoses.first(),
            event_counts=dict(self._diagnoses.counts),
            heads=heads,
            head_means={
                name: row
                for name, row in zip(SIGNALS, means, strict=True)
                if np.isfinite(row).any()
            },
            shuffled=shuffled,
            steps={cycle: self._steps[cycle] for cycle in shuffled if cycle in self._steps},
        )

    def _read(self, reading: Reading) -> None:
        wanted = self._count in self._wanted
        if wanted and reading.step is not None:
            self._steps[reading.cycle] = reading.step
        if self._starts_point(reading):
            self._end_point()
        self._pooled |= reading.request != self._last.request
        self._last, self._count, self._sum = reading, self._count + 1, self._sum + reading.phi
        self._redone += reading.redone
        self._pending.append(reading.brief())
        if len(self._pending) == self._sampling.points:
            self._end_point()
        if reading.warming:
            self._histories.pop(reading.request, None)
            return
        self._levels[reading.level] += 1
        if not self._layout.fits(reading.detail):
            self._reshaped += 1
            return
        if reading.detail:
            self._add_heads(reading.detail)
            self._history_of(reading).add(reading.detail)
        if wanted:
            self._samples.append(self._layout.sample(reading))

    def _add_heads(self, detail: Detail) -> None:
        missing = np.full(self._head_sums.shape[1], np.nan)
        values = np.array([detail.per_head.get(name, missing) for name in SIGNALS])
        known = np.isfinite(values)
        self._head_sums += np.where(known, values, 0)
        self._head_counts += known

    def _history_of(self, record: Stamped) -> HeadHistory:
        history = self._histories.get(record.request) or HeadHistory(self._settings.levels.hold)
        remember(self._histories, record.request, history, _MOST_HISTORIES)
        return history

    def _starts_point(self, reading: Reading) -> bool:
        """No point straddles a resumption, or the end of a step that fills points by itself."""
        step, before = reading.step, self._last.step
        if step is None or before is None or step == before:
            return False
        long = bool(self._curve) and self._curve[-1].step == before
        return long or step < before or reading.redone != self._last.redone

    def _end_point(self) -> None:
        if not self._pending:
            return
        values, last = [reading.phi for reading in self._pending], self._pending[-1]
        losses = [loss for each in self._pending if (loss := each.scalars.get("loss")) is not None]
        self._curve.append(
            Point(
                position=last.cycle,
                low=min(values),
                high=max(values),
                smooth=statistics.fmean(reading.phi_ema for reading in self._pending),
                level=None if last.warming else last.level,
                loss=sum(losses) / len(losses) if losses else None,
                request=last.request,
                step=last.step,
                samples=len(values),
                broken=any(reading.gap for reading in self._pending),
                redone=last.redone,
            )
        )
        self._pending.clear()

    def _change_level(self, transition: Transition) -> None:
        self._transitions += 1
        # A transition names a few heads. The consumer's own history gives the rest.
        history = self._history_of(transition)
        found, detail, changes = LevelChange(transition), self._last.detail, history.changes()
        if detail and len(changes) and self._layout.fits(detail):
            found = LevelChange(transition, (float(changes.mean()), float(changes.std())))
            history.transition(detail, rising=True)
        early = len(self._first_changes) < _TRANSITIONS_AT_EACH_END
        (self._first_changes if early else self._last_changes).append(found)

    def _notes(self) -> list[str]:
        last = self._last
        left_out = {
            "taken while the window was filling": self._count - self._levels.total(),
            "whose heads are missing or differ from the first one's": self._reshaped,
        }
        notes = [
            f"The measures over time leave out {counted(count, 'reading')} {why}."
            for why, count in left_out.items()
            if count
        ]
        lost = {"dropped": last.dropped, "skipped": last.skipped, "invalid": last.invalid}
        if counts := [f"{count:,} {why}" for why, count in lost.items() if count]:
            notes.append(f"Frames with no reading: {', '.join(counts)}.")
        if self._redone:
            notes.append(
                f"The run was resumed, and {counted(self._redone, 'reading')} of steps that it "
                "redid count beside the earlier ones."
            )
        if self._pooled:
            notes.append(
                "Several requests are pooled. No measure over time steps from one to another."
            )
        if self._settings.method == "nct":
            notes.append("Φ is the `nct` estimator's, which does not compare with the default.")
        if self._sampling.thinned:
            notes.append(self._sampling.note)
        return [*notes, *self._events.values()]

    def _shuffled(self, window: _Window) -> dict[int, float]:
        places: Sequence[Sample | Reading] = self._samples or [self._last]
        weights = max(1, sum(self._layout.heads) * self._last.tokens**2)
        count = min(_MOST_SHUFFLES, 1 + _MOST_SHUFFLED_WEIGHTS // weights)
        found = {}
        for index in spread(len(places), count):
            cycle, request = places[index].cycle, places[index].request
            try:
                found[cycle] = shuffled_phi(window(cycle, request), self._settings.method)
            except RecordingError:
                continue  # Maps are stored apart from readings, and a crash can cost just them.
        return found


def shuffled_phi(window: Block, method: Method) -> float:
    """Φ of heads just as sharp as these, but whose queries read random keys among those allowed."""
    rows = as_tensor(window.rows)
    heads, size, _ = rows.shape
    causal = not rows.amax(0).triu(1).any()
    forbidden = torch.ones(size, size).triu_(1) * causal
    generator = torch.Generator().manual_seed(0)
    dealt = torch.empty_like(rows)
    for part in chunks(heads, size * size, rows.device):
        draws = torch.rand(rows[part].shape, generator=generator) + 2 * forbidden
        dealt[part] = rows[part].gather(-1, draws.argsort(-1))
    return float(window_phi(dealt, [heads], method).value)


def _recorded_window(
    recording: Recording, key: StreamKey, cycle: int, request: str | None
) -> Block:
    return recording.window(cycle, key, request=request)


def from_recording(recording: Recording, stream: str | None, progress: Progress) -> list[Subject]:
    """A subject for each stream that `stream` names; of very many, for the longest."""
    extents = recording.extents
    keys = [key for key in recording.keys_of(stream) if extents[key].readings]
    chosen = set(sorted(keys, key=lambda key: -extents[key].readings)[:MOST_STREAMS])
    gatherers: dict[StreamKey, Gatherer] = {}
    for record in Selection(recording, progress=progress).records(detail=True):
        if not isinstance(record, Stamped) or record.key not in chosen:
            continue
        if isinstance(record, Reading) and record.key not in gatherers:
            settings = recording.run_of(record.key).settings
            gatherers[record.key] = Gatherer(record, extents[record.key].readings, settings)
        if record.key in gatherers:
            gatherers[record.key].add(record)
    if not gatherers:
        raise RecordingError(f"{recording.name} holds no readings to analyse")

    subjects, starts = [], Counter[tuple[str, str]]()
    for key, gatherer in gatherers.items():
        starts[key.run, key.stream] += 1
        restart = f", start {count}" if (count := starts[key.run, key.stream]) > 1 else ""
        window = partial(_recorded_window, recording, key) if recording.has_maps else None
        subjects.append(gatherer.subject(f"{key.run} / {key.stream}{restart}", window))
    subjects[0].notes += recording.problems
    if len(keys) > len(chosen):
        subjects[0].notes.append(
            f"Only the {len(chosen)} longest of {len(keys)} streams are shown: see --stream."
        )
    return subjects
