"""The `phi-monitor` command. Each subcommand is a module of `commands/`."""

import sys
from importlib import import_module
from typing import Any

import click

from monitor.cli.stdout import check_stdout
from monitor.errors import MonitorError

_COMMANDS = {
    "demo": "Train a small model live, or generate with a Hugging Face model.",
    "run": "Start an unedited program with the monitor attached.",
    "attach": "Join a program that is already running, on Python 3.14 or later.",
    "watch": "Attach to live runs, here, over TCP or through a broker.",
    "ls": "List your live runs on this machine.",
    "replay": "Play recordings.",
    "info": "Summarise a recording.",
    "export": "Write a recording's readings as CSV, JSON Lines or NPZ.",
    "analyze": "Report the measures behind Φ over a whole run.",
    "diff": "Say where two recordings part, and which heads differ.",
    "measure": "Record saved models as they read one text.",
    "probe": "Measure layer EI and perturbational complexity of a model.",
    "config": "Show the settings in force, and where each came from.",
    "keygen": "Make CURVE keys for watching over TCP.",
}


class _LazyGroup(click.Group):
    """Imports only the command that runs, and none for `--help`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"monitor.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            check_stdout()
            return super().main(*args, **options)
        except MonitorError as error:
            click.ClickException(str(error)).show()
            sys.exit(1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="phi-monitor")
def main() -> None:
    """Watch integrated information (Φ) in a live transformer, record it and replay it."""
