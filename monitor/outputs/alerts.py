"""Runs the user's command on each transition."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import IO

from monitor.config.loading import PREFIX
from monitor.config.settings import Alert
from monitor.errors import ConfigError
from monitor.records import Event, Record, StreamKey, Transition, to_json

MAX_WAITING = 256
_QUOTED_BYTES = 300


class CommandAlert:
    """A `source.Output`. Commands run one at a time and in order, on a thread of their own.

    Past the rate limit transitions are skipped, but each stream's newest waits for its turn: its
    last alert names the level that it really reached, and a restless stream drowns out no other.
    """

    def __init__(self, settings: Alert, emit: Callable[[Event], None]) -> None:
        if not settings.command or not settings.command.strip():
            raise ConfigError("no command to run on a transition; set `alert.command`")
        self._command = settings.command
        self._settings = settings
        self._emit = emit
        self._changed = threading.Condition()
        self._waiting: deque[Transition] = deque()
        self._held: dict[StreamKey, Transition] = {}
        self._skipped = 0
        self._allowance = self._burst = max(1.0, settings.per_minute)
        self._refilled = time.monotonic()
        self._deadline: float | None = None
        self._thread = threading.Thread(target=self._work, name="alerts", daemon=True)
        self._thread.start()

    def write(self, record: Record) -> None:
        if not isinstance(record, Transition):
            return
        with self._changed:
            starts_spell = not self._held
            room = record.key in self._held or len(self._held) < MAX_WAITING
            self._skipped += record.key in self._held or not room
            if room:
                self._held[record.key] = record
            limited = not self._admit()
            self._changed.notify()
        if limited and starts_spell:
            limit = f"{self._settings.per_minute:g} a minute (`alert.per_minute`)"
            self._tell(record, "alert_limited", f"alerts are held back by their limit of {limit}")

    def close(self) -> None:
        """Run the alerts that wait. None starts later than one timeout from now."""
        with self._changed:
            self._deadline = self._deadline or time.monotonic() + self._settings.timeout
            self._changed.notify()
        self._thread.join()

    def _admit(self) -> bool:
        """Move the longest-held transition to the queue, if the rate limit has room for it."""
        now = time.monotonic()
        earned = (now - self._refilled) * self._settings.per_minute / 60
        self._allowance, self._refilled = min(self._burst, self._allowance + earned), now
        if not self._held or self._allowance < 1 or len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting.append(self._held.pop(next(iter(self._held))))
        self._allowance -= 1
        return True

    def _next(self) -> Transition | None:
        with self._changed:
            while not self._admit() and not self._waiting and self._deadline is None:
                turn = (1 - self._allowance) * 60 / self._settings.per_minute
                self._changed.wait(min(turn, 60) if self._held else None)
            late = self._deadline is not None and time.monotonic() > self._deadline
            return self._waiting.popleft() if self._waiting and not late else None

    def _work(self) -> None:
        while transition := self._next():
            if failure := _run(self._command, to_json(transition), self._settings.timeout):
                self._tell(transition, "alert_failed", f"the alert command {failure}")
            self._tell_skipped(transition)
        with self._changed:
            left = [*self._waiting, *self._held.values()]
            self._skipped += len(left)
            self._held.clear()
        if left:
            self._tell_skipped(left[-1])

    def _tell_skipped(self, transition: Transition) -> None:
        with self._changed:
            skipped, self._skipped = self._skipped, 0
        if skipped:
            self._tell(transition, "alert_skipped", f"{skipped:,} transitions got no alert")

    def _tell(self, transition: Transition, kind: str, message: str) -> None:
        self._emit(Event(**transition.stamp(), kind=kind, message=message))


def _run(command: str, event: bytes, timeout: float) -> str | None:
    """Run the command with the event on its stdin, and say what went wrong, if anything did."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(f"{PREFIX}MQTT_")}
    try:
        # Files, since a command may leave a pipe unread, or held open by a child.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(event + b"\n")
            stdin.seek(0)
            # A session of its own has no terminal to draw on, and can be killed as a whole.
            process = subprocess.Popen(
                command,
                shell=True,
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                env=environment,
                start_new_session=True,
            )
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return f"was killed after {timeout:g} s (`alert.timeout`)"
            return f"exited with status {status}{_last_line(stderr)}" if status else None
    except OSError as error:
        return f"could not be run: {error.strerror}"


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _QUOTED_BYTES))
    lines = file.read(_QUOTED_BYTES).decode(errors="replace").strip().splitlines()
    return f": {lines[-1]}" if lines else ""
