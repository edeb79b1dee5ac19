"""The report as one HTML page."""

import itertools
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from monitor.analysis import wording
from monitor.analysis.findings import Findings
from monitor.analysis.report import html, measure_plots, run_plots
from monitor.analysis.report.canvas import LEVELS, svg
from monitor.analysis.subject import Subject
from monitor.consumer.traces import SURROGATES
from monitor.labels import event_place, head_change
from monitor.recording.read.part import Progress
from monitor.signals import SIGNALS


def render(title: str, reports: Sequence[tuple[Subject, Findings]], progress: Progress) -> str:
    plots = sum(4 + len(subject.head_means) + len(subject.level_changes) for subject, _ in reports)
    drawn = itertools.count(1)

    def plot(*args: Any) -> Markup:
        progress(min(1, next(drawn) / plots))
        return svg(*args)

    return html.fill(
        "report.html",
        title=title,
        reports=reports,
        signals=SIGNALS,
        event_place=event_place,
        head_change=head_change,
        plot=plot,
        run_plots=run_plots,
        measure_plots=measure_plots,
        words=wording,
        colours=LEVELS,
        surrogates=SURROGATES,
    )
