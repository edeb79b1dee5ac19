"""`phi-monitor demo`."""

from functools import partial
from pathlib import PurePath
from typing import Any

import click

from monitor.cli import options
from monitor.cli.launcher.launch import Launch, exit_as
from monitor.cli.launcher.program import ChildProgram
from monitor.cli.session import open_live
from monitor.demo.job import FAULT_STEPS, PROMPT, TRAINING_STEPS, Job
from monitor.demo.marker import FaultMarker
from monitor.errors import InputError
from monitor.extras import require_extra
from monitor.tether import child_command


@click.command("demo")
@click.option("--model", metavar="NAME", help="Generate with this Hugging Face model or folder.")
@click.option("--prompt", help="The text that --model continues.")
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    help=f"Training steps ({TRAINING_STEPS}), or tokens to generate (a few windows' worth).",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="For weights, data and sampling."
)
@click.option("--fault", is_flag=True, help="Break one head midway, for the monitor to find.")
@options.measuring
@options.showing
@options.consuming
@options.launching
def command(
    model: str | None, prompt: str | None, steps: int | None, seed: int, fault: bool, **flags: Any
) -> None:
    """Train a small model live, or generate with a Hugging Face model.

    The small model needs no download. It learns to copy in about a minute, and Φ climbs through
    all four levels as it does.
    """
    if fault and model is not None:
        raise click.UsageError("--fault breaks the small model as it trains; leave out --model")
    _check(model, prompt)
    chosen = options.parse(flags)
    steps = steps or (FAULT_STEPS if fault else None)
    job = Job(
        model=model,
        prompt=prompt or PROMPT,
        steps=steps,
        seed=seed,
        fault_at=(steps + 1) // 2 if fault and steps else None,
        paced=not chosen.as_json,
    )
    child = child_command("monitor.demo", job)
    program = ChildProgram(child, logged=not chosen.as_json, tethered=True)
    with Launch(program, chosen) as launch:
        # The child loads its torch while we load ours. It exists to be watched, at any overhead.
        name = chosen.settings.name or PurePath(model or "").name or "demo"
        launch.start(PHI_MONITOR_BUDGET="1", PHI_MONITOR_NAME=name)
        try:
            marker = [] if job.fault_at is None else [partial(FaultMarker, job.fault_at)]
            launch.present(open_live(chosen, program=program, outputs=marker))
        except BaseException:
            program.stop()
            raise
        launch.finish()
    if launch.stopped and model:
        click.echo(err=True)  # The text was cut off in mid-line.
    exit_as(0 if launch.stopped else program.returncode or 0)


def _check(model: str | None, prompt: str | None) -> None:
    if model is None:
        if prompt is not None:
            raise click.UsageError("--prompt needs --model, such as openai-community/gpt2")
    elif prompt is not None and not prompt.strip():
        raise InputError("the prompt is empty; give some text, or leave --prompt out")
    elif any("\ud800" <= letter <= "\udfff" for letter in model + (prompt or "")):
        raise InputError("--model or --prompt holds bytes that are not text; use UTF-8")
    else:
        require_extra("hf", "--model")
