"""`phi-monitor demo`."""

import sys
from pathlib import PurePath
from typing import Any

import click
import msgspec

from monitor.cli import options
from monitor.cli.launcher.launch import Launch, exit_as
from monitor.cli.launcher.program import ChildProgram
from monitor.cli.session import open_live
from monitor.demo.job import PROMPT, TRAINING_STEPS, Job
from monitor.errors import InputError
from monitor.extras import require_extra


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
@options.measuring
@options.showing
@options.consuming
@options.launching
def command(
    model: str | None, prompt: str | None, steps: int | None, seed: int, **flags: Any
) -> None:
    """Train a small model live, or generate with a Hugging Face model.

    The small model needs no download. It learns to copy in about a minute, and Φ climbs through
    all four levels as it does.
    """
    _check(model, prompt)
    chosen = options.parse(flags)
    job = Job(
        model=model, prompt=prompt or PROMPT, steps=steps, seed=seed, paced=not chosen.as_json
    )
    # -P keeps a `monitor.py` in the current folder from standing in for this package.
    child = [sys.executable, "-P", "-m", "monitor.demo", msgspec.json.encode(job).decode()]
    program = ChildProgram(child, logged=not chosen.as_json, tethered=True)
    with Launch(program, chosen) as launch:
        # The child loads its torch while we load ours. It exists to be watched, at any overhead.
        name = chosen.settings.name or PurePath(model or "").name or "demo"
        launch.start(PHI_MONITOR_BUDGET="1", PHI_MONITOR_NAME=name)
        try:
            launch.present(open_live(chosen, program=program))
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
