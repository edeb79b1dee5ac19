"""Recordings: write, read, seek and export. The format is in docs/recordings.md."""

import os

from monitor.recording.read.recording import Recording

__all__ = ["Recording", "open"]


def open(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Recording:
    """Open a recording, or several: the parts of a split are read as one.

    A file that was cut short or is damaged opens too, with a logged warning.
    """
    return Recording([path, *more])
