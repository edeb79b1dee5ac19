"""`phi-monitor ls`: the live runs on this machine."""

import time
from datetime import timedelta
from pathlib import Path

import click
import msgspec
from rich.cells import cell_len

from monitor.cli.options import FILE
from monitor.config import load_settings
from monitor.recording.read.tables import printable
from monitor.transport.zmq.discovery import LiveRun, live_runs

_COLUMNS = ("NAME", "PID", "UP", "ENDPOINT", "COMMAND")
_LONGEST_COMMAND = 60


@click.command("ls")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each run.")
@click.option("--config", type=FILE, help="Read settings from this YAML file.")
def command(as_json: bool, config: Path | None) -> None:
    """List your live runs on this machine, oldest first. Each rank has a line."""
    runs = live_runs(load_settings(config))
    if as_json:
        for run in runs:
            click.echo(msgspec.json.encode(run))
    elif runs:
        _print_table([_COLUMNS, *map(_cells, runs)])
    else:
        click.echo("No live runs. Start one with `phi-monitor run` or monitor.attach().", err=True)


def _cells(run: LiveRun) -> tuple[str, ...]:
    age = timedelta(seconds=max(0, int(time.time() - run.started)))
    # Every run has a private socket, which `watch NAME` finds by itself.
    endpoint = "local" if run.endpoint.endswith(f"/{run.producer}.sock") else run.endpoint
    program, space, arguments = run.command.partition(" ")
    line = program.rpartition("/")[2] + space + arguments
    if len(line) > _LONGEST_COMMAND:
        line = line[: _LONGEST_COMMAND - 3] + "..."
    return tuple(printable(str(cell)) for cell in (run.name, run.pid, age, endpoint, line))


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        click.echo("  ".join(cells).rstrip())
