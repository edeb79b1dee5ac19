"""Fills in the template of a page, which runs no script and fetches nothing."""

from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.recording.read.tables import printable


def fill(template: str, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("monitor.analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(version=version("phi-monitor"), **context)


def _spelled_out(value: object) -> object:
    """A token may be a line break, or a control character that would reverse the text after it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
