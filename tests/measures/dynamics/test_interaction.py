from itertools import combinations, permutations

import numpy as np
import pytest
from scipy.signal import hilbert
from statsmodels.api import OLS, add_constant

from monitor.errors import LimitError
from monitor.measures.dynamics.interaction import causal_density, o_information, phase_synchrony
from tests.measures.processes import exact_var, simulate_var, with_covariance

CHAIN = [[0.5, 0, 0], [0.6, 0.3, 0], [0, 0.7, 0.2]]


@pytest.mark.parametrize("samples", [200, 201])
def test_synchrony_matches_scipy(samples):
    series = simulate_var(CHAIN, samples) + 5
    phases = np.angle(hilbert(series - series.mean(-1, keepdims=True)))
    locking = [abs(np.exp(1j * (a - b)).mean()) for a, b in combinations(phases, 2)]
    assert phase_synchrony(series).value.item() == pytest.approx(np.mean(locking))


def test_shifted_sines_are_locked_and_a_constant_is_left_out():
    angle = np.arange(256) * 2 * np.pi / 32
    result = phase_synchrony([np.sin(angle), np.sin(angle + 1), np.full(256, 0.3)])
    assert result.value.item() == pytest.approx(1)
    assert result.matrix[2].isnan().all()
    assert "constant" in result.reason


@pytest.mark.parametrize("order", [1, 3])
def test_causal_density_matches_statsmodels(order):
    series = simulate_var(CHAIN, 400)

    def residual(target, sources):
        lags = [series[s, order - k : -k] for s in sources for k in range(1, order + 1)]
        return OLS(series[target, order:], add_constant(np.transpose(lags))).fit().ssr

    expected = np.zeros((3, 3))
    for i, j in permutations(range(3), 2):
        expected[i, j] = np.log(residual(j, {0, 1, 2} - {i}) / residual(j, range(3)))
    result = causal_density(series, order)
    np.testing.assert_allclose(result.matrix, expected, atol=1e-9)
    assert result.value.item() == pytest.approx(expected.sum() / 6)


def test_causal_density_of_a_known_process():
    series, segments = exact_var([[0, 0], [0.8, 0]], np.eye(2))
    result = causal_density(series, segments=segments)
    np.testing.assert_allclose(result.matrix, [[0, np.log(1 + 0.8**2)], [0, 0]], atol=1e-9)


def test_constants_and_duplicates_cause_nothing():
    x, y, _ = simulate_var(CHAIN, 400)
    result = causal_density([x, x, np.ones(400), y])
    assert result.reason is None
    assert result.matrix[:3].max() < 1e-9


@pytest.mark.parametrize(("size", "rho"), [(3, 0.5), (3, -0.4), (4, 0.7), (4, 0)])
def test_o_information_of_equally_correlated_series_matches_the_closed_form(size, rho):
    def entropy(n):
        return ((n - 1) * np.log(1 - rho) + np.log(1 + (n - 1) * rho)) / 2

    series = with_covariance(rho + (1 - rho) * np.eye(size))
    expected = (size - 2) * entropy(size) - size * entropy(size - 1)
    assert o_information(series).value.item() == pytest.approx(expected, abs=1e-9)


def test_o_information_tells_redundant_triples_from_synergistic_ones():
    a, b, c, d, e = np.random.default_rng(0).normal(size=(5, 2000))
    result = o_information([a, b, a + b + 0.3 * c, a + 0.5 * d, a + 0.5 * e], 3)
    each = dict(zip(map(tuple, result.multiplets.tolist()), result.each.tolist(), strict=True))
    assert len(each) == 10
    assert each[0, 1, 2] < -0.5 < 0.3 < each[0, 3, 4]


def test_too_many_multiplets_are_refused_at_once():
    with pytest.raises(LimitError, match="fewer series"):
        o_information(np.zeros((144, 10)), 4)
