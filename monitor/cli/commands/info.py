"""`phi-monitor info`"""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import click
import msgspec

from monitor.cli import opening
from monitor.labels import event_line
from monitor.recording.read.selection import Selection
from monitor.recording.read.summary import FileSummary, StreamSummary, Summary, summarise
from monitor.recording.read.tables import printable
from monitor.recording.write.allowance import size_text


@click.command()
@opening.files
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--verify", is_flag=True, help="Check the maps too; exit with 1 if any is damaged.")
def command(files: tuple[Path, ...], as_json: bool, verify: bool) -> None:
    """Summarise a recording: its files, settings and streams."""
    recording = opening.open_recording(files)
    for part in recording.parts if verify else ():
        with opening.progress(f"Verifying part {part.manifest.part}") as report:
            part.verify(report)
    with opening.progress("Reading") as report:
        summary = summarise(Selection(recording, progress=report))
    if as_json:
        click.echo(msgspec.json.encode(summary, order="deterministic"))
    else:
        for label, text in _lines(summary):
            click.echo(f"{label:<13}{printable(text)}".rstrip())
    if verify and any(part.damaged for part in recording.parts):
        raise SystemExit(1)


def _lines(summary: Summary) -> Iterator[tuple[str, str]]:
    for file in summary.files:
        yield "file", _file(file)
    if started := summary.files[0].started:
        yield "started", started.replace("T", " ").replace("+00:00", " UTC")
    settings = summary.settings
    thresholds = (settings[f"levels.{name}"] for name in ("moderate", "full", "meta_aware"))
    smoothing = f"{settings['smoothing.kind']} {settings['smoothing.alpha']:g}"
    levels = " / ".join(f"{threshold:g}" for threshold in thresholds)
    yield "measured", f"{settings['method']}, smoothing {smoothing}, levels at {levels}"
    if summary.events:
        yield "events", ", ".join(f"{count:,} {kind}" for kind, count in summary.events.items())
    for stream in summary.streams:
        yield "", ""
        yield "stream", f"{stream.run} / {stream.stream}"
        yield from ((f"  {label}", text) for label, text in _stream(stream))


def _file(file: FileSummary) -> str:
    facts = [size_text(file.bytes), f"format {file.format}", file.state]
    facts += [f"part {file.part}"] * (file.part > 1)
    facts += [f"attempt {file.attempt}"] * (file.attempt > 1)
    facts += [f"damaged in {_count(file.damaged, 'place')}"] * bool(file.damaged)
    return f"{file.path}: {', '.join(facts)}"


def _stream(stream: StreamSummary) -> Iterator[tuple[str, str]]:
    lasted = timedelta(seconds=round(min(abs(stream.seconds), 1e12)))
    span = f"{stream.seconds:.1f} s" if stream.seconds < 60 else lasted
    yield "cycles", f"{stream.first_cycle:,} to {stream.last_cycle:,}, over {span}"
    yield from _coverage(stream)
    held = [_count(stream.readings, "reading"), _count(stream.transitions, "transition")]
    held += [_count(stream.marks, "mark")] * bool(stream.marks)
    held.append(f"{_count(stream.frames, 'frame')} of maps" if stream.frames else "no maps")
    yield "holds", ", ".join(held)
    if stream.heads:
        shape = _count(len(stream.heads), "layer"), _count(sum(stream.heads), "head")
        yield "shape", f"{', '.join(shape)}, {_count(stream.tokens, 'token')}"
    if stream.phi_mean is not None:
        yield "Φ", f"{stream.phi_mean:.3f} on average, {stream.phi_min:.3f} to {stream.phi_max:.3f}"
        total = sum(stream.levels.values())
        shares = (f"{level} {count / total:.0%}" for level, count in stream.levels.items() if count)
        yield "levels", ", ".join(shares)
    lost = {"dropped": stream.dropped, "skipped": stream.skipped, "invalid": stream.invalid}
    lost["empty"] = stream.empty
    if any(lost.values()):
        yield "unmeasured", ", ".join(f"{count:,} {why}" for why, count in lost.items() if count)
    if stream.lost_at_end:
        yield "", f"{stream.lost_at_end:,} of those were dropped after the last reading"
    if stream.vanished:
        yield "end", "a producer vanished without closing, so its last frames may be missing"
    if stream.scalars:
        yield "scalars", ", ".join(sorted(stream.scalars))
    for event in stream.diagnoses:
        yield "notice" if event.severity == "info" else event.severity, event_line(event)


def _coverage(stream: StreamSummary) -> Iterator[tuple[str, str]]:
    shares = [_share(stream.measured_cycles, stream.cycles, "cycle")] if stream.cycles else []
    if stream.steps:
        redone = ", ".join(f"{first:,} to {last:,}" for first, last in stream.redone_steps)
        span = f"{stream.first_step:,} to {stream.last_step:,}"
        yield "steps", f"{span}; redone: {redone}" if redone else span
        if not stream.stream.endswith("/eval"):  # Evaluation is not meant to run at every step.
            shares.insert(0, _share(stream.measured_steps, stream.steps, "step"))
    if shares:
        yield "measured", ", ".join(shares)


def _share(part: int, whole: int, noun: str) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part:,} of {_count(whole, noun)} ({1000 * part // whole / 10:g}%)"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
