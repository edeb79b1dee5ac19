"""`phi-monitor run`."""

import os
import shutil
import threading
from pathlib import Path
from typing import Any

import click

from monitor.cli import options
from monitor.cli.launcher.launch import Launch, exit_as
from monitor.cli.launcher.program import ChildProgram
from monitor.cli.session import open_live
from monitor.source import Source
from monitor.transport.zmq.sender import Sender

# Not found by importing it, which would load the producer and torch.
BOOT = Path(__file__).parents[2] / "producer" / "boot"
PATIENCE = 5.0  # seconds

_NO_PYTHON = (
    "no Python has started under the monitor. One that is run with -I, -E or -S, in a container "
    "or with PYTHONPATH replaced cannot be reached; add monitor.attach() to the program instead"
)


class NotFound(click.ClickException):
    exit_code = 127  # As in a shell, and so is the next.


class CannotStart(click.ClickException):
    exit_code = 126


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.measuring
@options.showing
@options.consuming
@options.launching
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARG]...")
def command(words: tuple[str, ...], **flags: Any) -> None:
    """Start an unedited program with the monitor attached, and exit with its status.

    \b
    phi-monitor run -- python train.py --lr 3e-4
    phi-monitor run --record run.mcap -- torchrun --nproc-per-node 8 train.py
    """
    chosen = options.parse(flags)
    _check_command(words[0])
    if chosen.settings.endpoint:  # A taken port, or missing keys, would leave it unwatched.
        Sender("trial", chosen.settings).close()
    program = ChildProgram(words, logged=not chosen.as_json)
    source = open_live(chosen, program=program)  # First, so that a bad flag starts nothing.
    with Launch(program, chosen) as launch:
        try:
            paths = filter(None, [str(BOOT), os.environ.get("PYTHONPATH")])
            launch.start(PYTHONPATH=os.pathsep.join(paths))
        except OSError as error:
            source.close()
            raise CannotStart(f"{words[0]} cannot be started: {error.strerror}") from None
        _watch(launch, source)
    exit_as(program.returncode or 0)


def _check_command(name: str) -> None:
    if shutil.which(name):
        return
    if Path(name).is_file():
        hint = f"; try `phi-monitor run -- python {name}`" if name.endswith(".py") else ""
        raise CannotStart(f"{name} is not an executable on PATH{hint}")
    raise NotFound(f"{name}: command not found")


def _watch(launch: Launch, source: Source) -> None:
    """Watch, and explain a program that the monitor never got into: early, where that is known."""

    def check_python() -> None:
        if not launch.stages():
            launch.program.say(_NO_PYTHON)

    timer = threading.Timer(PATIENCE, check_python)
    timer.start()
    try:
        launch.present(source)
    finally:
        early = not timer.finished.is_set()
        timer.cancel()
        timer.join()
    stages = launch.stages()
    if not launch.program.running and "monitor" not in stages:
        if "torch" in stages:
            launch.program.say("nothing to watch: the program never built a torch.nn.Module")
        elif stages:
            launch.program.say("nothing to watch: the program never imported torch")
        elif early:
            check_python()
    launch.finish()
