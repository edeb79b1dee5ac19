"""How the terminal and the page name, write and judge an estimate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from monitor.records import Estimate

STANDS_OUT = 3
"""Standard deviations of the surrogates."""


class Term(NamedTuple):
    label: str
    meaning: str


TERMS = {
    "psi": Term("Ψ", "Above 0, the whole predicts itself better than its parts predict it."),
    "delta": Term("Δ", "Above 0, the whole predicts some part better than the parts do."),
    "gamma": Term("Γ", "The most that the whole tells of any one part's next value."),
    "phi_r": Term("Φ_R", "What a pair of parts carries forward beyond each alone."),
    "phi_r_discrete": Term("Φ_R, discrete", "The same, with each part only high or low."),
    "synchrony": Term("Phase synchrony", "0 if the parts' phases wander apart, 1 if they lock."),
    "causal_density": Term(
        "Causal density", "How much each part predicts another, given the rest."
    ),
    "o_information_3": Term("O-information, triples", "Redundancy above 0, synergy below."),
    "o_information_4": Term("O-information, quadruples", "The same, four parts at a time."),
    "activity_phi": Term("Φ of activity", "How tightly the parts covary across their weakest cut."),
    "emergence": Term("Causal emergence", "The EI gained by grouping the states."),
    "temporal_emergence": Term("Emergence in time", "The EI gained by grouping pairs of steps."),
    "lempel_ziv": Term("Lempel–Ziv complexity", "Near 0 for a regular series, near 1 for noise."),
    "ordinal_ei": Term("Ordinal EI", "How much one shape tells of the next."),
    "ordinal_determinism": Term("Ordinal determinism", "1 if each shape has a single successor."),
    "ordinal_degeneracy": Term("Ordinal degeneracy", "1 if all shapes lead to the same one."),
    "permutation_entropy": Term(
        "Permutation entropy", "2.58 if the six shapes are equally common."
    ),
    "memory": Term("Memory", "What one sample tells of the next. The surrogates keep this."),
}


def scale(row: Estimate) -> float:
    """The surrogates' standard deviation, with a floor: whole counts can agree exactly."""
    return max(row.spread or 0, 0.01 * abs(row.baseline or 0), 1e-4)


def score(row: Estimate) -> float | None:
    """How many of `scale` the value lies above its baseline."""
    if row.value is None or row.baseline is None:
        return None
    return (row.value - row.baseline) / scale(row)


def verdict(row: Estimate) -> str:
    """`above`, `below` or `within` the baseline, or nothing where there is none."""
    if (distance := score(row)) is None:
        return ""
    return "within" if abs(distance) <= STANDS_OUT else "above" if distance > 0 else "below"


def written(value: float | None) -> str:
    return "–" if value is None else f"{value:z.3f}" if abs(value) < 1e5 else f"{value:.3g}"


def baseline(row: Estimate) -> str:
    return "" if row.baseline is None else f"{written(row.baseline)} ± {written(row.spread)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def listed(names: Sequence[str], most: int = 16) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
