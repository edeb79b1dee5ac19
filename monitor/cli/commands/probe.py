"""`phi-monitor probe`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from monitor.cli.opening import progress
from monitor.extras import require_extra
from monitor.recording.read.tables import printable
from monitor.records import Estimate

if TYPE_CHECKING:
    from monitor.analysis.probe_model import Stimulus

_TRIALS = 8
_HEADINGS = ("EI", "EI_parts", "Φ_ff", "sensitivity", "degeneracy")
_COLUMN = 12


@click.command()
@click.argument("model")
@click.option(
    "--layers", multiple=True, metavar="PATTERN", help="Only these layers, such as '*.mlp.*'."
)
@click.option("--bins", type=click.IntRange(2, 64), default=8, help="Bins for each unit.")
@click.option(
    "--samples", type=click.IntRange(min=128), default=20_000, help="Noise samples for each block."
)
@click.option("--block", type=click.IntRange(min=1), default=4, help="Units on a block's side.")
@click.option("--blocks", type=click.IntRange(min=2), default=16, help="Blocks of a wide layer.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Seeds every random draw.")
@click.option("--prompt", help="The text to perturb, in place of the built-in one.")
@click.option("--weights-only", is_flag=True, help="Do not run the model: no perturbations.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    model: str,
    layers: tuple[str, ...],
    prompt: str | None,
    weights_only: bool,
    as_json: bool,
    **sampling: int,
) -> None:
    """Measure layer EI, Φ_ff and perturbational complexity of MODEL.

    MODEL is a Hugging Face name, such as openai-community/gpt2, or a folder.
    """
    require_extra("hf", "probe")
    from monitor.analysis.probe_model import load_model, stimulus

    network, missing = load_model(model, to_run=not weights_only)
    push = None if weights_only else stimulus(network, missing, model, prompt)
    table = list(_measure_layers(network, missing, layers, sampling))
    whole = [] if push is None else [_perturb(push, sampling["seed"])]
    if as_json:
        rows = [row for layer in table for row in layer] + whole
        click.echo(msgspec.json.encode({"model": printable(model), **sampling, "rows": rows}))
        return
    for line in (*_table_lines(table, sampling), *_whole_lines(whole)):
        click.echo(printable(line.rstrip()))


def _measure_layers(
    network: Any, missing: set[str], patterns: tuple[str, ...], sampling: dict[str, int]
) -> Iterator[list[Estimate]]:
    from monitor.producer.probe.dense import dense_layers
    from monitor.producer.probe.prober import estimates_of

    layers = dense_layers(network, patterns)
    with progress("Measuring layers") as report:
        for done, layer in enumerate(layers, 1):
            # transformers has filled what the checkpoint lacks with random numbers.
            copy = "not in the checkpoint" if layer.name in missing else layer.copy()
            yield estimates_of(layer, copy, **sampling)
            report(done / len(layers))


def _perturb(push: "Stimulus | str", seed: int) -> Estimate:
    from monitor.measures.layers.perturbation import perturbational_complexity

    name = "perturbational_complexity"
    if isinstance(push, str):
        return Estimate(name=name, value=None, note=push)
    with progress("Perturbing") as report:
        runs = iter(range(_TRIALS + 1))

        def respond(embeddings: Any) -> Any:
            report(next(runs) / (_TRIALS + 1))
            return push.respond(embeddings)

        result = perturbational_complexity(respond, push.embeddings, trials=_TRIALS, seed=seed)
    if result.active is None:
        return Estimate(name=name, value=None, note=result.reason)
    _, layers, tokens = result.active.shape
    note = (
        f"{_TRIALS} pushes on {push.description}; {result.active.float().mean():.0%} of "
        f"{layers} layers × {tokens} tokens respond; shuffled, they give {result.baseline:.2f}"
    )
    return Estimate(name=name, value=result.value, spread=result.spread, note=note)


def _table_lines(table: list[list[Estimate]], sampling: dict[str, int]) -> Iterator[str]:
    """A line a layer. Notes repeat, so each is given once below, by a letter."""
    width = max(len(rows[0].layer or "") for rows in table)
    letters: dict[str, str] = {}
    yield f"{'layer':<{width}}" + "".join(f"{name:>{_COLUMN}}" for name in _HEADINGS)
    for rows in table:
        notes = dict.fromkeys(row.note for row in rows if row.note)
        marks = "".join(letters.setdefault(note, chr(ord("a") + len(letters))) for note in notes)
        figures = "".join(f"{_figure(row):>{_COLUMN}}" for row in rows)
        yield f"{rows[0].layer:<{width}}{figures}  {marks}"
    yield ""
    yield "Bits, at {bins} bins and {samples:,} samples; ± is over blocks.".format_map(sampling)
    yield from (f"  {letter}  {note}" for note, letter in letters.items())


def _whole_lines(rows: list[Estimate]) -> Iterator[str]:
    for row in rows:
        yield from ("", f"Perturbational complexity: {_figure(row, 2)}", f"  {row.note}")


def _figure(row: Estimate, spread_digits: int = 1) -> str:
    if row.value is None:
        return "null"
    return f"{row.value:.2f}" + ("" if row.spread is None else f" ±{row.spread:.{spread_digits}f}")
