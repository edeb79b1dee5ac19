"""What `analyze` says of a transition matrix: its EI, and its best grouping of states."""

from collections.abc import Iterator

from msgspec import Struct

from monitor.analysis.inputs.matrix import TransitionMatrix
from monitor.analysis.wording import counted, listed, written
from monitor.measures.emergence.causal import MAX_SEARCHED, causal_emergence
from monitor.measures.emergence.effective import EffectiveInformation

_MOST_GROUPS = 16


class ChainMeasures(Struct, frozen=True):
    """`ei` is in bits; the rest are shares of log₂ of the number of states."""

    ei: float
    determinism: float
    degeneracy: float
    effectiveness: float


class MatrixFindings(Struct, frozen=True, kw_only=True):
    name: str
    states: list[str]
    emergence: float
    """Macro EI less micro EI, in bits."""
    micro: ChainMeasures
    macro: ChainMeasures
    groups: list[list[str]]
    """The states of each macro state."""
    macro_matrix: list[list[float]]
    notes: list[str]


def analyse_matrix(name: str, matrix: TransitionMatrix) -> MatrixFindings:
    exhaustive = len(matrix.states) <= MAX_SEARCHED["exhaustive"]
    found = causal_emergence(matrix.weights, search="exhaustive" if exhaustive else "greedy")
    groups: list[list[str]] = [[] for _ in found.tpm]
    for state, group in zip(matrix.states, found.groups.tolist(), strict=True):
        groups[group].append(state)
    greedy = ["The grouping was found by merging pairs, so a better one may exist."]
    return MatrixFindings(
        name=name,
        states=matrix.states,
        emergence=float(found.emergence),
        micro=_measures(found.micro),
        macro=_measures(found.macro),
        groups=groups,
        macro_matrix=found.tpm.tolist(),
        notes=matrix.notes + greedy * (not exhaustive),
    )


def matrix_summary(findings: MatrixFindings) -> Iterator[str]:
    """The lines hold the states' names as they came."""
    groups = findings.groups
    yield findings.name
    yield f"  causal emergence: {written(findings.emergence)} bits"
    yield ""
    yield f"  {'':<15}{'micro':>8}{'macro':>8}"
    yield f"  {'states':<15}{len(findings.states):>8}{len(groups):>8}"
    for name in ChainMeasures.__struct_fields__:
        micro, macro = (written(getattr(each, name)) for each in (findings.micro, findings.macro))
        yield f"  {'EI, bits' if name == 'ei' else name:<15}{micro:>8}{macro:>8}"
    yield ""
    if len(groups) == len(findings.states):
        yield "  No grouping of the states was found to have more EI."
    else:
        for index, group in enumerate(groups[:_MOST_GROUPS]):
            yield f"  macro state {index}: {listed(group)}"
        if (more := len(groups) - _MOST_GROUPS) > 0:
            yield f"  and {counted(more, 'other')}; --json lists them all"
    yield from (f"  {note}" for note in findings.notes)


def _measures(chain: EffectiveInformation) -> ChainMeasures:
    return ChainMeasures(*(float(getattr(chain, name)) for name in ChainMeasures.__struct_fields__))
