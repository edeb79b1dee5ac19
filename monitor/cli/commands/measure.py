"""`phi-monitor measure`"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from monitor.checkpoints.job import ReadingJob, find_checkpoints, read_text
from monitor.checkpoints.results import CheckpointResult, sum_up
from monitor.cli import opening, options
from monitor.cli.launcher.launch import Launch, exit_as
from monitor.cli.launcher.program import ChildProgram
from monitor.cli.lines import tell_event
from monitor.cli.session import open_live
from monitor.errors import InputError, RecordingError
from monitor.extras import require_extra
from monitor.recording.read.tables import printable
from monitor.records import Event, Record, to_json
from monitor.source import Source
from monitor.tether import child_command


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--text", required=True, type=options.EXISTING_FILE, help="A UTF-8 text to read.")
@click.option("--record", required=True, type=options.FILE, help="Record to this MCAP file.")
@click.option("--record-readings-only", is_flag=True, help="Leave the attention maps out.")
@click.option("--force", is_flag=True, help="Overwrite an existing recording.")
@click.option("--tokens", type=click.IntRange(min=2), help="Read only this many of its tokens.")
@click.option(
    "--stride",
    type=click.IntRange(min=1),
    default=1,
    help="Tokens that a decoder reads for each reading. More is quicker and coarser.",
)
@click.option(
    "--dtype",
    type=click.Choice(["auto", "float32", "bfloat16", "float16"]),
    default="auto",
    help="The precision to run in; auto is the one that was saved.",
)
@click.option("--tokenizer", metavar="MODEL", help="Use this model's tokenizer for all.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each model.")
@options.measuring
def command(
    models: tuple[str, ...],
    text: Path,
    tokens: int | None,
    stride: int,
    dtype: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Read one text with each model, record its heads, and print Φ by checkpoint.

    MODEL is a folder from save_pretrained or Trainer, or a Hugging Face name, such as
    openai-community/gpt2 or NAME@REVISION. Compare the recordings with `diff`.
    """
    require_extra("hf", "measure")
    chosen = options.parse({**flags, "as_json": True, "lossless": True})
    checkpoints, content = find_checkpoints(models), read_text(text)
    if flags["record"].exists() and flags["record"].samefile(text):
        raise RecordingError(f"{text} is the text; record to another name")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as copy:
        copy.write(content)
        copy.flush()
        job = ReadingJob(
            checkpoints=checkpoints, text_file=copy.name, tokens=tokens, stride=stride, dtype=dtype
        )
        rows, status = _measure(job, chosen)
    if done := [row for row in rows if row.readings]:
        lines = (to_json(row).decode() for row in done) if as_json else _table(done)
        click.echo("\n".join(lines))
        opening.tell(f"wrote {chosen.record}" + ", which is incomplete" * bool(status))
    if status:
        exit_as(status)
    if silent := [row.run for row in rows if not row.readings]:
        raise InputError(f"no attention could be measured in {', '.join(silent)}")


def _measure(job: ReadingJob, chosen: options.Options) -> tuple[list[CheckpointResult], int]:
    """Each checkpoint's row, and the exit status of the process that ran them."""
    program = ChildProgram(child_command("monitor.checkpoints", job), logged=False, tethered=True)
    with Launch(program, chosen) as launch:
        launch.start()  # The child loads its torch while we load ours.
        try:
            rows = list(sum_up(job.checkpoints, _records(open_live(chosen, program=program))))
        except BaseException:
            program.stop()
            raise
        launch.finish()
    return rows, program.returncode or 0


def _records(source: Source) -> Iterator[Record]:
    """All that the source gives. Each run's first error is told, and one in recording is raised."""
    failed: set[str] = set()
    with closing(source):
        while not source.finished:
            for record in source.poll(0.1):
                if isinstance(record, Event) and record.kind == "recording_stopped":
                    raise RecordingError(record.message.removesuffix(" Measuring goes on."))
                if (
                    isinstance(record, Event)
                    and record.severity == "error"
                    and record.run not in failed
                ):
                    failed.add(record.run)
                    tell_event(record)
                yield record


def _table(rows: Sequence[CheckpointResult]) -> Iterator[str]:
    names = [printable(row.run) for row in rows]
    width = max(map(len, ["model", *names]))
    yield f"{'model':<{width}}{'step':>10}{'readings':>10}{'Φ':>15}{'surprisal':>11}"
    for name, row in zip(names, rows, strict=True):
        step = "–" if row.step is None else f"{row.step:,}"
        phi = "–" if row.phi is None else f"{row.phi:.3f} ± {row.phi_std:.3f}"
        surprisal = "–" if row.surprisal is None else f"{row.surprisal:.3f}"
        yield f"{name:<{width}}{step:>10}{row.readings:>10,}{phi:>15}{surprisal:>11}"
    if any(row.phi is None for row in rows):
        yield "The text is shorter than the window, so Φ has no mean; see --window."
