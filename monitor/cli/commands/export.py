"""`phi-monitor export`"""

import re
from pathlib import Path

import click

from monitor.cli import opening
from monitor.cli.options import FILE
from monitor.export.formats import export
from monitor.recording.read.selection import Selection


def _cycles(_context: click.Context, _option: click.Parameter, text: str | None) -> range:
    found = re.fullmatch(r"(\d{0,18})(:(\d{0,18}))?", text or ":")
    if not found:
        raise click.BadParameter(f"{text!r} is not a range such as 100:200, 100: or :200")
    first, last = int(found[1] or 0), found[3] if found[2] else found[1]
    if last and int(last) < first:
        raise click.BadParameter(f"{text} ends before it starts")
    return range(first, int(last) + 1 if last else Selection.cycles.stop)


@click.command()
@opening.files
@click.option("-o", "--output", required=True, type=FILE, help="A .csv, .jsonl or .npz file.")
@click.option("--stream", help="Only this stream, as `info` names it.")
@click.option("--cycles", metavar="FIRST:LAST", callback=_cycles, help="Only these, inclusive.")
@click.option("--transitions", is_flag=True, help="CSV: the transitions, not the readings.")
@click.option("--events", is_flag=True, help="CSV: the events, such as shifts and diagnoses.")
@click.option("--heads", is_flag=True, help="CSV: a row for each head of each reading.")
@click.option("--detail", is_flag=True, help="JSON Lines: add each head's and token's values.")
@click.option("--maps", is_flag=True, help="NPZ: add the attention maps.")
@click.option("--force", is_flag=True, help="Overwrite an existing file.")
def command(
    files: tuple[Path, ...], output: Path, stream: str | None, cycles: range, **choices: bool
) -> None:
    """Write a recording's readings as CSV, JSON Lines or NPZ, by the output's extension."""
    recording = opening.open_recording(files)
    with opening.progress("Exporting") as report:
        rows = export(Selection(recording, stream, cycles, report), output, **choices)
    opening.tell(f"wrote {rows:,} row{'s' * (rows != 1)} to {output}")
