"""Turns what a broker delivers into records to show. There is no I/O here."""

import threading
from collections import OrderedDict, deque

from msgspec.structs import replace

from monitor.config import Settings
from monitor.errors import FrameError
from monitor.records import (
    Detail,
    Event,
    Reading,
    Record,
    State,
    Status,
    StreamKey,
    Transition,
    notice,
)
from monitor.transport.mqtt import payloads
from monitor.transport.mqtt.payloads import Payload, Presence, RunLevel, UniqueEvent
from monitor.transport.mqtt.roster import Roster

MAX_RUNS = 2048
QUEUE_BYTES = 16 << 20
DETAIL_BYTES = 64 << 20
"""Both bounds count the JSON that the records came in."""
_RECORD_BYTES = 512
_MOST_POLLED = 2048
_MOST_REMEMBERED = 16_384


class Inbox:
    """The broker's thread delivers; the reader's thread polls."""

    def __init__(self, broker: str, settings: Settings) -> None:
        self.settings = settings
        """The user's settings, with the method and thresholds of the first run heard."""
        self._broker = broker
        self._ready = threading.Condition()
        self._queue: deque[tuple[Record, int]] = deque()
        self._queued = 0
        self._details: deque[tuple[tuple[StreamKey, str | None], int, Detail, int]] = deque()
        self._detail_bytes = 0
        self._runs: dict[str, Roster] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._received = self._invalid = self._dropped = 0
        self._outage: str | None = None
        self._adopted = False

    def poll(self, timeout: float) -> list[Record]:
        with self._ready:
            self._ready.wait_for(lambda: self._queue, timeout)
            taken = [self._queue.popleft() for _ in range(min(len(self._queue), _MOST_POLLED))]
            self._queued -= sum(size for _, size in taken)
        return [record for record, _ in taken]

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        with self._ready:
            held = list(self._details)
        wanted = key, request
        return {at: detail for of, at, detail, _ in held if of == wanted and first <= at <= last}

    def deliver(self, topic: str, data: bytes, *, retained: bool, now: float) -> None:
        if not data:  # That is how a retained message is cleared.
            return
        try:
            payload = payloads.decode(topic, data)
            roster = self._roster(payload.run)
        except FrameError as error:
            self._invalid += 1
            if self._invalid.bit_count() == 1:  # Told ever more rarely; the status has the count.
                where = topic[: payloads.MAX_NAME]
                message = f"skipped a message on {where!r}: {error} ({self._invalid:,} so far)"
                self._put(notice("invalid_message", message))
            return
        self._received += 1
        if not isinstance(payload, Transition | UniqueEvent) or self._first_time(payload):
            self._take(roster, payload, len(data), retained, now)

    def connected(self) -> None:
        if self._outage:
            self._put(notice("broker_up", f"connected to {self._broker}", "info"))
        self._outage = None

    def disconnected(self, reason: str) -> None:
        self._outage = reason
        for roster in self._runs.values():
            roster.interrupt()
            roster.doubt()

    def tick(self, now: float) -> None:
        """Report the source's own status, and each run's that has changed."""
        state: State = "live"
        note = self._outage
        if self._outage:
            state = "stalled"
        elif not self._runs:
            state, note = "waiting", f"no runs on {self._broker} yet"
        status = Status(run="", state=state, note=note, received=self._received)
        self._put(replace(status, dropped=self._dropped, invalid=self._invalid))
        for roster in self._runs.values():
            self._show(roster, now)

    def _roster(self, run: str) -> Roster:
        if run not in self._runs and len(self._runs) >= MAX_RUNS:
            over = (r for r in self._runs.values() if not r.shown or r.shown.state != "live")
            if (oldest := next(over, None)) is None:
                raise FrameError(f"there are more than {MAX_RUNS:,} live runs")
            del self._runs[oldest.run]
        if run not in self._runs:
            self._runs[run] = Roster(run)
        return self._runs[run]

    def _first_time(self, payload: Transition | UniqueEvent) -> bool:
        """QoS 1 may deliver a message twice."""
        mark = hash(payload)
        if mark in self._seen:
            return False
        self._seen[mark] = None
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)
        return True

    def _take(
        self, roster: Roster, payload: Payload, size: int, retained: bool, now: float
    ) -> None:
        match payload:
            case Reading():
                self._take_reading(roster, payload, size)
            case RunLevel() if retained:
                admitted = [
                    self._take_reading(roster, each.brief(), 0) for each in payload.readings
                ]
                if any(admitted):  # They may be hours old.
                    roster.interrupt()
            case RunLevel():
                pass  # Whoever was listening gets the readings themselves.
            case Presence():
                self._take_presence(roster, payload, now)
            case UniqueEvent():
                fields = {name: getattr(payload, name) for name in Event.__struct_fields__}
                self._put(Event(**fields), size)
            case _:
                self._put(payload, size)

    def _take_reading(self, roster: Roster, payload: Reading, size: int) -> bool:
        reading = roster.admit(payload)
        if reading is None:
            return False
        if reading.detail:
            self._keep_detail(reading, reading.detail, size)
        if not self._put(reading.brief(), _RECORD_BYTES if reading.detail else size):
            roster.interrupt()
        return True

    def _keep_detail(self, reading: Reading, detail: Detail, size: int) -> None:
        with self._ready:
            self._details.append(((reading.key, reading.request), reading.cycle, detail, size))
            self._detail_bytes += size
            while self._detail_bytes > DETAIL_BYTES:
                self._detail_bytes -= self._details.popleft()[-1]

    def _take_presence(self, roster: Roster, presence: Presence, now: float) -> None:
        theirs = replace(self.settings, method=presence.method, levels=presence.levels)
        if not self._adopted:
            self.settings, self._adopted = theirs, True
        if roster.shown is None and theirs != self.settings:
            message = "this run was measured with another method or other thresholds than are drawn"
            self._put(notice("other_settings", message, "info", roster.run))
        roster.hear(presence, now)
        self._show(roster, now)

    def _show(self, roster: Roster, now: float) -> None:
        status = roster.status(now)
        if status and status != roster.shown and self._put(status):
            roster.shown = status

    def _put(self, record: Record, size: int = 0) -> bool:
        """Queue a record, if there is room. The last quarter is kept for transitions and events."""
        room = QUEUE_BYTES if isinstance(record, Transition | Event) else QUEUE_BYTES * 3 // 4
        size = max(size, _RECORD_BYTES)
        with self._ready:
            if self._queued + size > room:
                self._dropped += not isinstance(record, Status)
                return False
            self._queue.append((record, size))
            self._queued += size
            self._ready.notify()
        return True
