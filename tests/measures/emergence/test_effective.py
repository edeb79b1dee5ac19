"""The chains are Hoel 2017's, as in ELIFE-ASU/Inform's tests, and one of Klein and Hoel 2020's.

Every expected EI, the graphs' too, agrees with jkbren/einet at 71f84db.
"""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from monitor.errors import InputError
from monitor.measures import effective_information
from monitor.measures.emergence.effective import entropy


def rows(text):
    return [[int(weight) for weight in row] for row in text.split()]


def walk(graph):
    return nx.to_numpy_array(graph, weight=None)


UNEQUAL = rows("11111000 13101010 01111110 10111120 12210210 11111110 11011110 00000001")
# The weights, then EI in bits, determinism, degeneracy and effectiveness.
REFERENCE = {
    "permutation": (rows("0010 1000 0001 0100"), 2, 1, 0, 1),
    "two blocks": (rows("1110 1110 0001 0001"), 1, 0.603759, 0.103759, 0.5),
    "uniform": (rows("1111 " * 4), 0, 0, 0, 0),
    "three and one": (rows("1110 " * 3 + "0001"), 0.811278, 0.405639, 0, 0.405639),
    "seven and one": (rows("11111110 " * 7 + "00000001"), 0.543564, 0.181188, 0, 0.181188),
    "seven unequal and one": (UNEQUAL, 0.80589, 0.272825, 0.004195, 0.26863),
    "klein": (rows("00011 10110 01010 00001 10010"), 1.158311, 0.605073, 0.106215, 0.498858),
    "counts": ([[4, 16], [15, 5]], 0.231593, 0.233397, 0.001804, 0.231593),
    "star of 8": (walk(nx.star_graph(7)), 0.543564, 0.883027, 0.701839, 0.181188),
    "star of 100": (walk(nx.star_graph(99)), 0.080793, 0.990022, 0.977861, 0.012161),
    "ring": (walk(nx.cycle_graph(8)), 2, 0.666667, 0, 0.666667),
    "directed ring": (walk(nx.cycle_graph(8, nx.DiGraph)), 3, 1, 0, 1),
    "complete": (walk(nx.complete_graph(8)), 0.192645, 0.064215, 0, 0.064215),
    "dangling end": (walk(nx.path_graph(4, nx.DiGraph)), 1.584963, 1, 0.207519, 0.792481),
    "karate club": (walk(nx.karate_club_graph()), 2.350095, 0.636883, 0.174944, 0.461939),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_matches_the_reference(name):
    weights, *expected = REFERENCE[name]
    result = effective_information(weights)
    found = [result.ei, result.determinism, result.degeneracy, result.effectiveness]
    assert [float(value) for value in found] == pytest.approx(expected, abs=1e-6)


def test_a_batch_gives_each_matrix_its_own_value():
    cases = [case for case in REFERENCE.values() if len(case[0]) == 8]
    batch = torch.tensor(np.array([case[0] for case in cases])).reshape(2, 3, 8, 8)
    found = effective_information(batch).ei
    assert found.shape == (2, 3)
    assert found.flatten().tolist() == pytest.approx([case[1] for case in cases], abs=1e-6)


@given(arrays(np.int64, (5, 5), elements=st.integers(0, 9)), st.permutations(range(5)))
def test_is_bounded_and_ignores_the_order_of_states_and_the_scale_of_rows(counts, order):
    result = effective_information(counts)
    shuffled = effective_information(counts[order][:, order] * np.arange(1, 6)[:, None])
    assert 0 <= result.ei <= np.log2(5) + 1e-9
    assert float(shuffled.ei) == pytest.approx(float(result.ei), abs=1e-9)
    difference = float(result.determinism - result.degeneracy)
    assert float(result.effectiveness) == pytest.approx(difference, abs=1e-9)


@pytest.mark.parametrize("weights", [[[1]], np.zeros((3, 3)), np.full((3, 3), 1e-320)])
def test_one_state_or_no_transitions_give_no_ei_and_no_nan(weights):
    result = effective_information(weights)
    assert result.ei == 0
    assert all(value.isfinite() for value in result)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([[1, 0, 0], [0, 1, 0]], "square"),
        (np.zeros((0, 0)), "square"),
        ([[1, 0], [1]], "rectangular"),
        ([[1, np.nan], [0, 1]], "NaN"),
        ([[2, -1], [0, 1]], "negative"),
    ],
)
def test_what_is_no_transition_matrix_is_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        effective_information(weights)


def test_entropy_takes_counts_and_leaves_them_alone():
    counts = torch.tensor([[2.0, 1, 1, 0], [0, 0, 7, 0], [0, 0, 0, 0]])
    before = counts.clone()
    assert entropy(counts).tolist() == pytest.approx([1.5, 0, 0], abs=1e-6)
    assert torch.equal(counts, before)
