"""What one run has yet to tell the broker. There is no I/O here, and the caller gives the time."""

import math
import secrets
import socket
import threading
from collections import deque
from typing import Literal

from msgspec.structs import asdict, replace

from monitor.config import Settings
from monitor.outputs.mqtt.throttle import Throttle
from monitor.records import (
    Estimates,
    Event,
    Reading,
    Record,
    Scalars,
    Status,
    StreamKey,
    Transition,
    notice,
)
from monitor.transport.mqtt.payloads import (
    HEARTBEAT,
    MAX_STREAMS,
    MAX_TEXT,
    Payload,
    Presence,
    RunLevel,
    UniqueEvent,
)

MAX_BACKLOG = 4096
"""The most transitions and events of one run that wait for the broker."""
SETTLE = 2.0
"""Seconds that the backlog waits after an outage, since watchers have to reconnect too."""
_BATCH = 16


class Outbox:
    """The consumer's thread adds; a connection takes a batch, sends it and confirms it."""

    def __init__(self, run: str, settings: Settings) -> None:
        self.run = run
        self.id = secrets.token_hex(8)
        self._settings = settings
        self._lock = threading.Lock()
        self._streams: dict[StreamKey, Throttle] = {}
        self._estimates: dict[tuple[str, str], Estimates] = {}
        self._backlog: deque[Transition | UniqueEvent] = deque(maxlen=MAX_BACKLOG)
        self._unconfirmed: list[Transition | UniqueEvent] = []
        self._overflow = 0
        self._status = Status(run=run, state="ended")
        self._known = False
        """There has been a status or a reading. An event alone does not show that a run is live."""
        self._left = False
        self._interrupted = False
        self._level_due = self._state_due = self._fresh = self._sending = False
        self._heartbeat_at = self._backlog_at = -math.inf

    @property
    def over(self) -> bool:
        """The run has ended, or its consumer is leaving."""
        return self._left or self._status.state == "ended"

    @property
    def idle(self) -> bool:
        """The broker has this run's last word, so it needs no connection."""
        with self._lock:
            return self.over and not (self._state_due or self._sending or self._holding())

    @property
    def undelivered(self) -> int:
        with self._lock:
            return self._overflow + len(self._backlog) + len(self._unconfirmed)

    def will(self) -> Presence:
        return self._presence(Status(run=self.run, state="stalled"), "lost")

    def add(self, record: Record) -> bool:
        """Take a record. True if it is the first to push another out of the backlog."""
        with self._lock:
            match record:
                case Status():
                    self._set_status(record)
                case Reading() | Scalars():
                    self._add_sample(record)
                case Estimates() if len(self._estimates) < MAX_STREAMS:
                    self._estimates[record.stream, record.kind] = record
                case Transition() | Event():
                    self._level_due |= isinstance(record, Transition) and record.request is not None
                    full = len(self._backlog) == self._backlog.maxlen
                    self._overflow += full
                    self._backlog.append(_unique(record) if isinstance(record, Event) else record)
                    return full and self._overflow == 1
            return False

    def leave(self) -> None:
        with self._lock:
            if not self.over:
                self._left = self._state_due = self._level_due = True

    def interrupt(self) -> None:
        """The connection failed. The broker may come back with nothing retained."""
        with self._lock:
            self._level_due = self._state_due = self._known
            self._interrupted = True
            for throttle in self._streams.values():
                throttle.interrupt()

    def take(self, now: float) -> list[Payload]:
        """What is due, in the order to send it. Unconfirmed transitions and events come again."""
        with self._lock:
            if self._interrupted:
                self._backlog_at, self._interrupted = now + SETTLE, False
            batch: list[Payload] = []
            for throttle in self._streams.values():
                batch += throttle.take(now, everything=self.over)
            batch += self._estimates.values()
            self._estimates.clear()
            if now >= self._backlog_at:
                batch += self._take_backlog()
            batch += self._take_level() + self._take_status(now)
            self._sending = bool(batch)
            return batch

    def confirm(self, batch: list[Payload]) -> None:
        """The broker has this batch."""
        with self._lock:
            self._sending = False
            self._unconfirmed = [each for each in self._unconfirmed if each not in batch]

    def _holding(self) -> bool:
        waiting = any(throttle.waiting for throttle in self._streams.values())
        return bool(waiting or self._backlog or self._unconfirmed or self._estimates)

    def _set_status(self, status: Status) -> None:
        if (status.state, status.note) != (self._status.state, self._status.note):
            self._state_due = True
        if status.state != self._status.state:
            self._level_due = True
        self._status = status
        self._fresh = self._known = True

    def _add_sample(self, record: Reading | Scalars) -> None:
        if self._status.state == "ended" and record.key not in self._streams:  # It (re)starts.
            self._set_status(Status(run=self.run, state="live"))
            self._streams = {key: each for key, each in self._streams.items() if each.waiting}
        # Reinserting keeps the streams in the order in which they were last heard.
        throttle = self._streams.pop(record.key, None) or Throttle(self._settings.mqtt.rate)
        self._streams[record.key] = throttle
        if len(self._streams) > MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        if isinstance(record, Reading):
            self._level_due |= _changes_level(throttle.newest, record)
            self._fresh = True
        throttle.add(record)

    def _take_backlog(self) -> list[Transition | UniqueEvent]:
        if self._overflow and not self._unconfirmed:
            message = f"{self._overflow:,} transitions and events were lost waiting for the broker"
            self._unconfirmed.append(_unique(notice("broker_overflow", message, run=self.run)))
            self._overflow = 0
        while self._backlog and len(self._unconfirmed) < _BATCH:
            self._unconfirmed.append(self._backlog.popleft())
        return self._unconfirmed

    def _take_level(self) -> list[RunLevel]:
        if not self._level_due:
            return []
        self._level_due = False
        newest = {key.stream: each.newest for key, each in self._streams.items() if each.newest}
        readings = tuple(newest[stream].brief() for stream in sorted(newest))
        if not readings:
            return []
        return [RunLevel(run=self.run, level=readings[0].level, readings=readings)]

    def _take_status(self, now: float) -> list[Presence]:
        if self.over:
            # The last word comes last.
            due = self._state_due and not self._backlog and now >= self._backlog_at
        else:
            # Only news makes a heartbeat, so that a consumer that hangs falls silent.
            due = self._state_due or (self._fresh and now >= self._heartbeat_at)
        if not due:
            return []
        self._state_due = self._fresh = False
        self._heartbeat_at = now + HEARTBEAT
        if self._left:
            return [self._presence(Status(run=self.run, state="stalled"), "left")]
        return [self._presence(self._status, "online")]

    def _presence(self, status: Status, consumer: Literal["online", "left", "lost"]) -> Presence:
        node = socket.gethostname()
        note = {
            "online": status.note and status.note[:MAX_TEXT],
            "left": f"the consumer on {node} has stopped",
            "lost": f"the consumer on {node} was killed or cut off",
        }[consumer]
        return Presence(
            **asdict(replace(status, note=note)),
            consumer=consumer,
            node=node,
            id=self.id,
            method=self._settings.method,
            levels=self._settings.levels,
        )


def _changes_level(newest: Reading | None, reading: Reading) -> bool:
    """Requests that take turns at different levels change nothing; one that begins may."""
    if newest is None:
        return True
    succeeds = reading.request == newest.request or reading.dphi_dcycle is None
    return succeeds and reading.level != newest.level


def _unique(event: Event) -> UniqueEvent:
    def cut(text: str) -> str:
        return text[:MAX_TEXT].encode(errors="replace").decode()

    brief = replace(event, message=cut(event.message), text=event.text and cut(event.text))
    return UniqueEvent(**asdict(brief), id=secrets.token_hex(8))
