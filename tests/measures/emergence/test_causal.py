"""The systems are those of Hoel, Albantakis and Tononi 2013, and of Hoel 2017.

Their micro EI agrees with jkbren/einet at 71f84db, and the noisy ANDs' with PyPhi 1.2.0.
"""

import numpy as np
import pytest
import torch

from monitor.errors import InputError, LimitError
from monitor.measures.emergence.causal import (
    causal_emergence,
    normalised,
    pair_chain,
    temporal_emergence,
    transition_counts,
)
from monitor.measures.emergence.grouping import _ei_after_merging, _partitions
from scripts.reproduction import systems
from tests.measures.emergence.test_effective import UNEQUAL


def block_and_one(n):
    tpm = np.zeros((n, n))
    tpm[:-1, :-1] = tpm[-1, -1] = 1
    return tpm, [0] * (n - 1) + [1]


# The system, then micro EI, macro EI and emergence in bits.
REFERENCE = {
    "noisy and": (systems.noisy_and(), 1.148579, 1.551829, 0.403249),
    "degenerate and": (systems.degenerate_and(), 2.433834, 3, 0.566166),
    "three and one": (block_and_one(4), 0.811278, 1, 0.188722),
    "seven and one": (block_and_one(8), 0.543564, 1, 0.456436),
    "seven unequal and one": ((UNEQUAL, [0] * 7 + [1]), 0.80589, 1, 0.19411),
}


def bits(result):
    return [float(value) for value in (result.micro.ei, result.macro.ei, result.emergence)]


def together(labels):
    return np.equal.outer(*[np.array(labels.tolist() if torch.is_tensor(labels) else labels)] * 2)


@pytest.mark.parametrize("name", REFERENCE)
def test_a_given_grouping_matches_the_reference(name):
    system, *expected = REFERENCE[name]
    assert bits(causal_emergence(*system)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("search", ["auto", "greedy"])
@pytest.mark.parametrize("name", REFERENCE)
def test_the_search_finds_the_papers_grouping(name, search):
    (tpm, groups), *expected = REFERENCE[name]
    result = causal_emergence(tpm, search=search)
    assert bits(result) == pytest.approx(expected, abs=1e-6)
    assert (together(result.groups) == together(groups)).all()


def test_the_macro_matrix_averages_rows_and_adds_columns():
    result = causal_emergence(*systems.noisy_and())
    expected = [[0.8281, 0.0819, 0.0819, 0.0081], [0, 0, 0.91, 0.09], [0, 0.91, 0, 0.09]]
    np.testing.assert_allclose(result.tpm.numpy(), [*expected, [0, 0, 0, 1]], atol=1e-12)


@pytest.mark.parametrize(
    ("system", "micro", "macro"),
    [
        (systems.noisy_and, [0.339032, 0.051887, 0.287145], [0.781765, 0.005851, 0.775914]),
        (systems.degenerate_and, [1, 0.594361, 0.405639], [1, 0, 1]),
        (systems.bursts, [0.405639, 0, 0.405639], [1, 0, 1]),
    ],
)
def test_determinism_degeneracy_and_effectiveness_match_the_reference(system, micro, macro):
    result = causal_emergence(*system())
    np.testing.assert_allclose([result.micro[1:4], result.macro[1:4]], [micro, macro], atol=1e-6)


def test_counts_weigh_each_state_alike_and_empty_rows_not_at_all():
    counts = [[0, 0, 0, 90], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 5]]
    assert causal_emergence(counts, [7, 7, 7, 9]).tpm.tolist() == [[0.5, 0.5], [0, 1]]


def test_a_batch_shares_one_grouping():
    tpm, groups = block_and_one(4)
    result = causal_emergence(np.stack([tpm, np.eye(4)]), groups)
    assert result.emergence.tolist() == pytest.approx([0.188722, -1], abs=1e-6)


@pytest.mark.parametrize("search", ["exhaustive", "greedy"])
def test_each_matrix_of_a_batch_is_searched_as_it_would_be_alone(search):
    batch = np.stack([block_and_one(6)[0], np.eye(6), noisy_blocks(1, 6, 3)[0]])
    found = causal_emergence(batch[None], search=search)
    for index, tpm in enumerate(batch):
        alone = causal_emergence(tpm, search=search)
        assert found.groups[0, index].tolist() == alone.groups.tolist()
        np.testing.assert_allclose(
            [each[0, index] for each in found.macro], alone.macro, atol=1e-12
        )


