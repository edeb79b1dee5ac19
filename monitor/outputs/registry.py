"""Every output. The command line's flags, and what a live consumer writes to, follow from this."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pkgutil import resolve_name
from typing import NamedTuple

from monitor.config import Settings
from monitor.records import Event
from monitor.source import Output


class OutputKind(NamedTuple):
    flag: str
    metavar: str
    setting: str
    """The dotted key that the flag sets. The output is on when that has a value."""
    opener: str
    """`module:name` in this package, imported only then. Called with the settings and a function
    that takes the output's own events, it returns a `source.Output`."""
    events: str
    """How the kinds of those events begin."""
    help: str


OUTPUTS = (
    OutputKind(
        "--mqtt", "URL", "mqtt.url", "mqtt.output:MqttOutput", "broker_", "Publish to this broker."
    ),
    OutputKind(
        "--on-transition",
        "CMD",
        "alert.command",
        "alerts:on_transition",
        "alert_failed",
        "Run this on each change of level, with its JSON on stdin.",
    ),
    OutputKind(
        "--on-event",
        "CMD",
        "alert.event_command",
        "alerts:on_event",
        "alert_failed",
        "Run this on each warning and error, with its JSON on stdin.",
    ),
    OutputKind(
        "--tensorboard",
        "DIR",
        "tensorboard",
        "tensorboard:TensorBoardOutput",
        "tensorboard",
        "Write Φ and the heads' signals to TensorBoard logs here.",
    ),
)


def open_outputs(settings: Settings, emit: Callable[[Event], None]) -> Iterator[Output]:
    """Open each output that `settings` asks for, one at a time."""
    for kind in OUTPUTS:
        if attrgetter(kind.setting)(settings):
            yield resolve_name(f"{__package__}.{kind.opener}")(settings, emit)
