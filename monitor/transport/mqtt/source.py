"""Every run on a broker, as a `Source`."""

import asyncio
import secrets
import time

import aiomqtt

from monitor.config import Settings
from monitor.errors import TransportError
from monitor.records import Detail, Record, StreamKey
from monitor.source import Source
from monitor.transport.mqtt.broker import Background, Broker, RefusedError, race, until_lost
from monitor.transport.mqtt.inbox import Inbox
from monitor.transport.mqtt.payloads import CHANNELS, HEARTBEAT, ROOT

# Shorter than `outbox.SETTLE`, so that a watcher is back before the consumers send their backlogs.
_RETRY = 0.5
_RETRY_REFUSED = 10.0


class MqttSource(Source):
    """It raises at once if the broker refuses it. If the broker is down, it says so and waits."""

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(settings)
        self._broker = Broker(url, settings.mqtt)
        self._inbox = Inbox(self._broker.name, settings)
        self._background = Background()
        self._background.start(lambda: race(self._listen(), self._tick(), self._until_closed()))

    def poll(self, timeout: float = 0.0) -> list[Record]:
        records = self._inbox.poll(timeout)
        self.settings = self._inbox.settings
        return records

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        return self._inbox.details(key, first, last, request)

    def close(self) -> None:
        self._background.stop()

    async def _listen(self) -> None:
        identifier = f"phi{secrets.token_hex(8)}"
        while True:
            try:
                async with self._broker.connect(identifier, on_message=self._deliver) as client:
                    await self._subscribe(client)
                    self._inbox.connected()
                    self._background.tried(None)
                    await until_lost(client)
            except TransportError as error:
                self._inbox.disconnected(str(error))
                self._background.tried(error)
                refused = isinstance(error, RefusedError)
                await asyncio.sleep(_RETRY_REFUSED if refused else _RETRY)

    async def _subscribe(self, client: aiomqtt.Client) -> None:
        granted = await client.subscribe(
            [(f"{ROOT}/+/{channel.name}", channel.qos) for channel in CHANNELS.values()]
        )
        if any(code not in (0, 1) for code in granted):
            raise RefusedError(f"{self._broker.name} does not let this user read {ROOT}/#")

    def _deliver(self, message: aiomqtt.Message) -> None:
        self._inbox.deliver(
            message.topic.value, message.payload, retained=message.retain, now=time.monotonic()
        )

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT / 4)
            self._inbox.tick(time.monotonic())

    async def _until_closed(self) -> None:
        await self._background.pause(float("inf"))
