import numpy as np
import pytest

from monitor.errors import InputError
from monitor.measures.dynamics.gaussian import gaussian_mutual_information
from tests.measures.processes import with_covariance

NOISE = np.random.default_rng(0).normal(size=(5, 300))


def test_two_variables_match_the_closed_form():
    x, y = with_covariance([[4, 1.2], [1.2, 1]])
    result = gaussian_mutual_information(x, y)
    assert result.value.item() == pytest.approx(-np.log(1 - 0.6**2) / 2)
    assert (result.unit, result.reason) == ("nats", None)


def test_a_batch_of_sets_matches_log_determinants():
    series = np.random.default_rng(1).normal(size=(3, 5, 5)) @ NOISE

    def entropy(rows):
        return np.linalg.slogdet(np.cov(rows))[1] / 2

    expected = [entropy(s[:2]) + entropy(s[2:]) - entropy(s) for s in series]
    result = gaussian_mutual_information(series[:, :2], series[:, 2:])
    np.testing.assert_allclose(result.value, expected)


def test_constants_duplicates_and_units_change_nothing():
    x, y = NOISE[0], NOISE[0] + NOISE[1]
    padded = gaussian_mutual_information(
        [x, np.full(300, 0.1), 3 - 1e9 * x], [1e-200 * y, 1e200 * y]
    )
    assert padded.value.item() == pytest.approx(gaussian_mutual_information(x, y).value.item())


def test_a_series_and_its_copy_are_null_with_the_reason():
    result = gaussian_mutual_information(NOISE[0], 2 * NOISE[0])
    assert result.value is None
    assert "unbounded" in result.reason


def test_series_of_different_lengths_are_refused():
    with pytest.raises(InputError, match=r"\[1, 300\] and \[1, 299\]"):
        gaussian_mutual_information(NOISE[0], NOISE[1, 1:])
