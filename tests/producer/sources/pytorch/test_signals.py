"""What only the model's own process can know: its largest scores, and its surprisal."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.producer.plain import VOCABULARY, Decoder
from tests.producer.rig import generate, ids, once, tiny, watching

pytestmark = pytest.mark.usefixtures("no_grad")


def row_sums(model, text):
    """[B, heads, L]: the log-sum-exp of each row of a plain decoder."""
    x, sums = model.embed(text), []
    later = torch.ones(text.shape[1], text.shape[1]).triu(1).bool()
    for layer in model.layers:
        q, k, _ = layer.split(x)
        sums.append((q @ k.mT / 8**0.5).masked_fill(later, -torch.inf).logsumexp(-1))
        x = layer(x)
    return torch.cat(sums, 1)


def max_logits(seen):
    return np.array([frame.blocks[0].signals["max_logit"] for frame in seen.windows()])


def surprisals(seen):
    return [frame.scalars.get("surprisal") for frame in seen.frames()]


def true_surprisals(model, text):
    return cross_entropy(model(text).logits[0, :-1], text[0, 1:], reduction="none").tolist()


@pytest.mark.parametrize(
    ("route", "rows"), [("sdpa", np.s_[:]), ("softmax", np.s_[:1, :, -8:])], ids=["batch", "window"]
)
def test_max_logit_is_the_largest_log_sum_exp_that_the_kernel_gives(route, rows):
    model, text = Decoder(route), ids(3, 20)
    seen = once(model, text, settings={"window": 8})
    np.testing.assert_allclose(max_logits(seen)[0], row_sums(model, text)[rows].amax((0, 2)), 1e-4)


def test_a_padded_decode_steps_max_logit_is_that_of_its_own_row_under_each_kernel():
    prompt, mask = ids(2, 9), (torch.arange(9) >= torch.tensor([[0], [3]])).long()
    with watching(model := tiny("llama"), sequence=1) as padded:
        generate(model, prompt, 5, attention_mask=mask)
    with watching(model := tiny("llama", attention="eager")) as alone:
        generate(model, prompt[1:, 3:], 5)
    np.testing.assert_allclose(max_logits(padded), max_logits(alone), atol=1e-4)


@pytest.mark.parametrize("use_cache", [True, False])
def test_each_generated_token_has_its_surprisal(use_cache):
    model = tiny("llama")
    with watching(model) as seen:
        text, _ = generate(model, ids(1, 6), 8, do_sample=True, use_cache=use_cache)
    assert surprisals(seen)[1:] == pytest.approx(true_surprisals(model, text)[5:-1], abs=1e-4)


def test_a_beams_token_is_scored_by_the_beam_that_it_continues():
    model, leaders = tiny("llama"), []

    def note_leader(sequences, scores):
        leaders.append(sequences[:1].clone())
        return scores

    with watching(model) as seen:
        generate(model, ids(1, 4), 12, num_beams=3, logits_processor=[note_leader])
    expected = [true_surprisals(model, leader)[-1] for leader in leaders[1:]]
    assert surprisals(seen)[1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("real", "window"), [(slice(0, 20), 8), (slice(0, 6), 8), (slice(9, 20), 16)]
)
def test_a_whole_window_has_the_mean_surprisal_of_its_real_tokens(real, window):
    model, text, mask = tiny("llama").train(), ids(1, 20), torch.zeros(1, 20, dtype=torch.long)
    mask[0, real] = 1
    seen = once(model, text, attention_mask=mask, labels=text, settings={"window": window})
    expected = np.mean(true_surprisals(model, text[:, real])[1 - window :])
    assert surprisals(seen) == [pytest.approx(expected, abs=1e-4)]


def test_a_plain_models_bare_logits_count_and_its_probabilities_do_not():
    model, text = Decoder(), ids(1, 12)
    model.router = nn.Linear(16, VOCABULARY)
    assert surprisals(once(model, text)) == [None]
    model = nn.Sequential(model.embed, nn.Sequential(*model.layers), model.router)
    expected = cross_entropy(model(text)[0, :-1], text[0, 1:]).item()
    assert surprisals(once(model, text)) == [pytest.approx(expected, abs=1e-4)]


@pytest.mark.parametrize(
    ("kind", "auto"),
    [
        ("bert", "AutoModelForMaskedLM"),
        ("llama", "AutoModel"),
        ("llama", "AutoModelForTokenClassification"),
    ],
)
def test_a_model_that_predicts_no_next_token_has_no_surprisal(kind, auto):
    assert surprisals(once(tiny(kind, auto), ids(1, 12))) == [None]
