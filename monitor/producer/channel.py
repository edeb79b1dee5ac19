"""A run's connection to its monitors, and the things that its user must be told."""

import logging
import math
import time
import warnings
from itertools import count
from typing import Any, Literal

from monitor.config import Settings
from monitor.producer.naming import publishes, rank, run_name
from monitor.records import Event
from monitor.transport.zmq import discovery
from monitor.transport.zmq.sender import Sender

Severity = Literal["info", "warning", "error"]


class CaptureWarning(RuntimeWarning):
    """Something is not being captured. The model is unharmed."""


def warn(message: str) -> None:
    try:
        warnings.warn(f"phi-monitor: {message}", CaptureWarning, stacklevel=2)
    except CaptureWarning as warning:  # Under `-W error`, which must not stop the host.
        logging.getLogger("phi-monitor").warning("%s", warning)


class Channel:
    """A sender that opens only on the ranks that publish."""

    def __init__(self, settings: Settings) -> None:
        self.sender: Sender | None = None
        self._settings = settings
        self._notices: dict[str, tuple[str, str, Severity]] = {}
        self._joins = 0

    def open(self) -> None:
        """Open or close as the rank requires. It may become known only after `attach`."""
        name, shared = run_name(self._settings), rank() is not None
        if self.sender and (not publishes(self._settings) or (shared and self.sender.run != name)):
            self.close()
        if self.sender is None and publishes(self._settings):
            chosen = name if shared or self._settings.name else self._unused(name)
            self.sender = Sender(chosen, self._settings)

    def close(self) -> None:
        sender, self.sender = self.sender, None
        if sender:
            sender.close()

    @property
    def watched(self) -> bool:
        sender = self.sender
        return sender is not None and sender.watched

    def wait(self, timeout: float | None) -> bool:
        """Whether a monitor came within `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.sender and not self.watched and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.watched

    def has_told(self, kind: str) -> bool:
        return kind in self._notices

    def stamp(self, stream: str = "", cycle: int = 0) -> dict[str, Any]:
        sender = self.sender
        assert sender
        place = {"stream": stream, "cycle": cycle, "time": sender.now()}
        return {"run": sender.run, "producer": sender.producer, **place}

    def tell(self, kind: str, message: str, severity: Severity = "warning") -> None:
        """Warn once for each kind, and show it to every monitor, now or later."""
        if kind not in self._notices:
            self._notices[kind] = notice = kind, message, severity
            warn(message)
            self._send(*notice)

    def greet(self) -> None:
        """Repeat the notices if a monitor has joined since."""
        if self.sender and self.sender.joins != self._joins:
            self._joins = self.sender.joins
            for notice in list(self._notices.values()):
                self._send(*notice)

    def _send(self, kind: str, message: str, severity: Severity) -> None:
        if sender := self.sender:
            sender.send(Event(**self.stamp(), kind=kind, message=message, severity=severity))

    def _unused(self, name: str) -> str:
        """A second copy of a program, or a second model in it, is another run."""
        live = {run.name for run in discovery.live_runs(self._settings)}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(name for name in names if name not in live)
