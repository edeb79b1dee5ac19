"""Flags that several commands share. A command gathers them in `**flags` for `parse`."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from monitor.config import Settings, load_settings
from monitor.errors import ConfigError
from monitor.outputs.registry import OUTPUTS

F = TypeVar("F", bound=Callable[..., Any])


class _Positive(click.ParamType[float]):
    """`click.FloatRange` lets NaN through."""

    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number <= 1e12:
            self.fail(f"{value} is not a number above 0 and up to 1e12", param, ctx)
        return number


class _Size(click.ParamType[int]):
    """Bytes, from a number of MB or a number with its unit."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+) ?(?:([kmgt])(?:(i?)b)?)?", str(value).lower())
        if not found:
            self.fail(f"{value} is not a size such as 500MB or 20GB", param, ctx)
        power = 1 + "kmgt".index(found[2] or "m")
        return round(float(found[1]) * float(1024 if found[3] else 1000) ** power)


POSITIVE = _Positive()
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the shared flags ask for."""

    settings: Settings
    overrides: dict[str, object]
    """The settings that flags gave, by dotted key."""
    as_json: bool
    detail: bool = False
    calibrate: Path | None = None
    record: Path | None = None
    record_readings_only: bool = False
    split: float | None = None
    max_size: int | None = None
    force: bool = False
    resume: bool = False


def _group(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _switch(*names: str, help: str) -> Callable[[F], F]:
    """A flag that is None when absent, so that it does not override a variable or the file."""
    return click.option(*names, is_flag=True, default=None, help=help)


measuring = _group(
    click.option("--config", type=FILE, help="Read settings from this YAML file."),
    click.option("--method", type=click.Choice(["mip", "nct"]), help="The estimator of Φ."),
    click.option("--window", type=int, help="Tokens in a window."),
    click.option("--device", help="auto, cpu, cuda or cuda:N."),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any other setting, such as smoothing.alpha=0.2.",
    ),
)

showing = _group(
    _switch("--json", "as_json", help="Print JSON lines; the default without a terminal."),
    _switch("--detail", help="Add each head's and each token's values to the JSON."),
    _switch("--ascii", help="Draw with ASCII characters only."),
    click.option(
        "--calibrate",
        type=EXISTING_FILE,
        help="Take the levels and the heads' normal from a good run's recording.",
    ),
)

consuming = _group(
    click.option("--record", type=FILE, help="Record to this MCAP file."),
    _switch("--record-readings-only", help="Leave the attention maps out of the recording."),
    click.option(
        "--split", type=POSITIVE, metavar="MB", help="Start a new recording file at this size."
    ),
    click.option(
        "--max-size",
        type=_Size(),
        help="The most that the recording may take, such as 500MB. "
        "By default 10GB, or a quarter of the free space if that is less.",
    ),
    _switch("--force", help="Overwrite an existing recording."),
    _switch("--resume", help="Continue the recording if there is one, and otherwise start it."),
    *(click.option(kind.flag, metavar=kind.metavar, help=kind.help) for kind in OUTPUTS),
)

launching = _group(
    _switch("--lossless", help="Make the model wait, so that every cycle is measured."),
    click.option("--name", help="The run's name."),
    click.option("--endpoint", help="Publish frames here, such as tcp://127.0.0.1:5555."),
    _switch("--insecure", help="Allow TCP beyond loopback without keys."),
)

_SETTING_OF_FLAG = {kind.flag[2:].replace("-", "_"): kind.setting for kind in OUTPUTS}


def overrides_of(flags: dict[str, Any]) -> dict[str, object]:
    """Take the flags that are settings out of `flags`, and return them by dotted key."""
    overrides: dict[str, object] = {}
    for assignment in flags.pop("assignments", ()):
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set {key}: expected KEY=VALUE")
        overrides[key] = value
    for flag in list(flags):
        key = _SETTING_OF_FLAG.get(flag, flag)
        if key.partition(".")[0] in Settings.__struct_fields__:
            value = flags.pop(flag)
            if value is not None:
                overrides[key] = value
    return overrides


def parse(flags: dict[str, Any]) -> Options:
    """The shared flags, laid over the variables and the config file."""
    overrides = overrides_of(flags)
    settings = load_settings(flags.pop("config"), overrides)
    as_json = bool(flags.pop("as_json", None)) or not sys.stdout.isatty()
    rest = {flag: value for flag, value in flags.items() if value is not None}
    return Options(settings=settings, overrides=overrides, as_json=as_json, **rest)
