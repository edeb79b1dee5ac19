"""A run as a Markov chain: over coarse states of its parts, and over the shapes of its Φ."""

from itertools import product

import torch
from msgspec import Struct
from torch import Tensor

from monitor.consumer.traces import Traces, estimate
from monitor.measures.dynamics.series import standardise
from monitor.measures.emergence.causal import (
    causal_emergence,
    normalised,
    temporal_emergence,
    transition_counts,
)
from monitor.measures.emergence.ordinal import ordinal_partition
from monitor.records import Estimate

_ORDINAL_DIM = 3
# The grades of each of one, two or three series: eight or nine states in all.
_GRADES = {1: "12345678", 2: "↓–↑", 3: "↓↑"}
_TEMPORAL_GRADES = 3


class Macro(Struct, frozen=True, kw_only=True):
    """The grouping of a chain's states that has the most EI."""

    bands: int
    """How many series a state describes: bands of the parts or, if one, the whole."""
    states: list[str]
    groups: list[int]
    micro: list[list[float]]
    macro: list[list[float]]
    micro_ei: float
    macro_ei: float


class Network(Struct, frozen=True, kw_only=True):
    """Ordinal patterns, as the rank of each sample, and each transition's share of all."""

    patterns: list[list[int]]
    shares: list[list[float]]
    baseline: list[list[float]]


def macro_states(traces: Traces) -> tuple[Macro, Estimate]:
    """Causal emergence over the joint states of up to three bands of the parts."""
    parts = standardise(traces.parts if len(traces.parts) > 1 else traces.whole[None])
    bands = torch.stack([band.mean(0) for band in parts.tensor_split(min(3, len(parts)))])
    signs = _GRADES[len(bands)]
    grades = _grades(traces.copies(bands), len(signs))
    states = (grades * len(signs) ** torch.arange(len(bands)).flip(0)[:, None]).sum(1)
    names = ["".join(each) for each in product(signs, repeat=len(bands))]
    chains = [*map(_seen, transition_counts(states, len(names), segments=traces.segments).double())]
    results = [causal_emergence(counts) for counts, _ in chains]
    (counts, seen), found = chains[0], results[0]
    macro = Macro(
        bands=len(bands),
        states=[names[index] for index in seen],
        groups=found.groups.tolist(),
        micro=normalised(counts).tolist(),
        macro=found.tpm.tolist(),
        micro_ei=float(found.micro.ei),
        macro_ei=float(found.macro.ei),
    )
    values = torch.stack([each.emergence for each in results])
    return macro, estimate("emergence", "bits", values, found.reason)


def macro_steps(traces: Traces) -> Estimate:
    """Causal emergence in time: of the chain over pairs of steps of the whole."""
    steps = _grades(traces.copies(traces.whole), _TEMPORAL_GRADES)
    counts = transition_counts(steps, _TEMPORAL_GRADES, span=2, segments=traces.segments)
    found = temporal_emergence(counts)
    note = found.reason or (
        f"EI is {found.one_step.ei[0]:.2f} bits over one step, {found.micro.ei[0]:.2f} over pairs "
        f"and {found.macro.ei[0]:.2f} over grouped pairs"
    )
    return estimate("temporal_emergence", "bits", found.emergence, note)


def ordinal_shapes(traces: Traces) -> tuple[Network, list[Estimate]]:
    """The ordinal partition network of the whole, beside that of its surrogates."""
    found = ordinal_partition(traces.copies(traces.whole), _ORDINAL_DIM, segments=traces.segments)
    chain = found.information
    values = {
        ("ordinal_ei", "bits"): chain.ei if chain else None,
        ("ordinal_determinism", ""): chain.determinism if chain else None,
        ("ordinal_degeneracy", ""): chain.degeneracy if chain else None,
        ("permutation_entropy", "bits"): found.permutation_entropy,
    }
    shares = found.counts.double() / found.counts[0].sum()
    network = Network(
        patterns=found.patterns.argsort().tolist(),
        shares=shares[0].tolist(),
        baseline=shares[1:].mean(0).tolist(),
    )
    return network, [estimate(*what, each, found.reason) for what, each in values.items()]


def _grades(series: Tensor, count: int) -> Tensor:
    """Which of `count` equally likely ranges of its own series each sample lies in."""
    cuts = torch.arange(1, count) * (series.shape[-1] - 1) // count
    edges = series.sort(-1).values[..., cuts]
    return (series.unsqueeze(-1) > edges.unsqueeze(-2)).sum(-1)


def _seen(counts: Tensor) -> tuple[Tensor, list[int]]:
    """A chain without the states that never occur, and which ones do."""
    seen = (counts.sum(0) + counts.sum(1)).nonzero()[:, 0]
    return counts[seen][:, seen], seen.tolist()
