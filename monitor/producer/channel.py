"""A run's connection to its monitors, and the things that its user must be told."""

import logging
import math
import os
import sys
import time
import warnings
from itertools import count
from pathlib import Path
from typing import Any

from monitor.config import Settings
from monitor.records import Event, Message, Severity
from monitor.transport.zmq import discovery
from monitor.transport.zmq.sender import Sender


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
        self.settings = settings
        self._notices: dict[tuple[str, str], dict[str, Any]] = {}
        self._joins = 0

    def open(self) -> None:
        """Open or close as the rank requires. It may become known only after `attach`."""
        name, rank, ranks = self.settings.name or _program_name(), _rank(), self.settings.ranks
        shared, publishes = rank is not None, rank is None or ranks == "all" or rank in ranks
        if self.sender and (not publishes or (shared and self.sender.run != name)):
            self.close()
        if self.sender is None and publishes:
            chosen = name if shared or self.settings.name else self._unused(name)
            self.sender = Sender(chosen, self.settings)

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

    def stamp(self, stream: str = "", cycle: int = 0) -> dict[str, Any]:
        """The fields that place a message on a cycle, at the present time."""
        sender = self.sender
        assert sender
        place = {"stream": stream, "cycle": cycle, "time": sender.now()}
        return {"run": sender.run, "producer": sender.producer, **place}

    def send(self, message: Message) -> None:
        if sender := self.sender:
            sender.send(message)

    def tell(
        self,
        kind: str,
        message: str,
        severity: Severity = "warning",
        *,
        about: str = "",
        **place: Any,
    ) -> None:
        """Say something once for each kind and subject, to the user and to every monitor."""
        if (kind, about) not in self._notices:
            notice = {"kind": kind, "message": message, "severity": severity, **place}
            self._notices[kind, about] = notice
            if severity != "info" and not place:  # One with a cycle is a finding, for monitors.
                warn(message)
            self._send_notice(notice)

    def has_told(self, kind: str) -> bool:
        return any(told == kind for told, _ in tuple(self._notices))

    def greet(self) -> None:
        """Repeat what was told if a monitor has joined since."""
        if self.sender and self.sender.joins != self._joins:
            self._joins = self.sender.joins
            for notice in list(self._notices.values()):
                self._send_notice(notice)

    def _send_notice(self, notice: dict[str, Any]) -> None:
        if self.sender:
            self.send(Event(**self.stamp() | notice))

    def _unused(self, name: str) -> str:
        """A second copy of a program, or a second model in it, is another run."""
        live = {run.name for run in discovery.live_runs(self.settings)}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(name for name in names if name not in live)


def stream_prefix() -> str:
    rank = _rank()
    return "" if rank is None else f"rank{rank}/"


def _rank() -> int | None:
    """This process's place in a job of several, or None. Asking involves no other process."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank()) if distributed.get_world_size() > 1 else None
    given, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(given) if given.isdecimal() and size.isdecimal() and int(size) > 1 else None


def _program_name() -> str:
    script = Path(sys.argv[0] if sys.argv and not sys.argv[0].startswith("-") else "")
    return (script.parent.name if script.stem == "__main__" else script.stem) or "python"
