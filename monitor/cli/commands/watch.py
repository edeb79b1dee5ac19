"""`phi-monitor watch`: attach to live runs."""

import sys
from typing import Any

import click

from monitor.cli import options as shared
from monitor.cli.options import Options
from monitor.cli.session import open_live, present
from monitor.errors import ConfigError, TransportError
from monitor.outputs.registry import OUTPUTS
from monitor.source import Source
from monitor.transport.zmq.discovery import live_runs
from monitor.transport.zmq.endpoints import is_endpoint


@click.command()
@click.argument("targets", nargs=-1, metavar="[NAME | ENDPOINT | mqtt://…]...")
@click.option(
    "--follow",
    is_flag=True,
    help="Go on when runs end, and take them up when they restart. With no target, serve every "
    "run on this machine.",
)
@shared.measuring
@shared.showing
@shared.consuming
def command(targets: tuple[str, ...], follow: bool, **flags: Any) -> None:
    """Attach to live runs: by name, at an endpoint such as tcp://host:5555, or through a broker.

    With no target, watch the only run on this machine, or choose among several.
    """
    options = shared.parse(flags)
    # Any other URL goes to the broker's parser, whose errors never quote a password.
    if any("://" in target and not is_endpoint(target) for target in targets):
        present(_fleet(targets, options), options)
        return
    live = sorted({run.name for run in live_runs(options.settings)})
    if not targets and not follow:
        targets = _choose(live, options)
    # The dashboard stays open on a run that has ended, so it may as well notice a restart.
    source = open_live(options, targets=targets, seen=live, follow=follow or not options.as_json)
    if options.as_json:
        _say_what_is_missing(targets, live)
    present(source, options)
    if source.ran_out and not source.loop.ended:
        if source.loop.refused:
            sys.exit(1)
        raise TransportError(f"{', '.join(map(repr, targets))} ended before it could be joined")


def _fleet(targets: tuple[str, ...], options: Options) -> Source:
    from monitor.transport.mqtt.source import MqttSource

    if len(targets) > 1:
        raise ConfigError("watch one broker at a time, with no other target")
    measuring = {"method", "window", "device", *(kind.setting for kind in OUTPUTS)}
    if options.record or options.calibrate or measuring & options.overrides.keys():
        raise ConfigError(
            "a broker carries finished readings: give the flags that measure, record or react "
            "to the monitor that publishes them"
        )
    return MqttSource(targets[0], options.settings)


def _choose(live: list[str], options: Options) -> tuple[str, ...]:
    if len(live) <= 1:
        return tuple(live)
    if options.as_json:
        raise ConfigError(f"{len(live)} runs are live, {live}: name some, or use --follow for all")
    from monitor.dashboard import pick

    chosen = pick(live)
    if chosen is None:
        raise click.exceptions.Exit
    return (live[chosen],)


def _say_what_is_missing(targets: tuple[str, ...], live: list[str]) -> None:
    missing = [target for target in targets if target not in live]
    if missing or not (targets or live):
        wanted = ", ".join(map(repr, missing)) or "a run"
        click.echo(f"Waiting for {wanted}; live on this machine: {live or 'none'}", err=True)
