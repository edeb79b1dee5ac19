"""Expected values come from quadrature, and agree with EI-research-group/deep-ei at c8f6f20."""

import numpy as np
import pytest
import torch

from monitor.errors import InputError, LimitError
from monitor.measures.layers.feedforward import layer_information, layer_summary


def gaussian(outputs, inputs, scale=1.0):
    return np.random.default_rng(0).normal(scale=scale, size=(outputs, inputs))


@pytest.mark.parametrize(
    ("activation", "weight", "bins", "bits"),
    [
        ("sigmoid", 1, 8, 0.946532),
        ("sigmoid", 1, 64, 3.784363),
        ("sigmoid", np.e, 8, 1.642289),
        ("sigmoid", np.e, 64, 4.399179),
        ("sigmoid", 10, 64, 2.502083),
        ("tanh", 1, 64, 5.198842),
        ("tanh", 1.313035, 64, 5.037277),
        ("relu", 1, 64, 6),
        ("relu", 0.5, 64, 5),
        ("relu", 2, 64, 3.441766),  # deep-ei drops the outputs above 1, and so gives 5.
    ],
)
def test_a_single_edge_matches_the_reference(activation, weight, bins, bits):
    result = layer_information([[weight]], None, activation, bins=bins, samples=200_000)
    assert [result.ei, result.ei_parts] == pytest.approx([bits, bits], abs=0.005)
    assert result.sensitivity == pytest.approx(bits, abs=5e-4)


@pytest.mark.parametrize(
    ("activation", "bins", "best", "bits"),
    [
        ("sigmoid", 8, 2.2, 1.759649),
        ("sigmoid", 16, 3.1, 2.612176),
        ("sigmoid", 32, 3.0, 3.48434),
        ("sigmoid", 64, 2.4, 4.431056),
        ("tanh", 8, 1.3, 2.549878),
        ("tanh", 16, 1.55, 3.432911),
        ("tanh", 32, 1.05, 4.254509),
        ("tanh", 64, 1.0, 5.198842),
        *(("relu", 2**bits, 1.0, bits) for bits in range(3, 7)),
    ],
)
def test_an_edges_information_peaks_where_the_authors_found(activation, bins, best, bits):
    curve = {
        weight: layer_information([[weight]], None, activation, bins=bins).sensitivity
        for weight in np.arange(0.5, 4, 0.05)
    }
    assert max(curve, key=curve.get) == pytest.approx(best)
    assert max(curve.values()) == pytest.approx(bits, abs=1e-3)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ([[3.1, -2.3]], [2.248976, 1.120447, 1.128529, 3.366716, 2.246269]),
        ([[2.7, 0], [0, 2.7]], [3.292614, 3.292614, 0, 3.292821, 0.000207]),
        ([[3.1, -2.3], [1.7, 2.9]], [3.326036, 1.89724, 1.428797, 6.433141, 4.535901]),
        ([[4], [4], [4]], [1.583591, 4.750774, -3.167183, 4.750772, 0]),
    ],
)
def test_small_layers_match_the_reference(weight, expected):
    result = layer_information(weight, samples=200_000)
    assert result[:5] == pytest.approx(expected, abs=0.01)
    assert result.sensitivity == pytest.approx(expected[3], abs=5e-4)


def test_sampling_within_a_few_cells_agrees_with_a_full_histogram():
    weight, bias = gaussian(3, 4, scale=3), np.array([1.0, -2, 0.5])
    x = np.random.default_rng(1).random((2_000_000, 4))
    y = 1 / (1 + np.exp(-x @ weight.T - bias))
    inputs, outputs = ((8 * v).astype(int) @ 8 ** np.arange(v.shape[1]) for v in (x, y))

    def entropy(codes):
        shares = np.unique(codes, return_counts=True)[1] / len(codes)
        return -shares @ np.log2(shares)

    expected = entropy(inputs) + entropy(outputs) - entropy(inputs * 512 + outputs)
    assert layer_information(weight, bias).ei == pytest.approx(expected, abs=0.1)


def test_a_wide_layer_gives_no_ei_and_no_biased_parts():
    torch.manual_seed(0)
    weight = torch.nn.Linear(64, 64, bias=False).weight
    few, many = (layer_information(weight, samples=samples) for samples in (1000, 100_000))
    # A plain histogram gives EI = log₂ samples, and an EI_parts of 68.79, 30.77 and 26.26 at
    # 1e3, 1e4 and 1e5 samples. Its bias falls as 1 / samples, which points to 25.76.
    assert (few.ei, few.ei_parts, few.phi_ff, many.ei, many.phi_ff) == (None,) * 5
    assert "sampling bias" in few.reason
    assert "number of samples" in many.reason
    assert many.ei_parts == pytest.approx(25.76, abs=0.15)


def test_many_inputs_do_not_turn_ei_into_the_entropy_of_the_outputs():
    result = layer_information(gaussian(2, 25))
    assert 0.5 < result.output_entropy - result.ei < 1.5


def test_a_layer_of_zeros_carries_nothing_and_one_of_nan_says_why():
    assert layer_information(np.zeros((3, 3)))[:6] == pytest.approx([0] * 6, abs=1e-9)
    broken = np.ones((99, 99))
    broken[98, 98] = np.nan
    for result in (layer_information(broken[-2:, -2:]), layer_summary(broken).mean):
        assert (result.ei, result.reason) == (None, "the weights hold NaN or infinity")


def test_a_small_layer_is_summarised_whole():
    summary = layer_summary(gaussian(3, 5))
    assert summary.mean == layer_information(gaussian(3, 5), samples=20_000)
    assert (summary.spread, summary.scope) == (None, "the whole 5×3 layer")


@pytest.mark.parametrize("shape", [(300, 200), (8, 25)])
def test_a_wide_or_saturated_layer_is_summarised_in_stated_blocks(shape):
    state = torch.get_rng_state()
    summary = layer_summary(gaussian(*shape))
    assert summary.scope == "16 random 4×4 blocks"
    assert 0 < summary.spread.ei < summary.mean.ei < 4 * 3
    assert summary == layer_summary(gaussian(*shape)) != layer_summary(gaussian(*shape), seed=1)
    assert torch.equal(state, torch.get_rng_state())


def test_a_block_drives_its_outputs_as_the_whole_layer_does():
    weight = np.random.default_rng(0).choice([-0.3, 0.3], size=(1, 100), p=[0.45, 0.55])
    whole = layer_information(weight, [-1.0]).output_entropy
    assert layer_summary(weight, [-1.0]).mean.output_entropy == pytest.approx(whole, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        (([1, 2],), {}, InputError, "outputs, inputs"),
        (([[1]], [1, 2]), {}, InputError, "`bias`"),
        (([[1]], None, "swish"), {}, InputError, "no activation 'swish'"),
        (([[1]],), {"bins": 1}, InputError, "`bins`"),
        (([[1]],), {"span": (1, 1)}, InputError, "`span`"),
        ((np.ones((768, 768)),), {}, LimitError, "smaller blocks"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        layer_information(*arguments, **options)
