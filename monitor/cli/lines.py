"""`--json`: a source's records on stdout, one object a line."""

import select
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import click

from monitor.labels import event_place
from monitor.outputs.registry import OUTPUTS
from monitor.recording.read.tables import printable
from monitor.records import DIAGNOSES, Event, Reading, Record, Scalars, Status, to_json
from monitor.scalars import ScalarJoiner
from monitor.source import Source

_TICK = 0.05
# How long a live reading waits for the loss that is logged after its backward pass: a producer's
# first one, and any of a producer that has logged before. Other readings do not wait.
_FIRST_WAIT = 1.0
_LOGGED_WAIT = 5.0
# How the kinds of the monitor's own troubles begin. Stdout may well be a file, or /dev/null.
_ALSO_ON_STDERR = "recording_", "output_", "refused", *(kind.events for kind in OUTPUTS)


class LinePrinter:
    """Folds scalars into their readings, and prints a status only when its state changes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._joiner = ScalarJoiner()
        self._states: dict[str, tuple[str, str | None]] = {}
        self._waits: dict[str, dict[str, float]] = {}
        """By run, and then by producer."""
        self._due: dict[str, float] = {}

    def follow(self) -> None:
        """Print until the source ends. Raises `BrokenPipeError` once nobody reads stdout."""
        hang_up = select.poll()
        hang_up.register(sys.stdout, select.POLLERR)
        while not self._source.finished:
            self._take(self._source.poll(_TICK))
            if hang_up.poll(0):
                raise BrokenPipeError

    def finish(self) -> None:
        """Print what a closed source still had waiting."""
        if self._source.live:
            self._take(self._source.poll())
        self._print(self._joiner.release())

    def _take(self, records: list[Record]) -> None:
        ready: list[Record] = []
        for record in records:
            if isinstance(record, Status):
                ready += self._status(record)
            else:
                ready += self._joiner.add(record)
                if self._source.live:
                    self._schedule(record)
        now = time.monotonic()
        for producer in [producer for producer, due in self._due.items() if due <= now]:
            del self._due[producer]
            ready += self._joiner.release(producer)
        self._print(ready)

    def _print(self, records: list[Record]) -> None:
        for record in records if self._source.live else ():
            if isinstance(record, Event) and _is_urgent(record):
                tell_event(record)
        _write(records)

    def _schedule(self, record: Record) -> None:
        if isinstance(record, Reading):
            waits = self._waits.setdefault(record.run, {})
            self._due[record.producer] = time.monotonic() + waits.get(record.producer, _FIRST_WAIT)
            waits.setdefault(record.producer, 0.0)
        elif isinstance(record, Scalars):
            self._waits.setdefault(record.run, {})[record.producer] = _LOGGED_WAIT
            self._due[record.producer] = time.monotonic() + _TICK  # There may be a second call.

    def _status(self, status: Status) -> list[Record]:
        if status.state == "ended":
            self._states.pop(status.run, None)
            producers = self._waits.pop(status.run, ())
            return [*(held for each in producers for held in self._joiner.release(each)), status]
        if self._states.get(status.run) == (status.state, status.note):
            return []
        self._states[status.run] = status.state, status.note
        return [status]


def _is_urgent(event: Event) -> bool:
    if event.kind in DIAGNOSES:
        return event.severity != "info"
    return event.kind.startswith(_ALSO_ON_STDERR)


def tell_event(event: Event) -> None:
    """Say an event on stderr, as a plain line."""
    line = event.message
    if event.kind in DIAGNOSES and event.stream:
        line = f"{event.run} / {event.stream}, {event_place(event)}: {line}"
    with suppress(OSError):
        click.echo(f"phi-monitor: {printable(line)}", err=True)


def _write(records: Iterable[Record]) -> None:
    sys.stdout.buffer.write(b"".join(to_json(record) + b"\n" for record in records))
    sys.stdout.buffer.flush()
