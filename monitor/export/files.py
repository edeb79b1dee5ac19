"""Files made from a recording, such as exports and reports."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from monitor.errors import RecordingError
from monitor.recording.format.container import MAGIC
from monitor.recording.read.marks import marks_path


@contextmanager
def replacing(path: Path, inputs: Iterable[Path], force: bool) -> Iterator[IO[bytes]]:
    """A private file that takes the name `path` only once it is complete."""
    try:
        target = path.resolve()
        if target in {each.resolve() for one in inputs for each in (one, marks_path(one))}:
            raise RecordingError(f"{path} is one of the inputs; choose another name")
        if target.exists() and (not target.is_file() or _is_recording(target)):
            raise RecordingError(f"{path} is a recording or a special file; choose another name")
        if target.exists() and not force:
            raise RecordingError(
                f"{path} exists; choose another name, or add --force to replace it"
            )
        with _cleaning_up_on_signals():
            descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".phi-", suffix=".tmp")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    yield file
                Path(name).replace(target)
            finally:
                Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise RecordingError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """SIGTERM and a hang-up still end the process, but only after the block has unwound."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    numbers = [number for number in fatal if signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second must not interrupt the cleaning up.
            raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
