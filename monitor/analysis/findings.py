"""Every measure of a `Subject`, each beside its surrogate baseline. `--json` prints these."""

import torch
from msgspec import Struct

from monitor.analysis.chains import Macro, Network, macro_states, macro_steps, ordinal_shapes
from monitor.analysis.subject import Subject
from monitor.consumer import traces as slow
from monitor.consumer.traces import LEAST_SAMPLES, MOST_HEADS, Traces, estimate, spread
from monitor.measures.dynamics.decomposition import ATOMS, phiid_pairs
from monitor.measures.dynamics.gaussian import gaussian_mutual_information
from monitor.measures.dynamics.interaction import causal_density, o_information, phase_synchrony
from monitor.measures.dynamics.series import lagged, standardise, unbroken
from monitor.measures.emergence.squeezer import neural_information_squeezer
from monitor.measures.layers.activity import activity_phi
from monitor.recording.read.part import Progress
from monitor.records import Estimate, Event, Level, Transition


class Dimension(Struct, frozen=True, kw_only=True):
    """What the Neural Information Squeezer found with this many macro dimensions."""

    dimension: int
    ei_per_dimension: float | None
    """In nats."""
    error: float
    predicts: bool
    note: str | None
    baseline_ei: float | None
    baseline_error: float


class Squeezed(Struct, frozen=True, kw_only=True):
    best: int | None
    dimensions: list[Dimension]
    reason: str | None


class Findings(Struct, kw_only=True):
    """What `analyze` says of one stream or table."""

    name: str
    quantity: str
    samples: int
    mean: float
    minimum: float
    maximum: float
    shuffled: float | None
    """The mean Φ of some windows whose queries' weights were dealt to random keys."""
    levels: dict[Level, int]
    layer_names: list[str]
    transition_count: int
    transitions: list[Transition]
    """The first and the last few."""
    event_counts: dict[str, int]
    events: list[Event]
    """The first few shifts and diagnoses."""
    notes: list[str]
    measured: int
    """The samples behind all that follows."""
    stretches: int
    reason: str | None = None
    """Why there are no measures over time."""
    measures: list[Estimate] = []
    layers: list[Estimate] = []
    atoms: list[Estimate] = []
    """Means over the pairs of every layer."""
    macro: Macro | None = None
    ordinal: Network | None = None
    nis: Squeezed | None = None


def analyse(subject: Subject, progress: Progress) -> Findings:
    traces, shuffled = subject.traces, list(subject.shuffled.values())
    findings = Findings(
        name=subject.title,
        quantity=subject.quantity,
        samples=subject.samples,
        mean=subject.mean,
        minimum=min(point.low for point in subject.curve),
        maximum=max(point.high for point in subject.curve),
        shuffled=sum(shuffled) / len(shuffled) if shuffled else None,
        levels=subject.levels,
        layer_names=subject.layers,
        transition_count=subject.transitions,
        transitions=[change.transition for change in subject.level_changes],
        event_counts=subject.event_counts,
        events=subject.events,
        notes=subject.notes,
        measured=len(traces.whole),
        stretches=len(traces.segments.unique()),
        reason=_obstacle(traces),
    )
    if findings.reason:
        return findings
    findings.layers, findings.atoms = _by_layer(traces, lambda share: progress(0.6 * share))
    findings.macro, emergence = macro_states(traces)
    progress(0.8)
    findings.ordinal, shapes = ordinal_shapes(traces)
    findings.measures = [
        *slow.criteria(traces),
        *_between_parts(traces),
        emergence,
        macro_steps(traces),
        slow.complexity(traces),
        *shapes,
        _memory(traces),
    ]
    return findings


