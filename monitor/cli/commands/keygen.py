"""`phi-monitor keygen`: CURVE keys for watching over TCP."""

import re
from pathlib import Path

import click
import yaml

from monitor.transport.zmq.curve import write_keys


def _check_names(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> list[str]:
    for name in names:
        if not re.fullmatch(r"\w[\w.@-]*", name):
            raise click.BadParameter(f"{name!r} must be letters, digits and . @ _ -")
    return list(dict.fromkeys(names))


@click.command("keygen")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--client",
    "clients",
    multiple=True,
    default=["monitor"],
    callback=_check_names,
    metavar="NAME",
    help="Make a monitor's keys under this name. Repeat it for several.",
)
def command(folder: Path, clients: list[str]) -> None:
    """Make CURVE keys for watching over TCP, and print the settings that use them.

    DIR gets the producer's pair, unless it has one, and a pair for each monitor. No key is ever
    overwritten.
    """
    folder = folder.absolute()
    server, server_secret = folder / "server.key", folder / "server.key_secret"
    allowed = folder / "clients"
    secrets = {name: folder / "monitors" / f"{name}.key_secret" for name in clients}
    pairs = [(allowed / f"{name}.key", secret) for name, secret in secrets.items()]
    if not (server.exists() and server_secret.exists()):
        pairs.append((server, server_secret))
    write_keys(pairs)

    _show("For the producer.", secret_key=server_secret, clients=allowed)
    for name, secret in secrets.items():
        title = f"For {name}. Copy both files to its machine, and give their paths there."
        click.echo("---")
        _show(title, secret_key=secret, server_key=server)


def _show(title: str, **paths: Path) -> None:
    settings = {"curve": {key: str(path) for key, path in paths.items()}}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=float("inf"))
    click.echo(f"# {title}\n{text}", nl=False)
