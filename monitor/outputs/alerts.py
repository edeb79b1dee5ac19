"""Runs the user's commands: one on each transition, another on each warning and error."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import IO, NamedTuple

from monitor.config.loading import PREFIX
from monitor.config.settings import Alert, Settings
from monitor.errors import ConfigError
from monitor.outputs.steps import StepWaiter
from monitor.records import Event, Record, StreamKey, Transition, to_json

MAX_WAITING = 256
_QUOTED_BYTES = 300

_Cause = Transition | Event


class Trigger(NamedTuple):
    """What a command is run for."""

    plural: str
    setting: str
    matches: Callable[[_Cause], bool]


def _is_trouble(record: _Cause) -> bool:
    """A command's own failure is left out, or it would run the command again without end."""
    return (
        isinstance(record, Event)
        and record.severity != "info"
        and not record.kind.startswith("alert_")
    )


def on_transition(settings: Settings, emit: Callable[[Event], None]) -> "CommandAlert":
    trigger = Trigger("transitions", "alert.command", lambda one: isinstance(one, Transition))
    return CommandAlert(settings.alert.command, trigger, settings.alert, emit)


def on_event(settings: Settings, emit: Callable[[Event], None]) -> "CommandAlert":
    trigger = Trigger("events", "alert.event_command", _is_trouble)
    return CommandAlert(settings.alert.event_command, trigger, settings.alert, emit)


class CommandAlert:
    """A `source.Output`. Commands run one at a time and in order, on a thread of their own.

    Past the rate limit alerts are skipped, but each stream's newest of each kind waits for its
    turn: its last alert names the level that it really reached, and a restless stream or kind of
    event drowns out no other.
    """

    def __init__(
        self, command: str | None, trigger: Trigger, settings: Alert, emit: Callable[[Event], None]
    ) -> None:
        if not command or not command.strip():
            raise ConfigError(f"no command to run on {trigger.plural}; set `{trigger.setting}`")
        self._command = command
        self._trigger = trigger
        self._steps = StepWaiter()
        self._settings = settings
        self._emit = emit
        self._changed = threading.Condition()
        self._waiting: deque[_Cause] = deque()
        self._held: dict[tuple[StreamKey, str], _Cause] = {}
        self._skipped = 0
        self._allowance = self._burst = max(1.0, settings.per_minute)
        self._refilled = time.monotonic()
        self._deadline: float | None = None
        self._thread = threading.Thread(target=self._work, name="alerts", daemon=True)
        self._thread.start()

    def write(self, record: Record) -> None:
        for ready in self._steps.add(record):
            self._take(ready)

    def close(self) -> None:
        """Run the alerts that wait. None starts later than one timeout from now."""
        for ready in self._steps.release():
            self._take(ready)
        with self._changed:
            self._deadline = self._deadline or time.monotonic() + self._settings.timeout
            self._changed.notify()
        self._thread.join()

    def _take(self, record: Record) -> None:
        if not (isinstance(record, _Cause) and self._trigger.matches(record)):
            return
        slot = record.key, record.kind if isinstance(record, Event) else ""
        with self._changed:
            starts_spell = not self._held
            room = slot in self._held or len(self._held) < MAX_WAITING
            self._skipped += slot in self._held or not room
            if room:
                self._held[slot] = record
            limited = not self._admit()
            self._changed.notify()
        if limited and starts_spell:
            limit = f"{self._settings.per_minute:g} a minute (`alert.per_minute`)"
            self._tell(record, "alert_limited", f"alerts are held back by their limit of {limit}")

    def _admit(self) -> bool:
        """Move the longest-held alert to the queue, if the rate limit has room for it."""
        now = time.monotonic()
        earned = (now - self._refilled) * self._settings.per_minute / 60
        self._allowance, self._refilled = min(self._burst, self._allowance + earned), now
        if not self._held or self._allowance < 1 or len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting.append(self._held.pop(next(iter(self._held))))
        self._allowance -= 1
        return True

    def _next(self) -> _Cause | None:
        with self._changed:
            while not self._admit() and not self._waiting and self._deadline is None:
                turn = (1 - self._allowance) * 60 / self._settings.per_minute
                self._changed.wait(min(turn, 60) if self._held else None)
            late = self._deadline is not None and time.monotonic() > self._deadline
            return self._waiting.popleft() if self._waiting and not late else None

    def _work(self) -> None:
        while cause := self._next():
            if failure := _run(self._command, to_json(cause), self._settings.timeout):
                self._tell(cause, "alert_failed", f"the alert command {failure}")
            self._tell_skipped(cause)
        with self._changed:
            left = [*self._waiting, *self._held.values()]
            self._skipped += len(left)
            self._held.clear()
        if left:
            self._tell_skipped(left[-1])

    def _tell_skipped(self, cause: _Cause) -> None:
        with self._changed:
            skipped, self._skipped = self._skipped, 0
        if skipped:
            message = f"{skipped:,} {self._trigger.plural} got no alert"
            self._tell(cause, "alert_skipped", message)

    def _tell(self, cause: _Cause, kind: str, message: str) -> None:
        self._emit(Event(**cause.stamp(), kind=kind, message=message))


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
