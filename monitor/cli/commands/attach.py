"""`phi-monitor attach`: join a program that was started without the monitor."""

from dataclasses import replace
from typing import Any

import click

from monitor.cli import opening
from monitor.cli import options as shared
from monitor.cli.joining.remote import RunningProgram
from monitor.cli.session import open_live, present, stopping_on_signals
from monitor.config import with_overrides
from monitor.errors import ConfigError
from monitor.transport.zmq.discovery import live_runs


@click.command()
@click.argument("pid", type=click.IntRange(1, 2**31 - 1))
@shared.measuring
@shared.showing
@shared.consuming
@shared.launching
def command(pid: int, **flags: Any) -> None:
    """Join a running PyTorch program, on Python 3.14 or later, and watch it.

    When you quit, the program runs on, and `phi-monitor watch` can join it again.
    """
    options = shared.parse(flags)
    for run in live_runs(options.settings):
        if run.pid == pid:
            raise ConfigError(f"process {pid} is attached already: `phi-monitor watch {run.name}`")
    program = RunningProgram(pid)
    name = options.settings.name or f"pid-{pid}"
    options = replace(options, settings=with_overrides(options.settings, {"name": name}))
    joined: list[str] = []  # Once its name is here, a run that has gone is not waited for.
    # First, so that a bad flag leaves the program untouched.
    source = open_live(options, targets=[name], seen=joined, follow=not options.as_json)
    try:
        with stopping_on_signals():
            program.join(options.settings, opening.tell)
            joined.append(name)
    finally:
        if not joined:
            source.close()
    if not joined:
        raise click.Abort
    present(source, options)
