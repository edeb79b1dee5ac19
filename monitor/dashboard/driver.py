"""Textual's terminal driver, changed so that an app ends when its terminal is closed.

In the stock driver the output thread dies of its first failed write. Its queue then fills, and
the main thread blocks on that queue for good, even while it shuts down. Meanwhile the input
thread reads the end of file in a loop that only the main thread can stop.
"""

import array
import fcntl
import os
import select
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

_GRACE_SECONDS = 1.0
"""The SIGHUP that usually comes too should end the app, and not interrupt the work after it."""


class HangUpDriver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._file = cast(Any, _TolerantOutput(cast(IO[str], self._file), self._hang_up))
        self.exit_event = _InputEnd(self.fileno)

    def run_input_thread(self) -> None:
        with suppress(OSError):  # A read that is under way when the terminal closes fails.
            super().run_input_thread()
        if self.input_tty and _at_end(self.fileno):
            self._hang_up()

    def _hang_up(self) -> None:
        with suppress(RuntimeError):  # The app has ended already.
            loop = self._loop
            loop.call_soon_threadsafe(lambda: loop.call_later(_GRACE_SECONDS, self._app.exit))


class _TolerantOutput:
    """A file whose descriptor is pointed at /dev/null once a write to it has failed."""

    def __init__(self, file: IO[str], on_failure: Callable[[], None]) -> None:
        self._file = file
        self._on_failure = on_failure
        self.fileno = file.fileno

    def write(self, text: str) -> None:
        self._attempt(self._file.write, text)

    def flush(self) -> None:
        self._attempt(self._file.flush)

    def _attempt(self, action: Callable[..., object], *args: str) -> None:
        try:
            action(*args)
        except OSError:
            with open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), self.fileno())
            self._on_failure()


class _InputEnd(threading.Event):
    """What the input thread checks before each read. The end of file counts as set."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor

    def is_set(self) -> bool:
        # Only the thread that reads can tell the end of file from input that was just taken.
        reading = threading.current_thread() is not threading.main_thread()
        return super().is_set() or (reading and _at_end(self._descriptor))


def _at_end(descriptor: int) -> bool:
    """Whether a read would return at once, with nothing."""
    waiting = array.array("i", [0])
    if not select.select([descriptor], [], [], 0)[0]:
        return False
    with suppress(OSError):  # A closed terminal refuses the question, as does /dev/null.
        fcntl.ioctl(descriptor, termios.FIONREAD, waiting)
    return not waiting[0]
