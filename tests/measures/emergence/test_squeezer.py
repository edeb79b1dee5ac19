import numpy as np
import pytest
import torch

from monitor.errors import InputError, LimitError
from monitor.measures.emergence.coupling import Squeezers
from monitor.measures.emergence.squeezer import neural_information_squeezer
from scripts.reproduction.systems import spring


@pytest.mark.parametrize("seed", range(3))
def test_the_spring_oscillator_has_two_macro_dimensions(seed):
    result = neural_information_squeezer(*spring(2000, seed), steps=100, seed=seed)
    assert result.best == 2
    assert [scale.predicts for scale in result.scales] == [False, True, True, True]
    # The sensors' own errors, of variance 1 beside 100 / 3, cannot be predicted.
    assert result.scales[1].error == pytest.approx(1 / (1 + 100 / 3), rel=0.15)
    assert result.scales[1].reason is None
    assert "noise is not small" in result.scales[3].reason


def test_learns_a_map_and_a_view_that_are_not_linear():
    random = np.random.default_rng(0)
    state = random.uniform(-1, 1, 2000)

    def observe(x):
        return np.column_stack([x, x**2 + 0.05 * random.normal(size=len(x))])

    # The best linear model through one dimension leaves about half of the variance.
    result = neural_information_squeezer(
        observe(state), observe(0.95 - 1.95 * state**2), dimensions=[1]
    )
    assert result.scales[0].error < 0.1


def test_decoding_inverts_encoding_whatever_the_weights():
    generator = torch.Generator().manual_seed(0)
    model = Squeezers([1, 3], torch.tensor([1.0, 2, 3]), 8, generator).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(std=0.3, generator=generator)
    x = torch.randn(20, 3, generator=generator)
    assert (model.encode(x) - x).abs().max() > 0.5
    torch.testing.assert_close(model.decode(model.encode(x)), x.expand(2, -1, -1))


def test_duplicated_and_constant_columns_leave_one_dimension():
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    series = np.column_stack([walk, walk, np.ones(300)])
    result = neural_information_squeezer(series, steps=25)
    assert result.best == 1
    assert abs(np.corrcoef(result.scales[0].macro[:, 0].numpy(), walk[:-1])[0, 1]) > 0.99
    assert result.scales[1].ei is None
    assert result.scales[1].reason == "the series spans fewer than 2 dimensions"


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        (np.random.default_rng(0).normal(size=(400, 3)), "no dimension predicts"),
        (np.full((400, 3), 0.1), "only 0 of the columns vary"),
        (np.zeros((400, 0)), "only 0 of the columns vary"),
        (np.arange(30.0).reshape(10, 3), "too short"),
        (np.zeros((0, 3)), "too short"),
    ],
)
def test_a_series_with_no_dynamics_to_learn_gives_null_and_its_reason(series, reason):
    result = neural_information_squeezer(series, steps=25)
    assert result.best is None
    assert reason in result.reason


def test_repeats_itself_reports_progress_and_leaves_the_global_generator_alone():
    state, calls = torch.get_rng_state(), []
    first = neural_information_squeezer(*spring(200), steps=30, progress=lambda *c: calls.append(c))
    second = neural_information_squeezer(*spring(200), steps=30)
    assert [scale[:-1] for scale in first.scales] == [scale[:-1] for scale in second.scales]
    assert calls == [(25, 30), (30, 30)]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("series", "options", "error", "cause"),
    [
        (np.ones(99), {}, InputError, "one shape"),
        (np.full((99, 2), np.nan), {}, InputError, "NaN"),
        (np.ones((99, 2)), {"dimensions": np.arange(1, 4)}, InputError, "within 1 to 2"),
        (np.ones((99, 257)), {}, LimitError, "limit of 256"),
    ],
)
def test_bad_input_names_its_cause(series, options, error, cause):
    with pytest.raises(error, match=cause):
        neural_information_squeezer(series, **options)
