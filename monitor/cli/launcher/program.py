"""A program that phi-monitor starts: its output, its signals and its end."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

import click
import psutil

from monitor.cli.launcher.terminal import STDIN, STDOUT, Terminal

STDERR = 2


class ChildProgram:
    """Runs in a session of its own, so that it gets each signal once, from us, and can outlive us.

    Its output goes to stderr or, if `logged`, to a `Terminal`. A `tethered` program's stdin is a
    pipe that closes when this process ends, however that comes about.
    """

    def __init__(self, command: Sequence[str], *, logged: bool, tethered: bool = False) -> None:
        self.command = command
        self.tethered = tethered
        self._logged = logged
        self._process: subprocess.Popen[bytes] | None = None
        self._terminal: Terminal | None = None
        self._takes_keys = logged and not tethered and os.isatty(STDIN)

    def start(self, environment: Mapping[str, str]) -> None:
        stdin, output = subprocess.PIPE if self.tethered else None, STDERR
        if self._logged:
            self._terminal = Terminal(keep_log=not self.tethered)
            output = self._terminal.device
        self._process = subprocess.Popen(
            self.command,
            env=environment,
            stdin=output if self._takes_keys else stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
            close_fds=False,  # Ours are not inheritable; those that the shell passed on are.
        )
        if self._logged and not os.isatty(STDIN):
            os.dup2(STDOUT, STDIN)  # The program has the pipe, and the dashboard needs the keys.

    @property
    def returncode(self) -> int | None:
        return self._process.poll() if self._process else None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def read(self) -> str:
        return self._terminal.read() if self._terminal else ""

    def say(self, text: str) -> None:
        """Tell the user something, wherever the program's output goes."""
        if self._terminal:
            self._terminal.say(f"phi-monitor: {text}")
            return
        with contextlib.suppress(OSError):
            click.echo(f"phi-monitor: {text}", err=True)

    def signal(self, number: int, *, group: bool = True) -> None:
        """Signal the program's whole process group, as a terminal does, or its first process."""
        if self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.killpg if group else os.kill)(self._process.pid, number)

    def hand_back(self) -> None:
        """Let the output, past and future, reach the real terminal."""
        if self._terminal:
            self._terminal.hand_back()

    def wait(self) -> None:
        if self._terminal and self._takes_keys and self.running:
            self._terminal.pass_keys(lambda: self.running)
        if self._process:
            self._process.wait()

    def stop(self) -> None:
        """Ask the program and all that it started to end, and wait. Ctrl-C then kills them."""
        if not self._process:
            return
        leader = self._process.pid
        family = _family(leader)
        signal.signal(signal.SIGINT, lambda *_: _send(family + _family(leader), signal.SIGKILL))
        self.signal(signal.SIGTERM)
        # No deadline: a program may take minutes to save its checkpoint.
        patience = time.monotonic() + 3
        strays = [member for member in family if _leader(member.pid, os.getpgid) != leader]
        while self.running or any(map(_alive, family)):
            if not self.running:  # It has had its chance to stop these in its own way.
                _send(strays, signal.SIGTERM)
                strays = []
            if time.monotonic() > patience:
                self.say("waiting for the program to stop; Ctrl-C kills it")
                patience = float("inf")
            time.sleep(0.02)

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
        if self._terminal:
            self._terminal.close()
            self._terminal = None


def _family(leader: int) -> list[psutil.Process]:
    """A session's processes, and their descendants in other sessions, as torchrun's workers are."""
    family = set()
    for process in psutil.process_iter():
        if _leader(process.pid, os.getsid) == leader:
            with contextlib.suppress(psutil.Error):
                family |= {process, *process.children(recursive=True)}
    return list(family)


def _leader(pid: int, lookup: Callable[[int], int]) -> int | None:
    try:
        return lookup(pid)
    except OSError:
        return None


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