def test_transitions_are_counted_for_each_series_and_never_across_a_gap():
    states = np.random.default_rng(0).integers(2, size=(3, 50))
    counts = transition_counts(states, span=2, segments=np.arange(50) // 30)
    for found, series in zip(counts, states, strict=True):
        halves = (transition_counts(half, span=2) for half in np.split(series, [30]))
        assert torch.equal(found, sum(halves))


def test_the_exhaustive_search_sees_every_partition_once():
    assert [len(_partitions(n).unique(dim=0)) for n in (1, 4, 8)] == [1, 15, 4140]


def noisy_blocks(seed, n, blocks):
    random = np.random.default_rng(seed)
    labels = random.integers(blocks, size=n)
    return random.random((n, n)) * np.where(together(labels), 1, 0.02), labels


@pytest.mark.parametrize("seed", range(8))
def test_the_greedy_search_comes_close_to_the_exhaustive_one_on_small_blocks(seed):
    tpm, _ = noisy_blocks(seed, 8, 3)
    tpm[seed] = 0
    greedy, exhaustive = (causal_emergence(tpm, search=how) for how in ("greedy", "exhaustive"))
    assert -1e-9 < exhaustive.emergence - greedy.emergence < 1e-3


def test_the_greedy_search_does_as_well_as_planted_blocks_from_its_shortlist():
    random = np.random.default_rng(0)
    labels = random.choice(5, size=90, p=[0.6, 0.2, 0.1, 0.05, 0.05])
    tpm = (1 + random.random((90, 90))) * np.where(together(labels), 1, 0.002)
    found = causal_emergence(tpm)
    assert found.emergence >= causal_emergence(tpm, labels).emergence > 0.4
    assert (together(found.groups) <= together(labels)).all()


def test_a_merge_is_scored_as_the_merged_chain_would_be():
    tpm = normalised(torch.tensor(noisy_blocks(0, 6, 2)[0]))
    tpm[4:] = 0
    first, second = torch.triu_indices(6, 6, 1)
    scores = _ei_after_merging(tpm, tpm.sum(-1), first, second)
    merged = [[a if i == b else i for i in range(6)] for a, b in zip(first, second, strict=True)]
    expected = [float(causal_emergence(tpm, labels).macro.ei) for labels in merged]
    assert scores.tolist() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("n", [1, 2, 5, 12])
@pytest.mark.parametrize("make", [np.eye, lambda n: np.ones((n, n))])
def test_where_nothing_emerges_the_states_stay_apart(make, n):
    result = causal_emergence(make(n))
    assert result.emergence == 0
    assert result.groups.tolist() == list(range(n))


def test_a_series_too_short_for_a_transition_says_so():
    result = causal_emergence(transition_counts([11]))
    assert (result.emergence, result.reason) == (0, "the chain has no transitions")


@pytest.mark.parametrize("given", [True, False])
def test_bursts_emerge_in_time(given):
    tpm, groups = systems.bursts()
    result = temporal_emergence(tpm, groups if given else None)
    assert bits(result) == pytest.approx([1.622556, 2, 0.377444], abs=1e-6)
    assert float(result.one_step.ei) == pytest.approx(0.163408, abs=1e-6)
    assert (together(result.groups) == together(groups)).all()


def test_pairs_of_steps_show_a_memory_that_one_step_hides():
    flip = np.zeros((2, 2, 2))
    flip[0, :, 1] = flip[1, :, 0] = 1  # The opposite of the state two steps before.
    counted = transition_counts([0, 0, 1, 1] * 10, span=2)
    assert (counted > 0).tolist() == (pair_chain(flip) > 0).tolist()
    result = temporal_emergence(counted)
    assert [float(result.one_step.ei), float(result.micro.ei)] == pytest.approx([0, 2], abs=1e-9)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: causal_emergence(np.eye(3), [0, 1]), InputError, "each of the 3 states"),
        (lambda: causal_emergence(np.eye(2), [0, 0.5]), InputError, "whole numbers"),
        (lambda: causal_emergence(np.ones((0, 3, 3))), InputError, "no matrix"),
        (lambda: pair_chain(-np.ones((2, 2, 2))), InputError, "negative"),
        (lambda: transition_counts([[0, 999]] * 100), LimitError, "batch of 100"),
        (lambda: causal_emergence(np.eye(3), search="best"), InputError, "'best'"),
        (lambda: causal_emergence(np.eye(11), search="exhaustive"), LimitError, "limit of 10"),
        (lambda: causal_emergence(np.eye(513)), LimitError, "limit of 512"),
        (lambda: temporal_emergence(np.eye(3)), InputError, "no square"),
        (lambda: pair_chain(np.eye(3)), InputError, "second-order"),
        (lambda: transition_counts([0, -1]), InputError, "must lie in"),
        (lambda: transition_counts([0, 99], span=2), LimitError, "10,000 states"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
