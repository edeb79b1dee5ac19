"""`phi-monitor replay`"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from monitor.cli import opening
from monitor.cli.options import POSITIVE, Options, launching, measuring, parse, showing
from monitor.cli.session import present, stopping_on_signals
from monitor.config import describe, resolve
from monitor.recording import Recording
from monitor.recording.format.codec import is_measuring
from monitor.replay.calibrate import calibrate, normals
from monitor.replay.settings import refuse_recapture, settings_for
from monitor.replay.source import ReplaySource
from monitor.source import Source


@click.command()
@opening.files
@click.option(
    "--speed",
    type=POSITIVE,
    default=1.0,
    help="Times the recorded pace. JSON lines always come at full speed.",
)
@click.option("--loop", is_flag=True, help="Start again at the end.")
@click.option("--start", type=click.IntRange(min=0), metavar="CYCLE", help="Begin at this cycle.")
@click.option("--recompute", is_flag=True, help="Measure the recorded maps again.")
@click.option("--publish", is_flag=True, help="Send the frames to `watch`, as a producer would.")
@launching
@measuring
@showing
def command(
    files: tuple[Path, ...],
    speed: float,
    loop: bool,
    start: int | None,
    recompute: bool,
    publish: bool,
    **flags: Any,
) -> None:
    """Play recordings. The parts of a split play as one, and different runs are compared.

    With --recompute, each run is measured as it was recorded, but for the settings that you give.
    --lossless, --name, --endpoint and --insecure go with --publish.
    """
    config = flags["config"]
    options = parse(flags)
    recompute = recompute or options.calibrate is not None
    _refuse_what_would_be_ignored(options.overrides, recompute, publish)
    recording = opening.open_recording(files)
    if publish:
        _publish(recording, options, speed, loop, start)
        return
    source = (
        _recomputed(recording, options, config, start)
        if recompute
        else ReplaySource(recording, start, options.detail)
    )
    if not options.as_json:
        recording.tell = lambda problem: None  # The source has the dashboard show it.
    elif loop:
        opening.tell("--loop is for the dashboard and --publish; JSON lines are printed once")
    compare = None
    if len(recording.runs) > 1 and not (options.as_json or recompute):
        from monitor.cli.overlay import compare_with_first

        compare = partial(compare_with_first, recording.paths)
    present(source, options, speed=speed, loop=loop, compare=compare)


def _refuse_what_would_be_ignored(
    given: Mapping[str, object], recompute: bool, publish: bool
) -> None:
    measures = [key for key in given if is_measuring(key) or key in ("device", "threads")]
    if publish and (recompute or measures):
        raise click.UsageError(
            "--publish sends frames and measures nothing; give such flags to `watch`"
        )
    if measures and not recompute:
        raise click.UsageError(
            f"`{measures[0]}` has no effect on readings that are already recorded; add --recompute"
        )
    sends = [key for key in ("name", "endpoint", "lossless", "insecure") if key in given]
    if sends and not publish:
        raise click.UsageError(f"--{sends[0]} needs --publish")
    used = ("runtime_dir", "curve") if publish else ("theme", "ascii")
    for key in given:
        if key not in (*measures, *sends) and key.partition(".")[0] not in used:
            raise click.UsageError(f"`{key}` has no effect on a replay; leave it out")


def _recomputed(
    recording: Recording, options: Options, config: Path | None, start: int | None
) -> Source:
    recording.require_maps()
    if any(run.is_thinned for run in recording.runs):
        opening.tell("some maps were left out to save the disk; only the others are measured again")
    values, (_, origins) = describe(options.settings), resolve(config, options.overrides)
    refuse_recapture(options.settings, origins, recording)
    changes = {key: values[key] for key in origins if is_measuring(key)}
    settings = settings_for(recording.runs[0], options.settings, changes)
    calibration = None
    if options.calibrate:
        values = describe(calibrate(options.calibrate, settings))
        changes |= {key: value for key, value in values.items() if key.startswith("levels.")}
        calibration = normals(options.calibrate, settings)
    # Last, so that a refusal does not wait for torch to load.
    import torch

    from monitor.replay.recompute import RecomputeSource

    torch.set_num_threads(settings.threads)
    return RecomputeSource(recording, options.settings, changes, start, options.detail, calibration)


def _publish(
    recording: Recording, options: Options, speed: float, loop: bool, start: int | None
) -> None:
    from monitor.replay.publish import publish

    with stopping_on_signals():
        while True:
            publish(recording, options.settings, speed=speed, start=start, tell=opening.tell)
            if not loop:
                return
