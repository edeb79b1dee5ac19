"""The findings as lines of plain text."""

from collections.abc import Iterator

from monitor.analysis.findings import Findings, Squeezed
from monitor.analysis.wording import (
    STANDS_OUT,
    TERMS,
    baseline,
    counted,
    tally,
    verdict,
    written,
)
from monitor.consumer.traces import SURROGATES
from monitor.labels import event_line, head_name
from monitor.records import Estimate, Transition

_LABEL = 27


def summary(findings: Findings) -> Iterator[str]:
    """The lines hold users' text as it came: make them printable before they reach a terminal."""
    yield findings.name
    span = f"{written(findings.minimum)} to {written(findings.maximum)}"
    count = counted(findings.samples, "sample")
    yield f"  {findings.quantity}: {written(findings.mean)} on average, {span}, over {count}"
    if findings.shuffled is not None:
        yield f"  with keys shuffled: {written(findings.shuffled)}"
    if total := sum(findings.levels.values()):
        shares = (f"{level} {n / total:.0%}" for level, n in findings.levels.items() if n)
        yield f"  levels: {', '.join(shares)}; {counted(findings.transition_count, 'transition')}"
    yield from (_transition(each, findings.layer_names) for each in findings.transitions)
    if findings.events:
        yield f"  events: {tally(findings.event_counts)}"
        yield from (f"    {event_line(event)}" for event in findings.events)
    if findings.reason:
        yield f"  {findings.reason}"
    else:
        yield from _tables(findings)
    if findings.nis:
        yield from _squeezed(findings.nis)
    if findings.notes:
        yield ""
        yield from (f"  {note}" for note in findings.notes)


def _transition(transition: Transition, layers: list[str]) -> str:
    heads = ", ".join(
        f"{head_name(m.layer, m.head, layers)} {m.change:+.2f}" for m in transition.heads[:3]
    )
    step = transition.step
    when = f"cycle {transition.cycle:,}" if step is None else f"step {step:,}"
    return f"    {when:<13} {transition.before} → {transition.after}   {heads}"


def _tables(findings: Findings) -> Iterator[str]:
    yield ""
    yield f"  {'':<{_LABEL}}{'value':>8}      {'baseline':>15}"
    for row in findings.measures:
        yield f"  {TERMS[row.name].label:<{_LABEL}}{_cells(row)}"
    if findings.layer_names:
        for name, label in (("phi_r", "Φ_R"), ("synergy", "Synergy")):
            yield f"  {label} between heads"
            for row in findings.layers:
                if row.name == name:
                    yield f"    {(row.layer or '')[2 - _LABEL :]:<{_LABEL - 2}}{_cells(row)}"
    yield (
        f"  The baseline is the mean ± sd of {SURROGATES} surrogates; "
        f"above and below mean more than {STANDS_OUT} sd away."
    )


def _squeezed(nis: Squeezed) -> Iterator[str]:
    yield ""
    yield f"  NIS: {nis.reason or f'the best macro dimension is {nis.best}'}"
    for row in nis.dimensions:
        ei = f"{written(row.ei_per_dimension)} nats each (surrogate {written(row.baseline_ei)})"
        note = f"; {row.note}" if row.note else ""
        yield f"    {row.dimension:>2}: {ei}, {row.error:.0%} unexplained{note}"


def _cells(row: Estimate) -> str:
    if row.value is None:
        return f"{'–':>8} {row.note}"
    mark = verdict(row).replace("within", "")
    return f"{written(row.value):>8} {row.unit:<5}{baseline(row):>15}  {mark}"
