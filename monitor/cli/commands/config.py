"""`phi-monitor config`: the settings in force, and where each came from."""

from typing import Any

import click
import msgspec

from monitor.cli import options as shared
from monitor.config import describe, resolve


@click.command()
@shared.measuring
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(as_json: bool, **flags: Any) -> None:
    """Show the settings in force, and where each came from. The output is a valid config file."""
    overrides = shared.overrides_of(flags)
    settings, origins = resolve(flags["config"], overrides)
    rows = {
        key: {"value": value, "origin": origins.get(key, "default")}
        for key, value in describe(settings).items()
    }
    if as_json:
        click.echo(msgspec.json.encode(rows))
        return
    for key, row in rows.items():
        line = f"{key}: {msgspec.json.encode(row['value']).decode()}"
        click.echo(f"{line:<40}  # {row['origin']}")
