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
from monitor.signals import SUMMARISED

MAX_WAITING = 65_536
_FLUSH_SECONDS = 1.0
_LEVELS = {level: index for index, level in enumerate(Level)}
_CURVES = (*SUMMARISED, "phi_ema", "dphi_dt", "cross_modal", "shift")


class TensorBoardOutput:
    """A `source.Output`. Each stream is a TensorBoard run: `FOLDER/phi-monitor/RUN/STREAM`.

    Steps and cycles are different axes, so they never share a curve. A stream is written under
    `phi_by_cycle/` until its first step, and from then on under `phi/`, at the user's steps.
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
        self._waiting: deque[tuple[Reading, float]] = deque(maxlen=MAX_WAITING)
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
                del self._stepped[key]

    def close(self) -> None:
        self._queue(self._joiner.release())
        self._closed.set()
        self._thread.join()

    def _queue(self, records: list[Record]) -> None:
        for reading in records:
            if not isinstance(reading, Reading) or self._closed.is_set():
                continue
            if reading.step is not None:
                self._stepped[reading.key] = True
            elif self._stepped.get(reading.key):
                continue
            if len(self._waiting) == MAX_WAITING and not self._behind:
                self._behind = True
                self._tell(reading, "TensorBoard's disk is too slow; some readings are left out")
            self._waiting.append((reading, time.time()))

    def _work(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        by_stream: dict[tuple[str, str], list[tuple[Reading, float]]] = defaultdict(list)
        for _ in range(len(self._waiting)):
            reading, wall = self._waiting.popleft()
            by_stream[reading.run, reading.stream].append((reading, wall))
        for (run, stream), readings in by_stream.items():
            path = self._folder / _folder_name(run) / _folder_name(stream) / self._name
            try:
                self._append(path, [self._summary(*each) for each in readings])
            except OSError as error:
                self._closed.set()
                self._waiting.clear()
                self._tell(readings[0][0], f"stopped writing to {path.parent}: {error.strerror}")
                return

    def _summary(self, reading: Reading, wall: float) -> Any:
        group, step = (
            ("phi_by_cycle", reading.cycle) if reading.step is None else ("phi", reading.step)
        )
        event = self._event(wall_time=wall, step=step)
        values = {name: getattr(reading, name) for name in _CURVES}
        for name, value in (values | {"level": _LEVELS[reading.level]}).items():
            if value is not None:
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
