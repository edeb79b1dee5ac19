"""The expected EI agrees with thosvarley/OPyN at 0c1de30, and the counts with ordpy 1.2.3."""

import numpy as np
import ordpy
import pytest

from monitor.errors import InputError, LimitError
from monitor.measures import effective_information
from monitor.measures.emergence.ordinal import ordinal_network, ordinal_partition
from scripts.reproduction.systems import rossler

BANDT_AND_POMPE = [4, 7, 9, 10, 6, 11, 3]
CONGRUENTIAL = [pow(75, power, 65537) for power in range(1, 201)]


def summary(network):
    chain = network.information
    values = network.permutation_entropy, chain.ei, chain.determinism, chain.degeneracy
    return [float(value) for value in values]


@pytest.mark.parametrize(
    ("x", "nodes", "edges", "expected"),
    [
        (BANDT_AND_POMPE, 3, 4, [1.521928, 1.125815, 0.78969, 0.07938]),
        (CONGRUENTIAL, 6, 18, [2.57225, 1.068274, 0.419083, 0.005818]),
        # The last pattern leads nowhere, for which OPyN gives NaN.
        ([1, 2, 3, 4, 5, 0], 2, 2, [0.811278, 0, 0.081704, 0.081704]),
    ],
)
def test_matches_the_reference(x, nodes, edges, expected):
    network = ordinal_partition(x, 3, 1)
    assert (len(network.patterns), network.counts.count_nonzero()) == (nodes, edges)
    assert summary(network) == pytest.approx(expected, abs=1e-6)
    ei = effective_information(ordinal_network(x, 3, 1)).ei
    assert float(ei) == pytest.approx(expected[1], abs=1e-6)


def test_the_rossler_system_matches_the_reference():
    # Entropy, EI, determinism and degeneracy from a = 0.37 to 0.43. Chaos widens the tolerance.
    expected = [
        ([5.218684, 4.424356, 0.900427, 0.135148], 0.02),
        ([5.369148, 4.401982, 0.888203, 0.167574], 0.02),
        ([5.463985, 4.409618, 0.859996, 0.158431], 0.15),
        ([5.592977, 4.530802, 0.855515, 0.150471], 0.15),
        ([5.539722, 4.761725, 0.87757, 0.100689], 0.15),
        ([5.734109, 4.611675, 0.836169, 0.138984], 0.15),
        ([5.196921, 4.512707, 0.911174, 0.199374], 0.15),
    ]
    found = [summary(ordinal_partition(x, 6, 8)) for x in rossler(np.arange(37, 44) / 100)]
    assert found == [pytest.approx(values, abs=tolerance) for values, tolerance in expected]
    assert found[0][2] > found[1][2] > found[5][2]


@pytest.mark.parametrize(("dim", "lag"), [(2, 1), (4, 3), (6, 1)])
def test_has_the_same_weighted_edges_as_ordpy(dim, lag):
    x = np.random.default_rng(dim).normal(size=600)
    network = ordinal_partition(x, dim, lag)
    names = ["|".join(map(str, pattern)) for pattern in network.patterns.tolist()]
    pairs = network.counts.nonzero().tolist()
    found = {(names[a], names[b]): int(network.counts[a, b]) for a, b in pairs}
    _, edges, weights = ordpy.ordinal_network(x, dx=dim, taux=lag, normalized=False)
    assert found == dict(zip(map(tuple, edges), weights, strict=True))


def test_ties_are_ordered_as_a_stable_sort_orders_them():
    x = np.random.default_rng(0).integers(3, size=300)
    network = ordinal_partition(x, 4)
    expected = [np.argsort(x[start : start + 4], kind="stable").tolist() for start in range(297)]
    assert network.patterns[network.states].tolist() == expected


def test_a_batch_shares_its_nodes_and_each_series_keeps_its_own_measures():
    batch = np.array([CONGRUENTIAL, np.arange(200), np.arange(200) % 3])
    found = ordinal_partition(batch)
    assert found.tpm.shape == (3, 6, 6)
    together = np.transpose([found.permutation_entropy, *found.information[:3]])
    np.testing.assert_allclose(together, [summary(ordinal_partition(x)) for x in batch], atol=1e-12)
    assert ordinal_partition(batch[:, :3]).tpm.shape == (3, 0, 0)


def test_no_window_spans_a_gap():
    ramps = np.arange(40) % 10
    network = ordinal_partition(ramps, segments=np.arange(40) // 10)
    assert (network.counts.sum(), network.counts.count_nonzero()) == (28, 1)
    assert summary(network) == pytest.approx(summary(ordinal_partition(np.arange(40))), abs=1e-12)
    assert "too short" in ordinal_partition(ramps, segments=np.arange(40) // 3).reason


def test_a_constant_series_is_one_node_with_no_ei():
    network = ordinal_partition([2.0] * 9)
    assert (network.tpm.tolist(), network.information.ei, network.reason) == ([[1]], 0, None)


@pytest.mark.parametrize("samples", [0, 1, 5])
def test_a_series_with_no_transition_gives_null_and_its_reason(samples):
    network = ordinal_partition(np.arange(samples), 3, 2)
    assert (network.information, network.tpm.shape) == (None, (0, 0))
    assert network.reason == f"too short: needs 6 samples, has {samples}"


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (([1, np.nan, 3, 4],), InputError, "NaN"),
        (([1, 2, 3], 1), InputError, "`dim`"),
        (([1, 2, 3], 2, 0), InputError, "`lag`"),
        ((np.random.default_rng(0).random(9000), 9), LimitError, "past the limit"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ordinal_partition(*arguments)
