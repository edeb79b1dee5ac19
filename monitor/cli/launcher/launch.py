"""Shows a launched program's readings, passes signals on to it, and exits as it does."""

import contextlib
import os
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NoReturn

from monitor.cli.launcher.program import ChildProgram
from monitor.cli.options import Options
from monitor.cli.session import present
from monitor.config import to_environment
from monitor.errors import MonitorError
from monitor.source import Source
from monitor.transport.zmq.discovery import (
    LAUNCHER_FILE_VARIABLE,
    LAUNCHER_VARIABLE,
    runtime_folder,
)

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers send these to ask for a checkpoint. They would kill a program's data workers.
_PRIVATE = (signal.SIGUSR1, signal.SIGUSR2)


class Launch:
    """One program under the monitor. Enter it, then `start`, `present` and `finish`."""

    def __init__(self, program: ChildProgram, options: Options) -> None:
        self.program = program
        self._options = options
        self._showing = False
        self._interrupted = False
        self.stopped = False
        """The user chose to stop the program before its end."""
        folder = runtime_folder(options.settings)
        # The program waits for the monitor only while this file exists, and notes its start there.
        self._file = tempfile.NamedTemporaryFile(suffix=".launch", dir=folder)  # noqa: SIM115

    def __enter__(self) -> "Launch":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self.program.close()

    def stages(self) -> set[str]:
        """What the boot code has seen so far, of `python`, `torch` and `monitor`."""
        with contextlib.suppress(OSError):
            return set(Path(self._file.name).read_text().split())
        return set()

    def start(self, **variables: str) -> None:
        ours = {LAUNCHER_VARIABLE: str(os.getpid()), LAUNCHER_FILE_VARIABLE: self._file.name}
        self._forward_signals()
        self.program.start(
            {**os.environ, **to_environment(self._options.settings), **ours, **variables}
        )

    def present(self, source: Source) -> None:
        """Show the readings. A fault in that, or a reader who leaves, does not end the program."""
        self._showing = not self._options.as_json
        choice = "leave"
        try:
            if self._showing and self._interrupted:
                source.close()
            else:
                choice = present(source, self._options, program=self.program)
        except KeyboardInterrupt:
            pass
        except Exception as error:
            if self.program.tethered:
                raise
            cause = error if isinstance(error, MonitorError) else traceback.format_exc().rstrip()
            self.program.say(f"the program runs on unwatched: {cause}")
        finally:
            self._showing = False
            self._forward_signals()  # The dashboard had its own handlers.
        unwanted = self.program.tethered and self._options.as_json
        self.stopped = (choice == "stop" or unwanted) and self.program.running

    def finish(self) -> None:
        """Give the program the terminal, and return once it has ended."""
        self._file.close()
        self.program.hand_back()
        if self.stopped:
            self.program.stop()
        self.program.wait()

    def _forward_signals(self) -> None:
        for number in (*_ENDING, *_PRIVATE):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._forward)
        signal.signal(signal.SIGTSTP, self._suspend)
        signal.signal(signal.SIGCONT, signal.SIG_DFL)  # Textual's handler outlives its app.

    def _forward(self, number: int, frame: object) -> None:
        self.program.signal(number, group=number in _ENDING)
        self._interrupted |= number in _ENDING
        if self._showing and self._interrupted:
            self._showing = False
            raise KeyboardInterrupt  # Closes the dashboard, which would otherwise stay open.

    def _suspend(self, number: int, frame: object) -> None:
        self.program.signal(signal.SIGSTOP)  # The kernel drops SIGTSTP for a group with no shell.
        os.kill(os.getpid(), signal.SIGSTOP)
        self.program.signal(signal.SIGCONT)


def exit_as(status: int) -> NoReturn:
    """Exit with a child's status. A shell tells a death by signal from any exit code."""
    if status < 0:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the program's core.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        status = 128 - status  # Process 1 of a container survives its own signals.
    sys.exit(status)
