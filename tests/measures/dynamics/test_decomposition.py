import numpy as np
import pytest

from monitor.errors import InputError
from monitor.measures.dynamics.decomposition import phiid, phiid_pairs
from tests.measures.processes import REFERENCE, exact_var, simulate_var

SERIES = REFERENCE["series"]


def atoms(result):
    return {name: value.item() for name, value in result.atoms.items()}


@pytest.mark.parametrize("case", REFERENCE["var"])
def test_autoregressive_pairs_match_phyid(case):
    (x, y), segments = exact_var(case["A"], case["Q"])
    result = phiid(x, y, segments=segments)
    assert atoms(result) == pytest.approx(case["atoms_nats"], abs=1e-6)
    assert sum(atoms(result).values()) == pytest.approx(case["TDMI"], abs=1e-6)
    assert result.phi_r.item() == pytest.approx(case["phi_R"], abs=1e-6)
    assert result.synergy.item() == pytest.approx(case["emergence_capacity"], abs=1e-6)


@pytest.mark.parametrize(("kind", "unit"), [("gaussian", "nats"), ("discrete", "bits")])
def test_a_sampled_pair_matches_phyid(kind, unit):
    result = phiid(SERIES["x"], SERIES["y"], kind=kind)
    assert atoms(result) == pytest.approx(SERIES[f"{kind}_MMI"], abs=1e-6)
    assert (result.unit, result.reason) == (unit, None)


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_all_pairs_of_a_batch_equal_each_pair_alone(kind):
    series = np.random.default_rng(0).normal(size=(2, 4, 120)).cumsum(-1)
    together = phiid_pairs(series, 2, kind=kind)
    assert together.phi_r.shape == (2, 6)
    for index, (first, second) in enumerate(together.pairs):
        alone = phiid(series[:, first], series[:, second], 2, kind=kind)
        for name, value in alone.atoms.items():
            np.testing.assert_allclose(together.atoms[name][:, index], value, atol=1e-12)


def test_the_lag_finds_a_delayed_copy():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = np.roll(x, 3) + noise
    assert phiid(x, y, lag=3).atoms["xty"].item() == pytest.approx(np.log(2) / 2, abs=0.05)
    assert phiid(x, y, lag=1).phi_r < 0.01


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_a_dead_head_shares_nothing_and_a_duplicate_is_all_redundancy(kind):
    x = simulate_var([[0.8]], 500)[0]
    dead, twin = phiid(x, np.full(500, 0.1), kind=kind), phiid(x, x, kind=kind)
    memory = dead.atoms["xtx"].item()
    assert memory > 0.2
    assert atoms(dead) == pytest.approx(dict.fromkeys(dead.atoms, 0) | {"xtx": memory}, abs=1e-9)
    assert atoms(twin) == pytest.approx(dict.fromkeys(dead.atoms, 0) | {"rtr": memory}, abs=1e-9)


def test_a_ramp_is_null_and_spoils_only_its_own_pairs():
    series = np.random.default_rng(0).normal(size=(3, 50))
    series[2] = np.arange(50)
    result = phiid_pairs(series)
    assert result.phi_r.isnan().tolist() == [False, True, True]
    assert "unbounded" in result.reason
    assert phiid(series[0], series[2]).phi_r is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"lag": 0}, "lag"), ({"kind": "binary"}, "kind"), ({"segments": [0, 1]}, "segments")],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        phiid(SERIES["x"], SERIES["y"], **options)
