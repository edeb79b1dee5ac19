"""Makes a failure to write to stdout an error that names its cause, whichever command prints."""

import io
import os
import sys
from typing import Any

from monitor.errors import MonitorError


class _CheckedFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:  # The reader has seen enough, which is no failure.
            raise
        except OSError as error:
            discard_stdout()
            raise MonitorError(f"cannot write to stdout: {error.strerror}") from None


def check_stdout() -> None:
    """From now on, a write to the process's own stdout that fails raises a `MonitorError`."""
    if (plain := sys.stdout) is None:
        raise MonitorError("stdout is closed; redirect it to /dev/null instead")
    if sys.__stdout__ is not None and plain is sys.__stdout__:
        file = io.BufferedWriter(_CheckedFile(plain.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(file, plain.encoding, plain.errors, line_buffering=True)


def discard_stdout() -> None:
    """After a failed write, keep Python's flush at exit from failing on it again."""
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), sys.stdout.fileno())
