"""The live consumer's loop: receive, measure what there is time for, and pass records on."""

import time
from collections.abc import Callable
from queue import SimpleQueue

from monitor.consumer.engine import Engine, is_unread_frame
from monitor.consumer.recent import Recent
from monitor.consumer.runs import Runs
from monitor.recording.format.codec import StreamEnd
from monitor.recording.read.coverage import COUNTS
from monitor.recording.write.resuming import Resumption
from monitor.records import Event, Frame, Message, Pulse, Reading, Record, notice
from monitor.source import Output
from monitor.transport.zmq.receiver import Receiver

_TICK = 0.05
_STATUS_SECONDS = 0.25


class Loop:
    """One thread calls `turn` over and over. Only `post` may be called from others."""

    def __init__(self, engine: Engine, show: Callable[[Record], None]) -> None:
        self.engine = engine
        self.outputs: list[Output] = []
        self.recent: Recent | None = None
        self.resumption: Resumption | None = None
        """Numbers the cycles on from those of a recording that is being continued."""
        self.runs = Runs()
        self.awaited: set[str] = set()
        """Names of runs. Each is taken out when it ends."""
        self.ended = False
        """A producer has come to its end."""
        self.refused = False
        """A producer has turned us away."""
        self._show = show
        self._posted = SimpleQueue[Record]()
        self._failed: list[Output] = []
        self._busy_for = 0.0
        self._status_due = 0.0

    def post(self, record: Record) -> None:
        """Have a record from another thread passed on, as the loop's own are."""
        self._posted.put(record)

    def turn(self, receiver: Receiver) -> bool:
        """Deal with all that is waiting, and return whether there was anything.

        Past the latency bound, only the newest frame of each request is measured.
        """
        messages = receiver.receive(_TICK)
        start = time.monotonic()
        # These may have been waiting for as long as the last turn took.
        deadline = start - self._busy_for + self.engine.settings.max_latency
        newest = {(each.key, each.request): each for each in messages if isinstance(each, Frame)}
        for message in messages:
            stale = (
                isinstance(message, Frame)
                and message is not newest[message.key, message.request]
                and not message.lossless
            )
            self._take(message, skip=stale and time.monotonic() > deadline)
        self._busy_for = time.monotonic() - start
        self._pass_on_posted()
        if start >= self._status_due:
            self._status_due = start + _STATUS_SECONDS
            for status in self.runs.statuses(self.engine.tallies(), self._device):
                self._pass_on(status)
        return bool(messages)

    def close(self) -> None:
        """Finish the recording and the outputs, and show what they have to say on the way."""
        self._pass_on_posted()
        self._record_last_counts(None)
        outputs, self.outputs = self.outputs, []
        recorder, self.engine.recorder = self.engine.recorder, None
        for output in filter(None, [recorder, *outputs]):
            try:
                output.close()
            except Exception as error:
                self._report(output, error)
        self._pass_on_posted()

    @property
    def _device(self) -> str:
        return str(self.engine.placement.device)

    def _take(self, message: Message, skip: bool) -> None:
        self.runs.hear(message)
        if self.resumption:
            message = self.resumption.renumber(message)
        if isinstance(message, Frame):
            message = self.engine.link(message)
        records = self.engine.step(message, skip=skip)
        if isinstance(message, Frame):
            if self.recent:
                self.recent.add_frame(message)
            if records and isinstance(records[0], Reading):
                self.runs.measured(message)
        elif isinstance(message, Pulse) and message.state != "alive":
            records.append(self.runs.end(message, self.engine.tallies(), self._device))
            self._record_last_counts(message)
            self.engine.forget(message.producer)
            self.awaited.discard(message.run)
            self.ended = True
        elif is_unread_frame(message) and not self.engine.owner_of(message):
            self.runs.count_stray(message)
        elif isinstance(message, Event) and message.kind == "refused":
            self.refused = True
        for record in records:
            self._pass_on(record)

    def _record_last_counts(self, last: Pulse | None) -> None:
        """Of the streams of the producer whose `last` pulse this is, or else of all."""
        for key, tally in self.engine.tallies().items():
            if (recorder := self.engine.recorder) and (not last or key.producer == last.producer):
                counts = {name: getattr(tally, name) for name in COUNTS}
                vanished = last is not None and last.state == "lost"
                recorder.write(
                    StreamEnd(**key._asdict(), cycle=0, time=0.0, vanished=vanished, **counts)
                )

    def _pass_on_posted(self) -> None:
        while not self._posted.empty():
            self._pass_on(self._posted.get())

    def _pass_on(self, record: Record) -> None:
        if self.resumption and isinstance(record, Reading):
            record = self.resumption.flag(record)
        if self.recent and isinstance(record, Reading):
            self.recent.add_reading(record)
        if recorder := self.engine.recorder:
            recorder.write(record)
        for output in self.outputs:
            if output not in self._failed:
                try:
                    output.write(record)
                except Exception as error:  # Measuring, recording and the other outputs go on.
                    self._report(output, error)
        self._show(record)

    def _report(self, output: Output, error: Exception) -> None:
        self._failed.append(output)
        message = f"{type(output).__name__} has stopped: {type(error).__name__}: {error}"
        self.post(notice("output_failed", message, "error"))
