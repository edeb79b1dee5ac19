import antropy
import numpy as np
import pytest
import torch

from monitor.errors import InputError
from monitor.measures.layers.perturbation import perturbational_complexity

LAYERS, TOKENS = 12, 64
EMBEDDINGS = torch.randn(TOKENS, 16, generator=torch.Generator().manual_seed(0))


def responding(cells):
    """A model whose states follow any change of its input, but only in `cells`."""
    cells = torch.as_tensor(cells).unsqueeze(-1)
    return lambda x: 1 + cells * (x - EMBEDDINGS).sum(0)


@pytest.mark.parametrize("fill", [0, 1])
def test_a_model_that_ignores_its_input_or_responds_everywhere_gives_zero(fill):
    result = perturbational_complexity(responding(np.full((LAYERS, TOKENS), fill)), EMBEDDINGS)
    assert (result.value, result.spread, result.reason) == (0, 0, None)
    assert result.active.float().mean() == fill


def test_an_intricate_response_scores_far_above_a_simple_one():
    wave = np.arange(TOKENS) < 5 * np.arange(LAYERS)[:, None]
    scattered = np.random.default_rng(0).random((LAYERS, TOKENS)) < 0.4
    simple = perturbational_complexity(responding(wave), EMBEDDINGS)
    intricate = perturbational_complexity(responding(scattered), EMBEDDINGS)
    assert simple.value < 0.25 < 0.9 < intricate.value
    assert simple.baseline == pytest.approx(1, abs=0.15)


def test_matches_antropy_under_casalis_normalisation():
    cells = np.random.default_rng(1).random((LAYERS, TOKENS)) < 0.3
    bits = cells[:, cells.sum(0).argsort(kind="stable")].ravel()
    p = bits.mean()
    source = -p * np.log2(p) - (1 - p) * np.log2(1 - p)
    expected = antropy.lziv_complexity(bits.astype(int), normalize=True) / source
    assert perturbational_complexity(responding(cells), EMBEDDINGS).value == pytest.approx(expected)


def test_each_trial_pushes_one_token_of_a_copy_with_its_own_generator():
    state, given = torch.get_rng_state(), EMBEDDINGS.clone()
    result = perturbational_complexity(lambda x: x.mul_(2)[None], given, trials=4)
    assert result.active.nonzero()[:, 2].tolist() == [1, 5, 9, 13]
    assert torch.equal(given, EMBEDDINGS)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("respond", "tokens", "reason"),
    [(lambda x: x[None], 3, "too short"), (lambda x: x[None].log(), TOKENS, "NaN")],
)
def test_too_few_tokens_or_broken_states_give_null_and_the_reason(respond, tokens, reason):
    result = perturbational_complexity(respond, EMBEDDINGS[:tokens])
    assert result.value is None
    assert reason in result.reason


def test_states_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match="layers, tokens, width"):
        perturbational_complexity(lambda x: x, EMBEDDINGS)
