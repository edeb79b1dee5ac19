"""Writes Φ and the heads' signals as TensorBoard scalars, beside the user's own curves."""

import hashlib
import os
import re
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monitor.config import Settings
from monitor.errors import ConfigError
from monitor.extras import require_extra
from monitor.records import Event, Level, Reading, Record, Scalars, Status, StreamKey
from monitor.scalars import ScalarJoiner
from monitor.signals import SIGNALS, SUMMARISED

MAX_WAITING = 65_536
_FLUSH_SECONDS = 1.0
_LEVELS = {level: index for index, level in enumerate(Level)}
_CURVES = (*SUMMARISED, "phi_ema", "dphi_dt", "cross_modal", "shift")
_GREATEST = {"shift", *(name for name in SUMMARISED if SIGNALS[name].summary == "max")}


class _Entry:
    """The readings of one step, or a reading that has no step, as one value on each curve."""

    def __init__(self, reading: Reading) -> None:
        self._values: dict[str, tuple[float, int]] = {}
        """Each curve's mean or greatest value, and the count behind it."""
        self.add(reading)

    def add(self, reading: Reading) -> None:
        self.last, self.wall = reading, time.time()
        for name in _CURVES:
            if (value := getattr(reading, name)) is not None:
                old, count = self._values.get(name, (value, 0))
                new = max(old, value) if name in _GREATEST else old + (value - old) / (count + 1)
                self._values[name] = new, count + 1

    def values(self) -> dict[str, float]:
        """The smoothed Φ and the level are those at the step's end."""
        ending = {"phi_ema": self.last.phi_ema, "level": _LEVELS[self.last.level]}
        return {name: value for name, (value, _) in self._values.items()} | ending


class TensorBoardOutput:
    """A `source.Output`. Each stream is a TensorBoard run: `FOLDER/phi-monitor/RUN/STREAM`.

    Steps and cycles are different axes, so they never share a curve. A stream is written under
    `phi_by_cycle/` until its first step, and from then on under `phi/`, at the user's steps.
    A step is written once, when its producer has gone on to another or has ended.
    """

    def __init__(self, settings: Settings, emit: Callable[[Event], None]) -> None:
        if not (folder := settings.tensorboard):
            raise ConfigError("no folder for TensorBoard's logs; set `tensorboard`")
        require_extra("tensorboard", "--tensorboard")
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event, self._records = event_pb2.Event, RecordWriter
        self._folder = Path(folder).expanduser() / "phi-monitor"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot write TensorBoard logs in {folder}: {error.strerror}"
            ) from None
        self._name = f"events.out.tfevents.{time.time():.0f}.{os.getpid()}.{secrets.token_hex(4)}"
        self._emit = emit
        self._joiner = ScalarJoiner()
        self._stepped: dict[StreamKey, bool] = {}
        self._open: dict[str, dict[StreamKey, _Entry]] = {}
        """By producer, the step that each stream is in."""
        self._waiting: deque[_Entry] = deque(maxlen=MAX_WAITING)
        self._behind = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="tensorboard", daemon=True)
        self._thread.start()

    def write(self, record: Record) -> None:
        if isinstance(record, Reading):
            self._stepped.setdefault(record.key, False)
            self._queue(self._joiner.add(record.brief()))
        elif isinstance(record, Scalars):
            self._queue(self._joiner.add(record))
        elif isinstance(record, Status) and record.state == "ended":
            keys = [key for key in self._stepped if key.run == record.run]
            for key in keys:
                self._queue(self._joiner.release(key.producer))
            for key in keys:
                self._end_steps(key.producer)
                del self._stepped[key]

    def close(self) -> None:
        self._queue(self._joiner.release())
        for producer in list(self._open):
            self._end_steps(producer)
        self._closed.set()
        self._thread.join()

    def _queue(self, records: list[Record]) -> None:
        for reading in records:
            if not isinstance(reading, Reading) or self._closed.is_set():
                continue
            if reading.step is not None:
                self._stepped[reading.key] = True
                self._add_to_step(reading)
            elif not self._stepped.get(reading.key):
                self._send(_Entry(reading))

    def _add_to_step(self, reading: Reading) -> None:
        entry = self._open.get(reading.producer, {}).get(reading.key)
        if entry and entry.last.step == reading.step:
            entry.add(reading)
            return
        if entry:  # An evaluation is over too, once training has left its step.
            self._end_steps(reading.producer, entry.last.step)
        self._open.setdefault(reading.producer, {})[reading.key] = _Entry(reading)

    def _end_steps(self, producer: str, step: int | None = None) -> None:
        """Write the producer's streams that are in this step, or all of them."""
        for key, entry in self._open.pop(producer, {}).items():
            if step in (None, entry.last.step):
                self._send(entry)
            else:
                self._open.setdefault(producer, {})[key] = entry

    def _send(self, entry: _Entry) -> None:
        if self._closed.is_set():
            return
        if len(self._waiting) == MAX_WAITING and not self._behind:
            self._behind = True
            self._tell(entry.last, "TensorBoard's disk is too slow; some readings are left out")
        self._waiting.append(entry)

    def _work(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        by_stream: dict[tuple[str, str], list[_Entry]] = defaultdict(list)
        for _ in range(len(self._waiting)):
            entry = self._waiting.popleft()
            by_stream[entry.last.run, entry.last.stream].append(entry)
        for (run, stream), entries in by_stream.items():
            path = self._folder / _folder_name(run) / _folder_name(stream) / self._name
            try:
                self._append(path, [self._summary(entry) for entry in entries])
            except OSError as error:
                self._closed.set()
                self._waiting.clear()
                self._tell(entries[0].last, f"stopped writing to {path.parent}: {error.strerror}")
                return

    def _summary(self, entry: _Entry) -> Any:
        reading = entry.last
        group, step = (
            ("phi_by_cycle", reading.cycle) if reading.step is None else ("phi", reading.step)
        )
        event = self._event(wall_time=entry.wall, step=step)
        for name, value in entry.values().items():
            event.summary.value.add(tag=f"{group}/{name}", simple_value=value)
        return event

    def _append(self, path: Path, events: list[Any]) -> None:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            events = [self._event(wall_time=time.time(), file_version="brain.Event:2"), *events]
        with path.open("ab") as file:
            records = self._records(file)
            for event in events:
                records.write(event.SerializeToString())

    def _tell(self, reading: Reading, message: str) -> None:
        self._emit(Event(**reading.stamp(), kind="tensorboard", message=message))


def _folder_name(text: str) -> str:
    """One harmless path component for any text, and a different one for each."""
    plain = re.sub(r"[^\w.-]+", "-", text).strip(".-")[:56]
    if plain and plain == text:
        return text
    return f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")
