"""`phi-monitor analyze`"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from monitor.cli import opening
from monitor.cli.options import FILE, measuring, overrides_of
from monitor.cli.pages import page_file
from monitor.config import load_settings, resolve
from monitor.errors import InputError
from monitor.recording.format.codec import is_measuring
from monitor.recording.read.tables import printable
from monitor.replay.settings import refuse_recapture

if TYPE_CHECKING:
    from monitor.analysis.subject import Subject

_TABLES = ".csv", ".tsv", ".txt"
_OTHER_FORMATS = ".npz", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".pt"
_TABLE_FLAGS = "columns", "whole", "decimal"
_NPY_SETTINGS = "layers", "every", "device"
_MARKS = {"point": ".", "comma": ","}


@click.command()
@opening.files
@click.option("-o", "--output", type=FILE, help="Also write a page of plots to this .html file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each stream.")
@click.option("--nis", is_flag=True, help="Train the Neural Information Squeezer too.")
@click.option("--force", is_flag=True, help="Overwrite a page that is not an earlier report.")
@click.option("--stream", help="Recording: only this stream, as `info` names it.")
@click.option("--column", "columns", multiple=True, help="CSV: measure this column; repeatable.")
@click.option("--whole", metavar="COLUMN", help="CSV: the whole, instead of the columns' mean.")
@click.option("--decimal", type=click.Choice(list(_MARKS)), help="CSV: the decimal mark.")
@click.option(
    "--transition-matrix",
    is_flag=True,
    help="The CSV or NPY is a Markov chain's matrix: give its EI and causal emergence.",
)
@measuring
def command(
    files: tuple[Path, ...],
    output: Path | None,
    as_json: bool,
    nis: bool,
    force: bool,
    transition_matrix: bool,
    **choices: Any,
) -> None:
    """Report the measures behind Φ over a whole run, each beside its baseline.

    FILE is a recording (or the parts of a split one), an NPY of attention maps, or a CSV of series.
    The flags that say how to measure Φ are for an NPY.
    """
    if transition_matrix:
        _analyse_matrix(files, as_json, choices | {"output": output, "nis": nis, "force": force})
        return
    read = _reader(files, choices)
    with page_file(output, files, force) as file:
        # torch takes seconds to import, so a bad flag or path is refused before this.
        from monitor.analysis.findings import analyse, squeeze
        from monitor.analysis.report.summary import summary

        reports = []
        for subject in read():
            with opening.progress("Measuring") as report:
                findings = analyse(subject, report)
            if nis and not findings.reason:
                with opening.progress("Training the squeezer") as report:
                    findings.nis = squeeze(subject.traces, report)
            reports.append((subject, findings))
        if file:
            from monitor.analysis.report.page import render

            with opening.progress("Drawing") as report:
                file.write(render(files[0].name, reports, report).encode())
    for index, (_, findings) in enumerate(reports):
        lines = "\n".join(printable(line).rstrip() for line in summary(findings))
        click.echo(msgspec.json.encode(findings) if as_json else "\n" * bool(index) + lines)
    if output:
        opening.tell(f"wrote {output}")


def _analyse_matrix(files: Sequence[Path], as_json: bool, choices: dict[str, Any]) -> None:
    path, suffix = files[0], files[0].suffix.lower()
    if len(files) > 1 or suffix not in (*_TABLES, ".npy"):
        raise click.UsageError("--transition-matrix takes one file, a CSV or an NPY")
    mark = _MARKS.get(choices.pop("decimal")) if suffix in _TABLES else None
    for flag in click.get_current_context().command.params:
        if choices.get(flag.name or "") not in (None, False, ()):
            raise click.UsageError(f"{flag.opts[-1]} has no effect on this matrix; leave it out")

    from monitor.analysis.inputs.matrix import read_matrix
    from monitor.analysis.matrix_findings import analyse_matrix, matrix_summary

    findings = analyse_matrix(path.name, read_matrix(path, mark))
    lines = "\n".join(map(printable, matrix_summary(findings)))
    click.echo(msgspec.json.encode(findings) if as_json else lines)


def _reader(files: Sequence[Path], choices: dict[str, Any]) -> Callable[[], list["Subject"]]:
    """What reads this kind of file, once the flags are known to be for it."""
    path, suffix = files[0], files[0].suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{path}: analyze reads a recording, an NPY of maps or a CSV of series")
    kind = "a CSV" if suffix in _TABLES else "an NPY" if suffix == ".npy" else "a recording"
    overrides = overrides_of(choices)
    given = {
        "a recording": ("--stream is", choices["stream"]),
        "a CSV": ("--column, --whole and --decimal are", any(map(choices.get, _TABLE_FLAGS))),
        "an NPY": ("the flags that say how to measure Φ are", overrides or choices["config"]),
    }
    for other, (flags, used) in given.items():
        if used and other != kind:
            raise click.UsageError(f"{flags} for {other}, and {path} is read as {kind}")
    for key in overrides:
        if not is_measuring(key) and key not in _NPY_SETTINGS:
            raise click.UsageError(f"`{key}` has no effect on an analysis; leave it out")
    if len(files) > 1 and kind != "a recording":
        raise click.UsageError(f"{kind} is analysed by itself; give one file")

    def read() -> list["Subject"]:
        from monitor.analysis.inputs import arrays, gathering, table

        recording = opening.open_recording(files) if kind == "a recording" else None
        if recording:
            refuse_recapture(*resolve(), recording)
        with opening.progress("Reading") as report:
            if recording:
                return gathering.from_recording(recording, choices["stream"], report)
            if kind == "an NPY":
                return [arrays.from_maps(path, load_settings(choices["config"], overrides), report)]
            columns, whole, decimal = (choices[flag] for flag in _TABLE_FLAGS)
            return [table.from_table(path, report, columns, whole, _MARKS.get(decimal))]

    return read
