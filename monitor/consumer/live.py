"""A live consumer as a `Source`: its loop runs on a thread, and its records wait in a queue."""

import re
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path

from monitor.config import Settings
from monitor.consumer.diagnoses.calibration import Calibration
from monitor.consumer.engine import Engine
from monitor.consumer.loop import Loop
from monitor.recording.write.recorder import Recorder
from monitor.records import Block, Detail, Mark, Reading, Record, StreamKey
from monitor.source import RecordingState, Source
from monitor.transport.zmq.receiver import Receiver

# A reader this far behind holds the consumer back, and the frames that then go are counted.
_MOST_WAITING = 4096


class LiveSource(Source):
    """Give its `loop` the outputs and recorder that are wanted, and then `start` it."""

    def __init__(
        self, settings: Settings, *, detail: bool = False, calibration: Calibration | None = None
    ) -> None:
        """With `detail`, polled readings keep their details."""
        super().__init__(settings)
        self.loop = Loop(Engine(settings, calibration), self._queue)
        self.ran_out = False
        """It finished because `until` said so, and not because it was closed."""
        self._detail = detail
        self._waiting = deque[Record]()
        self._changed = threading.Condition()
        self._closing = False
        self._done = False
        self._failure: BaseException | None = None
        self._thread: threading.Thread | None = None
        self._latest_run = "run"

    def start(self, receiver: Receiver, until: Callable[[], bool]) -> None:
        """Consume until `until()` is true and nothing more is waiting, or until closed."""
        self._thread = threading.Thread(
            target=self._consume, args=(receiver, until), name="phi-monitor consumer", daemon=True
        )
        self._thread.start()

    def poll(self, timeout: float = 0.0) -> list[Record]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._done, timeout)
            records = list(self._waiting)
            self._waiting.clear()
            self._changed.notify_all()
            self.finished = self._done and self._failure is None
        if not records and (failure := self._failure):
            self._failure = None
            raise failure
        return records

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        recent = self.loop.recent
        return recent.details.between((key, request), first, last) if recent else {}

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block | None:
        return self.loop.recent.maps(key, cycle, request) if self.loop.recent else None

    @property
    def recording(self) -> RecordingState | None:
        recorder = self.loop.engine.recorder
        return recorder.state if recorder else None

    def record(self, on: bool) -> None:
        engine, fresh = self.loop.engine, None
        if on:
            name = re.sub(r"[^\w.]+", "-", self._latest_run).strip("-.")[:40] or "run"
            path = Path(f"{name}-{datetime.now():%Y%m%d-%H%M%S}.mcap")
            fresh = Recorder(path, self.settings, emit=self.loop.post)
        previous, engine.recorder = engine.recorder, fresh
        if previous:
            previous.close()

    def mark(self, mark: Mark) -> None:
        self.loop.post(mark)

    def close(self) -> None:
        """Stop and finish the outputs. Their last words can still be polled."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if self._thread:
            self._thread.join()
        self.loop.close()

    def _consume(self, receiver: Receiver, until: Callable[[], bool]) -> None:
        try:
            with receiver, closing(self.loop):
                while not (self._closing or self.ran_out):
                    # Asked first, so that whatever was sent before the end is still received.
                    over = until()
                    self.ran_out = not self.loop.turn(receiver) and over
        except BaseException as error:
            self._failure = error
        with self._changed:
            self._done = True
            self._changed.notify_all()

    def _queue(self, record: Record) -> None:
        if isinstance(record, Reading):
            self._latest_run = record.run
            record = record if self._detail else record.brief()
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < _MOST_WAITING or self._closing)
            self._waiting.append(record)
            self._changed.notify_all()
