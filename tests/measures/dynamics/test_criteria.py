from itertools import product

import numpy as np
import pytest

from monitor.errors import InputError
from monitor.measures.dynamics.criteria import emergence_criteria
from tests.measures.processes import REFERENCE, as_steps, exact_var

STATES = list(product([0, 1], repeat=2))


def check(result, case):
    found = {name: getattr(result, name).item() for name in ("psi", "delta", "gamma")}
    assert found == pytest.approx(REFERENCE["criteria"][case], abs=1e-6)


@pytest.mark.parametrize(
    ("case", "weight"),
    [
        ("parity_099", lambda now, then: 99 if sum(now) % 2 == sum(then) % 2 else 1),
        ("downward_xor", lambda now, then: int(then[0] == sum(now) % 2)),
    ],
)
def test_the_parity_systems_of_rosas_match(case, weight):
    steps = [(a, b) for a, b in product(STATES, STATES) for _ in range(weight(a, b))]
    parts, segments = as_steps(*np.array(steps).transpose(1, 2, 0))
    result = emergence_criteria(parts, parts.sum(0) % 2, kind="discrete", segments=segments)
    check(result, case)
    assert result.unit == "bits"


@pytest.mark.parametrize(("case", "noise"), [("var_sum", 0), ("var_sum_anticorr", -0.9)])
def test_the_sum_of_an_autoregressive_pair_matches(case, noise):
    parts, segments = exact_var(np.full((2, 2), 0.4), [[1, noise], [noise, 1]])
    check(emergence_criteria(parts, parts.sum(0), segments=segments), case)


def test_the_sum_of_a_sampled_pair_matches():
    parts = np.array([REFERENCE["series"]["x"], REFERENCE["series"]["y"]])
    check(emergence_criteria(parts, parts.sum(0)), "series_V_sum")


def test_symbols_may_be_any_values():
    macro = np.resize([0.5, -2, 7], 301)
    result = emergence_criteria(np.ones((1, 301)), macro, kind="discrete")
    assert result.psi.item() == pytest.approx(np.log2(3))


def test_continuous_values_are_refused_as_symbols():
    parts = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.raises(InputError, match="bin it"):
        emergence_criteria(parts, parts.sum(0), kind="discrete")
