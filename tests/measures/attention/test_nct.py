import json
from itertools import combinations

import numpy as np
import pytest
import torch

import monitor
from monitor.errors import InputError
from tests.measures import definition
from tests.support import DATA, random_maps

REFERENCE = json.loads((DATA / "phi.json").read_text())["nct"]


def diagonal_heavy(heads, tokens):
    """Maps whose A + Aᵀ is mostly a true covariance, so that `nct` is not just zero."""
    return 0.6 * random_maps(heads, tokens, causal=False).astype(float) + 0.4 * np.eye(tokens)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", REFERENCE)
def test_matches_the_published_implementation(case, dtype):
    expected = REFERENCE[case]
    maps = np.array(expected["map"], dtype)
    result = monitor.phi(maps, "nct", permutations=expected["permutations"])
    assert result.value == pytest.approx(expected["phi"], abs=1e-4)
    assert result.cut is None


def test_phi_is_the_mean_of_the_heads_squashed_values():
    maps = diagonal_heavy(6, 21)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(21), (10, 1)), axis=1)
    expected = np.tanh([definition.nct_nats(head, orders[:, :10]) / 2.1 for head in maps])
    result = monitor.phi([maps[:2], maps[2:]], "nct", permutations=orders)
    assert expected.any()
    assert result.per_head.tolist() == pytest.approx(expected)
    assert result.per_layer.tolist() == pytest.approx([expected[:2].mean(), expected[2:].mean()])
    assert result.value == pytest.approx(expected.mean())


def test_the_exact_form_tries_cuts_of_every_size_and_has_no_tanh():
    maps = diagonal_heavy(4, 7)
    sides = [side for size in range(1, 7) for side in combinations(range(7), size)]
    expected = [definition.nct_nats(head, sides) for head in maps]
    result = monitor.phi(maps, "nct", search="exact")
    assert result.per_head.tolist() == pytest.approx(expected)
    assert result.value == pytest.approx(np.mean(expected))


def test_the_robust_form_drops_vanishing_singular_values():
    # The first block of A + Aᵀ + εI is singular: its off-diagonal equals its diagonal.
    attention = np.diag([0.3, 0.3, 0.5, 0.5])
    attention[0, 1] = attention[1, 0] = 0.3 + definition.EPSILON / 2
    attention[2, 3] = attention[3, 2] = 0.49
    expected = definition.nct_nats(attention, [[0, 2]], robust=True)
    robust = monitor.phi(attention, "nct", cut=[0, 2], robust=True)
    assert expected > 0.5
    assert robust.nats == pytest.approx(expected)
    assert monitor.phi(attention, "nct", cut=[0, 2]).nats != pytest.approx(expected, abs=0.1)


def test_draws_come_from_the_seed_and_not_from_torchs_generator():
    maps, state = diagonal_heavy(4, 16), torch.get_rng_state()
    values = [float(monitor.phi(maps, "nct", seed=seed, partitions=3).value) for seed in (1, 2, 1)]
    assert values[0] == values[2] != values[1]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("permutations", [[[0, 1, 2]], [[0, 1, 1, 3]], [0, 1, 2, 3]])
def test_permutations_must_be_permutations(permutations):
    with pytest.raises(InputError, match="0 to 3, once each"):
        monitor.phi(diagonal_heavy(1, 4), "nct", permutations=permutations)
