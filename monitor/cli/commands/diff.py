"""`phi-monitor diff`"""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from monitor.cli import opening
from monitor.cli.options import EXISTING_FILE, FILE, POSITIVE
from monitor.cli.pages import page_file
from monitor.cli.stdout import discard_stdout
from monitor.diff import wording
from monitor.diff.alignment import pair_runs_with_first, pair_streams
from monitor.diff.comparison import TOLERANCE, Comparison, compare
from monitor.diff.series import read_series
from monitor.errors import InputError, MonitorError
from monitor.recording import Recording
from monitor.recording.read.selection import Selection
from monitor.recording.read.tables import printable
from monitor.records import to_json

_DIFFERENT = 1
_MOST_ROWS = 10


class DiffError(click.ClickException):
    exit_code = 2  # As for diff(1), where 1 means that the files differ.


@click.command()
@click.argument("first", type=EXISTING_FILE, metavar="A")
@click.argument("second", type=EXISTING_FILE, metavar="[B]", required=False)
@click.option("-o", "--output", type=FILE, help="Also write a page with a heatmap to this .html.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each differing head.")
@click.option("--stream", help="Only this stream, as `info` names it.")
@click.option(
    "--tolerance",
    type=POSITIVE,
    default=TOLERANCE,
    show_default=True,
    help="The largest change that counts as alike, in units of the head's own noise.",
)
@click.option("--force", is_flag=True, help="Overwrite a page that phi-monitor did not write.")
def command(first: Path, second: Path | None, as_json: bool, **choices: Any) -> None:
    """Say where two recordings first part, and which layers and heads differ beyond noise.

    Exits with 0 if they are alike, 1 if they are not, and 2 on an error. Without B, each later run
    in A is compared with its first.
    """
    try:
        comparisons = _compare_files([first, second] if second else [first], **choices)
        _print(comparisons, as_json)
    except MonitorError as error:
        raise DiffError(printable(str(error))) from None
    except Exception:  # Python's own status would be 1.
        raise DiffError(traceback.format_exc()) from None
    except KeyboardInterrupt:
        raise DiffError("interrupted") from None
    if any(comparison.differences for comparison in comparisons):
        raise SystemExit(_DIFFERENT)


def _compare_files(
    paths: list[Path], output: Path | None, stream: str | None, tolerance: float, force: bool
) -> list[Comparison]:
    recordings = [opening.open_with_later_parts(path) for path in paths]
    with page_file(output, paths, force) as file:
        comparisons = _compare(recordings, stream, tolerance)
        if file:
            from monitor.analysis.report.diff_page import render

            file.write(render(" against ".join(path.name for path in paths), comparisons).encode())
    if output:
        opening.tell(f"wrote {output}")
    return comparisons


def _compare(recordings: list[Recording], stream: str | None, tolerance: float) -> list[Comparison]:
    with ExitStack() as stack:
        sides = []
        for recording in recordings:
            with opening.progress("Reading") as report:
                selection = Selection(recording, stream, progress=report)
                sides.append(stack.enter_context(read_series(selection)))
        pairs = pair_streams(*sides) if len(sides) == 2 else pair_runs_with_first(sides[0])
        if not pairs:
            raise InputError(f"{recordings[0].name} holds one run; give another to compare it with")
        paired = {id(series) for pair in pairs for series in pair}
        for recording, side in zip(recordings, sides, strict=True):
            for series in (each for each in side if id(each) not in paired):
                opening.tell(f"{series.name} of {recording.name} has no partner, and is left out")
        return [compare(*pair, tolerance) for pair in pairs]


def _print(comparisons: list[Comparison], as_json: bool) -> None:
    """With JSON, stdout has only the differences, and the sentences go to stderr."""
    try:
        for index, comparison in enumerate(comparisons):
            lines = [""] * bool(index) + list(_lines(comparison, 0 if as_json else _MOST_ROWS))
            click.echo("\n".join(map(printable, lines)), err=as_json)
        if as_json:
            differences = [each for one in comparisons for each in one.differences]
            for each in sorted(differences, key=lambda each: -abs(each.change or float("inf"))):
                click.echo(to_json(each))
    except BrokenPipeError:
        discard_stdout()


def _lines(comparison: Comparison, rows: int) -> Iterator[str]:
    yield wording.title(comparison)
    yield from (f"  {line}" for line in (wording.verdict(comparison), wording.extent(comparison)))
    if rows and (table := wording.table(comparison, rows)):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield ""
        for row in table:
            cells = zip(row, "<<>>><", widths, strict=True)
            yield (
                "    " + "   ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()
            )
        if (more := int(comparison.beyond.sum()) - rows) > 0:
            yield f"    and {more:,} more; --json lists them all"
        yield ""
    yield from (f"  {note}" for note in wording.notes(comparison))
