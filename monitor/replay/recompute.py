"""Measures a recording's frames again, with its own settings or with others."""

import threading
from collections.abc import Iterator, Mapping
from typing import TypeGuard

from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.diagnoses.calibration import Calibration
from monitor.consumer.diagnoses.diagnostician import KINDS
from monitor.consumer.engine import Engine, is_unread_frame
from monitor.recording.format import codec
from monitor.recording.format.codec import Stored, Topic
from monitor.recording.read.gaps import Gaps
from monitor.recording.read.part import Timed
from monitor.recording.read.recording import Recording, interleave
from monitor.recording.read.run import RecordedRun, as_measured, frame_of
from monitor.records import (
    Block,
    Detail,
    Estimates,
    Event,
    Frame,
    Keyframe,
    Reading,
    Record,
    RequestEnd,
    Scalars,
    Stamped,
    StreamKey,
)
from monitor.replay.scratch import RecordStore
from monitor.replay.settings import measures_alike, settings_for
from monitor.replay.source import BATCH, RecordedSource, starts_at

_KEPT = codec.FRAMES | codec.RECORDS - {Topic.READINGS, Topic.TRANSITIONS}
_REMADE = *KINDS, "out_of_memory"
"""The kinds of event that come of measuring."""


class RecomputeSource(RecordedSource):
    """New readings for `recording`, measured on a thread while they are being shown.

    Each run keeps its recorded measuring settings, but for `changes`, by dotted key. The rest,
    such as the device, come from `local`.
    """

    def __init__(
        self,
        recording: Recording,
        local: Settings,
        changes: Mapping[str, object],
        start: int | None = None,
        detail: bool = False,
        calibration: Calibration | None = None,
    ) -> None:
        recording.require_maps()
        self._settings = {run: settings_for(run, local, changes) for run in recording.runs}
        super().__init__(recording, self._settings[recording.runs[0]])
        starts, self._closing = starts_at(recording, start), threading.Event()
        runs = [
            (since, _Measurer(run, self._settings[run], calibration).records(since, self._closing))
            for run, since in starts.items()
        ]
        self._total = sum(run.count(codec.FRAMES, since) for run, since in starts.items())
        self._scratch, self._detail = RecordStore(), detail
        self._extents: dict[StreamKey, tuple[int, int]] = {}
        self._place = 1
        self._stored = 0
        self._changed = threading.Condition()
        self._done = False
        self._error: Exception | None = None
        self._thread = threading.Thread(
            target=self._measure, args=(interleave(runs),), name="phi-recompute", daemon=True
        )
        self._thread.start()

    def poll(self, timeout: float = 0.0) -> list[Record]:
        with self._changed:
            self._changed.wait_for(lambda: self._done or self._stored >= self._place, timeout)
            count, done = min(BATCH, self._stored + 1 - self._place), self._done
        records = self._scratch.read(self._place, count)
        self._place += count
        self.finished = done and not count
        if self.finished and self._error:
            raise self._error
        return self._with_problems([self._detailed(record) for record in records])

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        return self._scratch.details(key, first, last, request)

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block | None:
        run = self._recording.run_of(key)
        frame = run.whole_frame(key, cycle, request)
        reading = self._scratch.reading(key, cycle, request)
        return as_measured(frame, self._settings[run].window, reading)

    def extent(self, key: StreamKey) -> tuple[int, int] | None:
        """The cycles that have been measured so far."""
        return self._extents.get(key)

    def seek(self, key: StreamKey, cycle: int) -> None:
        with self._changed:
            self._place = min(self._scratch.place_of(key, cycle) or self._place, self._stored + 1)
        self.finished = False

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._scratch.close()

    def _detailed(self, record: Record) -> Record:
        if not (self._detail and isinstance(record, Reading)):
            return record
        details = self.details(record.key, record.cycle, record.cycle, record.request)
        return replace(record, detail=details.get(record.cycle))

    def _measure(self, records: Iterator[Stored]) -> None:
        readings = 0
        try:
            for record in records:
                assert isinstance(record, Stamped)
                self._scratch.add(record)
                with self._changed:
                    self._stored += 1
                    self._changed.notify_all()
                if isinstance(record, Reading):
                    first, last = self._extents.get(record.key, (record.cycle, record.cycle))
                    self._extents[record.key] = min(first, record.cycle), max(last, record.cycle)
                    readings += 1
                    self.progress = min(1.0, readings / self._total)
        except Exception as error:  # `poll` raises it again, on the thread that can report it.
            self._error = error
        finally:
            with self._changed:
                self._done, self.progress = True, None
                self._changed.notify_all()


class _Measurer:
    """Takes one run through the engine that measured it live."""

    def __init__(
        self, run: RecordedRun, settings: Settings, calibration: Calibration | None
    ) -> None:
        self._run, self._settings = run, settings
        alike = all(measures_alike(part.settings, settings) for part in run.parts)
        self._unchanged = alike and calibration is None
        # This refuses a missing device before anything is shown.
        self._plain = Engine(settings, calibration)
        self._engines: dict[StreamKey, Engine] = {}
        self._next_seq: dict[StreamKey, int] = {}
        self._attempts: dict[StreamKey, int] = {}
        self._calibration = calibration
        self._gaps = Gaps()

    def records(self, since: int, closing: threading.Event) -> Iterator[Timed]:
        for time, item in self._run.with_lead_in(_KEPT, since):
            if closing.is_set():
                return
            if isinstance(item, Frame | Keyframe):
                records = self._measure(item)
                if time >= since:
                    yield from ((time, each) for each in records if _is_remade(each))
            elif isinstance(item, RequestEnd) or is_unread_frame(item):
                self._engines.get(item.key, self._plain).step(item)
                if time >= since:
                    yield time, item
            elif self._still_holds(item):
                yield time, item

    def _measure(self, item: Frame | Keyframe) -> list[Record]:
        frame = frame_of(item)
        key = frame.key
        # The recorded state stands in for frames that the files lack, if it was got as ours is.
        # An unwatched producer numbers no frames, so `seq` alone does not show a break.
        attempt = self._run.attempts.number(frame)
        restarted, self._attempts[key] = self._attempts.get(key, attempt) != attempt, attempt
        broken = restarted or self._run.resumes_at(frame)
        follows = frame.seq == self._next_seq.get(key) and not broken
        resumes = isinstance(item, Keyframe) and item.seekable and self._unchanged and not follows
        if resumes or restarted:
            self._engines[key] = Engine(self._settings, self._calibration)
        # The engine takes from a keyframe only the state that it lacks.
        records = self._engines.get(key, self._plain).step(item if self._unchanged else frame)
        if records and isinstance(reading := records[0], Reading):
            incomplete = self._run.is_thinned or any(part.damaged for part in self._run.parts)
            lost = resumes and key in self._next_seq and incomplete
            records[0] = self._gaps.mark(self._run.attempts.flag(reading), resumes=broken or lost)
            self._next_seq[key] = frame.seq + 1
        return records

    def _still_holds(self, record: Stamped) -> bool:
        if isinstance(record, Estimates):
            return record.kind == "probe" or self._unchanged
        return not (isinstance(record, Event) and record.kind in _REMADE)


def _is_remade(record: Record) -> TypeGuard[Stamped]:
    """Whether this record of the engine's replaces a stored one. Other events stay as stored."""
    if isinstance(record, Event):
        return record.kind in _REMADE
    return isinstance(record, Stamped) and not isinstance(record, Scalars)
