"""Files made from a recording, such as exports and reports."""

import os
import tempfile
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
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".phi-", suffix=".tmp")
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise RecordingError(f"cannot write {path}: {error.strerror}") from None


def _is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
