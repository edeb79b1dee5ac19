"""Runs the real command in the background, on pipes or on a terminal of its own."""

import fcntl
import os
import subprocess
import termios
import threading
from contextlib import suppress

import psutil

from monitor.cli.launcher import relay
from tests.support import PHI_MONITOR, wait_for

ALTERNATE_SCREEN, MAIN_SCREEN = "\x1b[?1049h", "\x1b[?1049l"


class Command:
    """`phi-monitor ARGS`. `text` is all that its terminal has shown or, on pipes, its stderr."""

    def __init__(self, *args, terminal=False, program=PHI_MONITOR, **options):
        self._fd, far_end = os.openpty() if terminal else os.pipe()
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": far_end}
        if terminal:
            termios.tcsetwinsize(far_end, (40, 140))
            streams = dict.fromkeys(streams, far_end)
            options["preexec_fn"] = lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0)
        self.process = subprocess.Popen(
            [*program, *map(str, args)], start_new_session=True, **streams | options
        )
        os.close(far_end)
        self._output = b""
        self._seen = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.descendants():
            with suppress(psutil.Error):
                process.kill()
        with self.process:
            self.process.kill()
        self._reader.join(10)
        os.close(self._fd)

    @property
    def text(self):
        return self._output.decode(errors="replace")

    @property
    def after_dashboard(self):
        return self.text.partition(MAIN_SCREEN)[2]

    def expect(self, text):
        try:
            wait_for(lambda: text in self.text)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.text[-500:]!r}") from None

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def descendants(self):
        """Every process that has been seen under the command, and still runs."""
        with suppress(psutil.Error):
            if self.process.poll() is None:
                self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        return [process for process in self._seen if _state(process) not in (None, "zombie")]

    def child(self, word):
        """The descendant with `word` in its command line."""
        return wait_for(lambda: [p for p in self.descendants() if word in _words(p)])[0]

    def adopt(self, word, session):
        """Count as a descendant a process of `session` whose parent has gone."""

        def matches():
            found = [process for process in psutil.process_iter() if word in _words(process)]
            return [process for process in found if os.getsid(process.pid) == session]

        self._seen.add(orphan := wait_for(matches)[0])
        return orphan

    def wait(self):
        """The exit status, once all the output is in."""
        self.descendants()
        status = self.process.wait(120)
        self._reader.join(60)
        return status

    def _read(self):
        while data := relay.read(self._fd):
            self._output += data


def _state(process):
    with suppress(psutil.Error):
        return process.status() if process.is_running() else None


def _words(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []
