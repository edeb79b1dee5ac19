"""Where the formula holds, these agree with jakezj/NIS_for_Causal_Emergence at d468869."""

import pytest
import torch

from monitor.errors import InputError
from monitor.measures.emergence.gaussian_ei import gaussian_effective_information


@pytest.mark.parametrize(
    ("matrix", "sigma", "half_width", "nats", "small_noise"),
    [
        ([[1.0]], [0.01], 1, 3.879379, True),
        ([[1.0]], [0.1], 1, 1.576794, True),
        ([[1.0]], [1.0], 1, -0.725791, False),  # The true value is 0.143711.
        ([[2.0, 0], [0, 0.5]], [0.1, 0.2], 1, 2.46044, False),  # And here 2.866864.
        ([[1.0, 0.1], [-0.1, 1]], [0.1, 0.1], 10, 7.768708, True),
    ],
)
def test_linear_maps_match_the_reference(matrix, sigma, half_width, nats, small_noise):
    result = gaussian_effective_information(lambda x: x @ torch.tensor(matrix).T, sigma, half_width)
    assert result.ei == pytest.approx(nats, abs=1e-6)
    assert result.per_dimension == pytest.approx(nats / len(sigma), abs=1e-6)
    assert result.reason is None if small_noise else "noise is not small" in result.reason


def test_tanh_matches_quadrature():
    result = gaussian_effective_information(torch.tanh, [0.01], points=1 << 16)
    assert (result.ei, result.reason) == (pytest.approx(3.574219, abs=1e-5), None)


def test_a_zero_jacobian_gives_null_and_not_an_inflated_value():
    result = gaussian_effective_information(torch.relu, [0.01])
    assert result.ei is None
    assert "singular on 50%" in result.reason


def test_a_map_that_folds_says_so():
    assert "folds" in gaussian_effective_information(torch.abs, [0.01]).reason


def test_no_noise_gives_null():
    result = gaussian_effective_information(torch.tanh, [0.0])
    assert (result.ei, "infinite" in result.reason) == (None, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((torch.tanh, [-1.0]), "`sigma`"),
        ((torch.tanh, [0.1], 0), "`half_width`"),
        ((lambda x: x[:, :1], [0.1, 0.1]), "keep the shape"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        gaussian_effective_information(*arguments)
