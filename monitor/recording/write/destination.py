"""Where a recording goes, and what it may replace there."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from monitor.errors import RecordingError
from monitor.recording.format.codec import Manifest
from monitor.recording.read.siblings import numbered_like, parts_of
from monitor.recording.write.files import (
    FileWriter,
    check_free_to_write,
    check_not_being_written,
    first_part_path,
    lack_of_room,
    part_path,
)


class Destination:
    """The name of a recording's first part. One that cannot serve raises `RecordingError`."""

    def __init__(self, path: Path, *, force: bool, resume: bool, splitting: bool) -> None:
        if force and resume:
            raise RecordingError(
                "--force replaces a recording and --resume continues it; choose one"
            )
        self._force, self._begun = force, False
        try:
            self.earlier = parts_of(path.resolve()) if resume else {}
            """The parts that are to be continued, in order."""
            self.path = self._continued(path) if resume else self._new(path)
            self._superseded()
            tempfile.TemporaryFile(dir=self.path.parent).close()
            total, _, self.free = shutil.disk_usage(self.path.parent)
            if splitting:
                self._check_later_names()
        except OSError as error:
            raise RecordingError(f"cannot record to {path}: {error.strerror}") from None
        if shortage := lack_of_room(total, self.free):
            raise RecordingError(f"cannot record to {path}: {shortage}")

    def open(self, manifest: Manifest, time: int) -> FileWriter:
        """Begin a part. The first one takes the place of every part of a replaced recording."""
        superseded = [] if self._begun else self._superseded()
        file = FileWriter(part_path(self.path, manifest.part), manifest, time, self._force)
        self._begun = True
        for part in superseded:
            part.unlink(missing_ok=True)
        return file

    def _new(self, path: Path) -> Path:
        check_free_to_write(path, self._force)
        return path.resolve()

    def _continued(self, path: Path) -> Path:
        if path.exists() and path.resolve() not in self.earlier:
            raise RecordingError(f"{path} is not a recording that can be resumed")
        if not self.earlier:
            return self._new(path)
        last, manifest = list(self.earlier.items())[-1]
        first = first_part_path(last, manifest.part)
        if os.path.lexists(following := part_path(first, manifest.part + 1)):
            raise RecordingError(f"{following} is in the way of the next part; move it aside")
        return first

    def _check_later_names(self) -> None:
        with suppress(FileNotFoundError):
            part_path(self.path, 2).stat()  # Raises if the longer name is too long.
        for part in numbered_like(self.path):
            if part not in self.earlier:
                check_free_to_write(part, self._force)

    def _superseded(self) -> list[Path]:
        """The rest of the recording that starts here, which would replay with its successor."""
        parts = parts_of(self.path)
        for part in parts:
            check_not_being_written(part)
        replaces = self._force and self.path in parts and parts[self.path].part == 1
        return [part for part in parts if part != self.path] if replaces else []