def squeeze(traces: Traces, progress: Progress) -> Squeezed:
    """The squeezer on the parts and then, as its baseline, on one surrogate of them."""
    parts = _some_parts(traces) if len(traces.parts) else traces.whole[None]
    runs = []
    for index, series in enumerate(traces.copies(parts)[:2]):
        past, future = lagged(series, 1, traces.segments)

        def report(done: int, total: int, index: int = index) -> None:
            progress((index + done / total) / 2)

        runs.append(neural_information_squeezer(past.T, future.T, progress=report))
    real, surrogate = runs
    dimensions = [
        Dimension(
            dimension=scale.dimension,
            ei_per_dimension=scale.ei_per_dimension,
            error=scale.error,
            predicts=scale.predicts,
            note=scale.reason,
            baseline_ei=baseline.ei_per_dimension,
            baseline_error=baseline.error,
        )
        for scale, baseline in zip(real.scales, surrogate.scales, strict=False)
    ]
    return Squeezed(best=real.best, dimensions=dimensions, reason=real.reason)


def _obstacle(traces: Traces) -> str | None:
    samples = len(traces.whole)
    if samples < LEAST_SAMPLES:
        return f"measures over time need {LEAST_SAMPLES} samples, and there are {samples}"
    if unbroken(traces.whole, 3, traces.segments).sum() < LEAST_SAMPLES - 3:
        return "gaps leave too few consecutive samples for the measures over time"
    if not standardise(torch.cat([traces.whole[None], traces.parts])).any():
        return "nothing varies, so there is nothing to measure over time"
    return None


def _by_layer(traces: Traces, progress: Progress) -> tuple[list[Estimate], list[Estimate]]:
    rows: list[Estimate] = []
    atoms = []
    for done, group in enumerate(traces.groups, 1):
        result, note = slow.decomposition(traces, group)
        rows += slow.integration(group.name, result, note)
        if result:
            pairs = [value for value in result.atoms.values() if value is not None]
            atoms.append(torch.stack(pairs).nanmean(-1))
        progress(done / len(traces.groups))
    if not atoms:
        return rows, []
    means = torch.stack(atoms).nanmean(0)
    reason = next((row.note for row in rows if row.value is None), None)
    return rows, [
        estimate(name, "nats", values, reason if values[0].isnan() else None)
        for name, values in zip(ATOMS, means, strict=True)
    ]


def _some_parts(traces: Traces) -> torch.Tensor:
    """The parts that vary; of many, an evenly spaced few."""
    live = traces.parts[standardise(traces.parts).any(-1)]
    return live[spread(len(live), MOST_HEADS)]


def _between_parts(traces: Traces) -> list[Estimate]:
    units = {"phi_r": "nats", "phi_r_discrete": "bits", "synchrony": "", "causal_density": "nats"}
    units |= {"o_information_3": "nats", "o_information_4": "nats", "activity_phi": ""}
    parts, segments = _some_parts(traces), traces.segments
    if len(parts) < 2:
        return [estimate(*each, None, "needs two parts that vary") for each in units.items()]
    copies = traces.copies(parts)
    pairs = [phiid_pairs(copies, kind=kind, segments=segments) for kind in ("gaussian", "discrete")]
    others = (
        phase_synchrony(copies),
        causal_density(copies, segments=segments),
        o_information(copies, 3),
        o_information(copies, 4),
        activity_phi(standardise(copies).mT),
    )
    found = [
        (each.phi_r if each.phi_r is None else each.phi_r.nanmean(-1), each.reason)
        for each in pairs
    ]
    found += [(each.value, each.reason) for each in others]
    chosen = (
        f"from {len(parts)} of {len(traces.parts)} parts"
        if len(parts) < len(traces.parts)
        else None
    )
    return [
        estimate(name, unit, values, reason or chosen)
        for (name, unit), (values, reason) in zip(units.items(), found, strict=True)
    ]


def _memory(traces: Traces) -> Estimate:
    past, future = lagged(traces.copies(traces.whole[None]), 1, traces.segments)
    result = gaussian_mutual_information(past, future)
    return estimate("memory", result.unit, result.value, result.reason)
