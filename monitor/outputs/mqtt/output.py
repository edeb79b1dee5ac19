"""Publishes a consumer's records to a broker.

A connection has one last will, so each run gets a connection of its own: when the consumer is
killed, the broker corrects the retained status of every run that it served.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable

import aiomqtt
from msgspec.structs import replace

from monitor.config import Settings
from monitor.errors import ConfigError, TransportError
from monitor.outputs.mqtt.outbox import MAX_BACKLOG, Outbox
from monitor.outputs.steps import StepWaiter
from monitor.records import (
    DIAGNOSES,
    Event,
    Mark,
    Reading,
    Record,
    RequestEnd,
    Status,
    Transition,
    notice,
)
from monitor.transport.mqtt.broker import Background, Broker, RefusedError, race, until_lost
from monitor.transport.mqtt.payloads import CHANNELS, Payload, encode, shorten, topic

MAX_RUNS = 512
_RETRY = 1.0
_RETRY_REFUSED = 10.0
_TICK = 0.1

# The messages of these events are made of our words, numbers and paths, but for what
# `Event.without_text` takes out. Others may quote a prompt anywhere.
_PLAIN_EVENTS = frozenset(
    {
        "alert_limited",
        "alert_skipped",
        *DIAGNOSES,
        "out_of_memory",
        "recording_behind",
        "recording_stopped",
        "tensorboard",
        "too_many_requests",
    }
)


class MqttOutput:
    """A `source.Output`. It raises at once if the broker refuses it, but not if it is down."""

    def __init__(self, settings: Settings, emit: Callable[[Event], None]) -> None:
        if not settings.mqtt.url:
            raise ConfigError("no broker to publish to; set `mqtt.url`")
        self._broker = Broker(settings.mqtt.url, settings.mqtt)
        self._settings = settings
        self._emit = emit
        self._steps = StepWaiter()
        self._lock = threading.Lock()
        self._outboxes: dict[str, Outbox] = {}
        self._crowded = False
        self._troubles: dict[str, type[TransportError]] = {}
        self._background = Background()
        self._background.start(self._supervise)

    def write(self, record: Record) -> None:
        for ready in self._steps.add(record):
            self._take(ready)

    def _take(self, record: Record) -> None:
        own = isinstance(record, Event) and record.kind.startswith("broker_")
        if own or isinstance(record, Mark | RequestEnd):
            return
        if not self._settings.mqtt.tokens:
            record = _without_text(record)
        for outbox in self._outboxes_for(record):
            if outbox.add(record if record.run == outbox.run else replace(record, run=outbox.run)):
                message = f"over {MAX_BACKLOG:,} transitions and events wait for the broker"
                self._emit(notice("broker_overflow", f"{message}; the oldest are being dropped"))

    def close(self) -> None:
        """Send what waits and each run's last word, unless the broker takes too long."""
        if self._background.stopping:
            return
        for ready in self._steps.release():
            self._take(ready)
        for outbox in self._all():
            outbox.leave()
        self._background.stop()
        if lost := sum(outbox.undelivered for outbox in self._all()):
            message = f"{lost:,} transitions and events never reached {self._broker.name}"
            self._emit(notice("broker_undelivered", message))

    def _all(self) -> list[Outbox]:
        with self._lock:
            return list(self._outboxes.values())

    def _outboxes_for(self, record: Record) -> list[Outbox]:
        if not record.run:  # What befalls the consumer, such as a full disk, concerns all its runs.
            return [each for each in self._all() if isinstance(record, Event) and not each.over]
        run = shorten(record.run)
        with self._lock:
            if run not in self._outboxes:
                old_news = isinstance(record, Status) and record.state == "ended"
                if old_news or not self._make_room():
                    return []
                self._outboxes[run] = Outbox(run, self._settings)
            return [self._outboxes[run]]

    def _make_room(self) -> bool:
        if len(self._outboxes) < MAX_RUNS:
            return True
        for run, outbox in self._outboxes.items():
            if outbox.idle:
                del self._outboxes[run]
                return True
        if not self._crowded:
            self._crowded = True
            message = f"a consumer publishes at most {MAX_RUNS} runs at once; the rest are left out"
            self._emit(notice("broker_crowded", message))
        return False

    async def _supervise(self) -> None:
        """Give a connection to each run that needs one."""
        links = {"": asyncio.create_task(self._serve(None))}
        stopping = False
        while not stopping:
            await self._background.pause(_TICK)
            stopping = self._background.stopping
            for run in [run for run, link in links.items() if link.done()]:
                links.pop(run).result()
            for outbox in self._all():
                if outbox.run not in links and not outbox.idle:
                    links[outbox.run] = asyncio.create_task(self._serve(outbox))
        await asyncio.gather(*links.values())

    async def _serve(self, outbox: Outbox | None) -> None:
        """Stay connected while a run lasts. With no run, just see that the broker is there."""
        run = outbox.run if outbox else ""
        # Under the same id, a new connection replaces a half-open one, whose will would come late.
        identifier = f"phi{outbox.id if outbox else secrets.token_hex(8)}"
        will = _will(outbox.will()) if outbox else None
        while True:
            last_try = self._background.stopping
            try:
                async with self._broker.connect(identifier, will=will) as client:
                    self._report(run, None)
                    if outbox:
                        await race(self._send(client, outbox), until_lost(client))
                return
            except TransportError as error:
                self._report(run, error)
                if outbox:
                    outbox.interrupt()
                refused = isinstance(error, RefusedError)
            await self._background.pause(_RETRY_REFUSED if refused else _RETRY)
            if last_try or (self._background.stopping and not outbox):
                return

    async def _send(self, client: aiomqtt.Client, outbox: Outbox) -> None:
        tick = min(_TICK, max(0.005, 1 / self._settings.mqtt.rate))
        while not outbox.idle:
            if batch := outbox.take(time.monotonic()):
                await asyncio.gather(*(_publish(client, payload) for payload in batch))
                outbox.confirm(batch)
            else:
                await asyncio.sleep(tick)
        # On a disconnect, amqtt drops the messages that it has acknowledged but not yet passed on.
        await asyncio.sleep(_TICK)

    def _report(self, run: str, error: TransportError | None) -> None:
        """Tell of an outage once and of its end once, however many connections it breaks."""
        if error is None:
            if self._troubles.pop(run, None) and not self._troubles:
                self._emit(notice("broker_up", f"connected to {self._broker.name}", "info"))
        else:
            news = type(error) not in self._troubles.values()
            self._troubles[run] = type(error)
            if news and isinstance(error, RefusedError):
                if self._background.tried(error):
                    self._emit(notice("broker_refused", str(error), "error"))
            elif news:
                self._emit(notice("broker_down", f"{error} (transitions wait for it)"))
        self._background.tried(None)


def _without_text(record: Record) -> Record:
    match record:
        case Reading():
            return record.brief()
        case Transition():
            return replace(record, tokens=())
        case Event() if record.kind in _PLAIN_EVENTS:
            return record.without_text()
        case Event():
            message = f"{record.kind.replace('_', ' ')} (the message is on the consumer's node)"
            return replace(record, message=message, text=None)
        case _:
            return record


def _will(payload: Payload) -> aiomqtt.Will:
    channel = CHANNELS[type(payload)]
    return aiomqtt.Will(topic(payload), encode(payload), channel.qos, channel.retain)


async def _publish(client: aiomqtt.Client, payload: Payload) -> None:
    channel = CHANNELS[type(payload)]
    await client.publish(topic(payload), encode(payload), channel.qos, channel.retain)
