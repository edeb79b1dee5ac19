"""Where a recording goes, and what it may replace there."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from monitor.errors import RecordingError
from monitor.recording.format.codec import Manifest
from monitor.recording.read.siblings import numbered_like, parts_of
from monitor.recording.write.allowance import Usage
from monitor.recording.write.files import (
    FileWriter,
    check_free_to_write,
    check_not_being_written,
    lack_of_room,
    part_path,
)


class Destination:
    """The name of a recording's first part. One that cannot serve raises `RecordingError`."""

    def __init__(self, path: Path, *, force: bool, splitting: bool) -> None:
        self.used = Usage()
        """What the recording takes already."""
        self._force, self._begun = force, False
        try:
            check_free_to_write(path, force)
            self.path = path = path.resolve()
            self._superseded()
            tempfile.TemporaryFile(dir=path.parent).close()
            total, _, self.free = shutil.disk_usage(path.parent)
            if splitting:
                with suppress(FileNotFoundError):
                    part_path(path, 2).stat()  # Raises if the longer name is too long.
                for part in numbered_like(path):
                    check_free_to_write(part, force)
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

    def _superseded(self) -> list[Path]:
        """The rest of the recording that starts here, which would replay with its successor."""
        parts = parts_of(self.path)
        for part in parts:
            check_not_being_written(part)
        replaces = self._force and self.path in parts and parts[self.path].part == 1
        return [part for part in parts if part != self.path] if replaces else []
