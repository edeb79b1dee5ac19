"""Marks made in replay. They go in a file beside the recording, which is never written again."""

import os
from pathlib import Path

from monitor.errors import RecordingError
from monitor.recording.format.index import parse
from monitor.records import Mark, to_json


def marks_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.marks.jsonl")


def save_mark(recording: Path, mark: Mark) -> None:
    path = marks_path(recording)
    try:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(max(0, file.tell() - 1))
            unended = file.read(1) not in (b"", b"\n")  # As an editor or a crash may leave it.
            file.write(b"\n" * unended + to_json(mark) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise RecordingError(f"the mark was not saved: {path}: {error.strerror}") from None


def load_marks(recording: Path) -> tuple[list[Mark], str | None]:
    """The marks beside a recording, and what was wrong with their file, if anything."""
    path = marks_path(recording)
    try:
        lines = path.read_text("utf-8-sig").split("\n") if os.path.lexists(path) else []
    except OSError as error:
        return [], f"cannot read {path}: {error.strerror}"
    except UnicodeDecodeError:
        return [], f"{path} is not UTF-8 text, so its marks are left out"
    marks = {
        number: parse(line.encode(), Mark) for number, line in enumerate(lines, 1) if line.strip()
    }
    bad = next((number for number, mark in marks.items() if mark is None), None)
    problem = f"{path}, line {bad}: not a mark, so it is left out" if bad else None
    return [mark for mark in marks.values() if mark], problem
