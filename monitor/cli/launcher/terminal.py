"""The terminal that a launched program gets while the dashboard has the real one."""

import codecs
import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Callable
from datetime import datetime
from typing import IO

from platformdirs import user_log_path

from monitor.cli.launcher import relay
from monitor.errors import MonitorError

STDIN, STDOUT = 0, 1
_MOST_READ = 1 << 20
_TICK = 0.05
_PANE_COLUMNS = 80


class Terminal:
    """A pseudo-terminal whose output a `relay` process keeps, and prints after `hand_back`."""

    def __init__(self, *, keep_log: bool) -> None:
        self._master, self.device = os.openpty()
        lines, columns = termios.tcgetwinsize(STDOUT)
        termios.tcsetwinsize(self.device, (lines, min(columns, _PANE_COLUMNS)))
        modes = termios.tcgetattr(self.device)
        modes[tty.OFLAG] &= ~termios.ONLCR  # The real terminal will add the carriage returns.
        termios.tcsetattr(self.device, termios.TCSANOW, modes)
        self._log = _named_log() if keep_log else tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        if keep_log:
            self.say(f"phi-monitor: the program's output is kept in {self._log.name}")
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._line, far_end = socket.socketpair()
        files = (self._master, self._log.fileno())
        with far_end:
            self._relay = subprocess.Popen(
                [sys.executable, "-I", "-S", relay.__file__, *map(str, files)],
                stdin=far_end.fileno(),
                pass_fds=files,
                start_new_session=True,
            )

    def read(self) -> str:
        """The output since the last call, or the end of it where there was a flood."""
        size = os.fstat(self._log.fileno()).st_size
        start, self._offset = max(self._offset, size - _MOST_READ), size
        return self._decoder.decode(os.pread(self._log.fileno(), size - start, start))

    def say(self, text: str) -> None:
        """Put a line among the program's output."""
        relay.write(self.device, text.encode() + b"\n")

    def hand_back(self) -> None:
        """Print all the output so far on the real terminal, and the rest as it comes."""
        with self._line:
            self._line.shutdown(socket.SHUT_WR)
            self._line.recv(1)

    def pass_keys(self, running: Callable[[], bool]) -> None:
        """Give the program each key typed, unechoed: its own terminal edits and echoes lines."""
        with contextlib.suppress(OSError, termios.error):  # The terminal has been closed.
            modes = termios.tcgetattr(STDIN)
            try:
                while running():
                    self._pass_keys_briefly()
            finally:
                if _in_foreground():
                    termios.tcsetattr(STDIN, termios.TCSANOW, modes)

    def _pass_keys_briefly(self) -> None:
        if not _in_foreground():
            time.sleep(_TICK)
            return
        # Each time, since the window can be resized and Ctrl-Z resets the modes.
        termios.tcsetwinsize(self.device, termios.tcgetwinsize(STDIN))
        tty.setcbreak(STDIN, termios.TCSANOW)
        if select.select([STDIN], [], [], _TICK)[0] and _in_foreground():
            relay.write(self._master, relay.read(STDIN))

    def close(self) -> None:
        os.close(self.device)
        os.close(self._master)
        self._log.close()
        # The relay stays for as long as something that the program left behind can still write.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._relay.wait(1)


def _named_log() -> IO[bytes]:
    """A new file that only the user can read."""
    folder, started = user_log_path("phi-monitor"), f"{datetime.now():%Y%m%d-%H%M%S}-"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.NamedTemporaryFile(
            "a+b", 0, prefix=started, suffix=".log", dir=folder, delete=False
        )
    except OSError as error:
        raise MonitorError(
            f"the program's output cannot be kept in {folder}: {error.strerror}; "
            "set XDG_STATE_HOME, or use --json"
        ) from None


def _in_foreground() -> bool:
    return os.tcgetpgrp(STDIN) == os.getpgrp()
