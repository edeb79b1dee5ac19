"""The report as one HTML page, which runs no script and fetches nothing."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.analysis import wording
from monitor.analysis.findings import Findings
from monitor.analysis.report import measure_plots, run_plots
from monitor.analysis.report.canvas import LEVELS, svg
from monitor.analysis.subject import Subject
from monitor.consumer.traces import SURROGATES
from monitor.recording.read.part import Progress
from monitor.recording.read.tables import printable


def render(title: str, reports: Sequence[tuple[Subject, Findings]], progress: Progress) -> str:
    environment = Environment(
        loader=PackageLoader("monitor.analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    plots = sum(5 + len(subject.shifts) for subject, _ in reports)
    drawn = itertools.count(1)

    def plot(*args: Any) -> Markup:
        progress(min(1, next(drawn) / plots))
        return svg(*args)

    return environment.get_template("report.html").render(
        title=title,
        reports=reports,
        version=version("phi-monitor"),
        plot=plot,
        run_plots=run_plots,
        measure_plots=measure_plots,
        words=wording,
        colours=LEVELS,
        surrogates=SURROGATES,
    )


def _spelled_out(value: object) -> object:
    """A token may be a line break, or a control character that would reverse the text after it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
