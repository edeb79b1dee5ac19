"""What the commands that read recordings share: opening them, and showing a long scan."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from monitor.cli.options import EXISTING_FILE
from monitor.recording import Recording
from monitor.recording.read.part import Part, Progress
from monitor.recording.read.tables import printable
from monitor.recording.write.files import next_part_path

files = click.argument("files", nargs=-1, required=True, type=EXISTING_FILE, metavar="FILE...")

_CLEAR = "\r\x1b[K"
_QUIET_SECONDS = 0.5


def open_recording(paths: Iterable[Path]) -> Recording:
    with progress("Scanning") as report:
        recording = Recording(paths, tell=tell, progress=report)
    for last in (run.parts[-1] for run in recording.runs):
        following = next_part_path(last.path, last.manifest.part)
        if os.path.lexists(following) and following not in recording.paths:
            tell(f"{following} is not among the files given; name all parts to read them as one")
    return recording


def open_with_later_parts(path: Path) -> Recording:
    """The recording that starts in `path`, for a command that takes one name for each."""
    paths = [path]
    while True:
        with progress("Scanning") as report:
            part = Part(paths[-1], lambda problem: None, report)
        following = next_part_path(part.path, part.manifest.part)
        if not following.is_file():
            return open_recording(paths)
        paths.append(following)


def tell(text: str) -> None:
    click.echo(_CLEAR * sys.stderr.isatty() + printable(text), err=True, color=True)


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """Shows a share on a terminal's stderr, once the work has lasted long enough to need it."""
    due, shown = time.monotonic() + _QUIET_SECONDS, False

    def report(share: float) -> None:
        nonlocal due, shown
        if time.monotonic() >= due and sys.stderr.isatty():
            due, shown = time.monotonic() + 0.1, True
            click.echo(
                f"{_CLEAR}{label} [{'#' * round(30 * share):<30}] {share:.0%}", err=True, nl=False
            )

    try:
        yield report
    finally:
        if shown:
            click.echo(_CLEAR, err=True, nl=False)
