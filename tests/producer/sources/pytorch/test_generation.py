"""Decoders under generate(): every step's window is the eager map's, and no logit changes."""

import pytest
import torch
import transformers

from monitor.producer.sources.pytorch import attention, cycle, spans
from tests.producer.rig import (
    CACHE,
    DECODERS,
    assert_identical,
    assert_window,
    decoder,
    dynamic_cache,
    eager,
    generate,
    ids,
    needs_cache_layers,
    tiny,
    watching,
)

WINDOW = 8


@pytest.fixture(params=["read at once", "left on the device"])
def masks(request, monkeypatch):
    """On a GPU the mask's values are out of reach until the cycle is over."""
    if request.param == "left on the device":
        for module in (attention, cycle, spans):
            monkeypatch.setattr(module, "is_cheap_to_read", lambda device: False)


def assert_steps(windows, maps, prompt, sample=0):
    assert len(windows) == maps.shape[1] - prompt + 1
    for end, frame in enumerate(windows, prompt):
        assert frame.growing
        assert_window(frame.blocks[sample], maps, min(end, WINDOW), end=end)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", DECODERS)
def test_each_step_gives_the_eager_window(name, cache):
    model, prompt = decoder(name), ids(1, 6)
    unwatched = generate(model, prompt, 10, cache_implementation=cache)
    with watching(model, window=WINDOW) as seen:
        watched = generate(model, prompt, 10, cache_implementation=cache)
    assert_identical(watched, unwatched)
    assert seen.streams == ["decoder"]
    assert [frame.cycle for frame in seen.frames()] == list(range(10))
    assert [frame.blocks[0].size for frame in seen.frames()] == [6] + [1] * 9
    assert_steps(seen.windows(), eager(model, watched[0][:, :-1]), 6)


@pytest.mark.usefixtures("masks")
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2 eager", "grouped queries", "sliding and full layers"])
def test_left_padding_is_removed_from_every_sample(name, cache):
    model, prompt, pads = decoder(name), ids(3, 11), [0, 8, 2]
    mask = (torch.arange(11) >= torch.tensor(pads)[:, None]).long()
    options = {"attention_mask": mask, "cache_implementation": cache}
    unwatched = generate(model, prompt, 8, **options)
    with watching(model, window=WINDOW, sequence=1, samples=2) as seen:
        watched = generate(model, prompt, 8, **options)
    assert_identical(watched, unwatched)
    for sample, row in enumerate([1, 2]):
        maps = eager(model, watched[0][row : row + 1, pads[row] : -1])
        assert_steps(seen.windows(), maps, 11 - pads[row], sample)


@pytest.mark.usefixtures("masks")
@pytest.mark.parametrize("name", ["gpt2", "gpt2 eager", "grouped queries"])
def test_padding_between_prompt_and_answer_is_removed(name):
    model, text = decoder(name), ids(1, 14)
    mask = torch.ones_like(text)
    mask[:, 5:8] = 0

    @torch.no_grad()
    def chunks():
        positions, cache = mask.cumsum(1) - 1, dynamic_cache(model)
        for start, stop in [(0, 7), (7, 8), (8, 9), (9, 11), (11, 14)]:
            inputs = {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
            yield model(text[:, start:stop], **{CACHE: cache}, **inputs).logits

    with watching(model, window=WINDOW) as seen:
        watched = list(chunks())
    assert_identical(watched, list(chunks()))
    maps = eager(model, text[mask.bool()][None])
    for end, frame in zip([5, 6, 8, 11], seen.windows(), strict=True):
        assert_window(frame.blocks[0], maps, min(end, WINDOW), end=end)


@pytest.mark.parametrize("name", ["gpt2", "gpt2 eager", "grouped queries"])
def test_beam_search_follows_the_best_beam(name):
    model, prompt, leaders = decoder(name), ids(2, 4), []

    def note_leader(sequences, scores):
        leaders.append(sequences[3].clone())
        return scores

    unwatched = generate(model, prompt, 12, num_beams=3)
    with watching(model, window=WINDOW, sequence=1) as seen:
        watched = generate(model, prompt, 12, num_beams=3, logits_processor=[note_leader])
    assert_identical(watched, unwatched)
    assert len({frame.blocks[0].sequence for frame in seen.frames()}) > 2, "no beam overtook"
    for leader, frame in zip(leaders, seen.windows(), strict=True):
        assert_window(frame.blocks[0], eager(model, leader[None]), min(len(leader), WINDOW))


@needs_cache_layers
def test_a_layer_that_attends_twice_shows_both_in_every_step():
    model = tiny("diffllama")
    with watching(model, window=WINDOW) as seen:
        text, logits = generate(model, ids(1, 4), 12)
    assert_identical((text, logits), generate(model, ids(1, 4), 12))
    layers = eager(model, text[:, :-1]).reshape(2, 4, 15, 15)
    assert_steps(seen.windows(), layers.repeat(2, 0).reshape(16, 15, 15), 4)


def test_a_step_that_may_read_no_key_is_passed_over():
    model, text = decoder("grouped queries"), ids(1, 8)
    cache = dynamic_cache(model)
    with watching(model) as seen:
        for step in range(8):
            mask = torch.full((1, 1, 1, step + 1), step != 5)
            model(text[:, step : step + 1], **{CACHE: cache}, attention_mask=mask)
    assert [frame.cycle for frame in seen.frames()] == [0, 1, 2, 3, 4, 6, 7]


@pytest.mark.parametrize("precision", ["bfloat16", "autocast"])
def test_low_precision_generation_is_exact_for_the_models_own_queries_and_keys(
    precision, monkeypatch
):
    model, prompt, rows = decoder("grouped queries"), ids(1, 1), []
    model = model.bfloat16() if precision == "bfloat16" else model
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def eager_too(query, key, *args, scale, **options):
        q, k = (
            one[0].bfloat16().double()
            for one in (query, key.repeat_interleave(4 // key.shape[1], 1))
        )
        row = (scale * q @ k.mT).softmax(-1)
        rows.append(torch.nn.functional.pad(row, (0, 14 - row.shape[2])))
        return sdpa(query, key, *args, scale=scale, **options)

    with torch.autocast("cpu", enabled=precision == "autocast"):
        with watching(model, window=WINDOW) as seen:
            watched = generate(model, prompt, 14)
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", eager_too)
        assert_identical(watched, generate(model, prompt, 14))
    assert_steps(seen.windows(), torch.cat([torch.cat(rows[i::2], 1) for i in (0, 1)]), 1)


def test_a_second_generation_starts_its_own_window():
    model = decoder("gpt2")
    with watching(model, window=WINDOW) as seen:
        first, _ = generate(model, ids(1, 3), 4)
        second, _ = generate(model, ids(1, 7, seed=2), 4)
    windows = seen.windows()
    assert_steps(windows[:4], eager(model, first[:, :-1]), 3)
    assert_steps(windows[4:], eager(model, second[:, :-1]), 7)
    assert windows[3].blocks[0].sequence != windows[4].blocks[0].sequence


def test_interleaved_conversations_are_never_stitched_together():
    model, texts = decoder("gpt2"), ids(2, 12)
    caches = [dynamic_cache(model), dynamic_cache(model)]
    with watching(model, window=WINDOW) as seen, torch.no_grad():
        for position in range(12):
            for text, cache in zip(texts, caches, strict=True):
                model(text[None, position : position + 1], **{CACHE: cache})
    for turn, text in enumerate(texts):
        assert_steps(seen.windows()[turn::2], eager(model, text[None]), 1)


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "gpt2 eager",
        "grouped queries",
        pytest.param("soft-capped", marks=needs_cache_layers),
    ],
)
def test_a_cache_reordered_by_hand_restarts_the_window(name):
    model, texts = decoder(name), ids(2, 8)
    cache = dynamic_cache(model)
    with watching(model, window=WINDOW) as seen, torch.no_grad():
        model(texts[:, :7], **{CACHE: cache})
        cache.reorder_cache(torch.tensor([1, 0]))
        model(texts.flip(0)[:, 7:], **{CACHE: cache})
    assert_window(seen.windows()[-1].blocks[0], eager(model, texts[1:]), 1)


def test_tokens_taken_back_are_replaced():
    model, text, draft = decoder("gpt2"), ids(1, 12), ids(1, 3, seed=5)
    cache = dynamic_cache(model)
    with watching(model, window=WINDOW) as seen, torch.no_grad():
        model(text[:, :6], **{CACHE: cache})
        model(torch.cat([text[:, 6:8], draft], 1), **{CACHE: cache})
        cache.crop(-3)
        model(text[:, 8:], **{CACHE: cache})
    assert_window(seen.windows()[-1].blocks[0], eager(model, text), WINDOW)


def test_generation_without_a_cache_is_growing():
    model, text = decoder("gpt2"), ids(1, 6)
    with watching(model, window=WINDOW) as seen, torch.no_grad():
        generate(model, text, 2, use_cache=False)
        for length in (3, 4, 5):
            model(text[:, :length])
        model(ids(1, 6, seed=2))
    assert [frame.growing for frame in seen.frames()] == [True, True, False, True, True, False]


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_pretrained_decoders_with_their_text(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name).float()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The river rose, and the town moved uphill. " * 7, return_tensors="pt")
    unwatched = generate(model, prompt.input_ids, 3)
    with watching(model) as seen:
        watched = generate(model, prompt.input_ids, 3)
    assert_identical(watched, unwatched)
    text, block = watched[0][:, :-1], seen.windows()[-1].blocks[0]
    assert_window(block, eager(model, text), 64)
    assert "".join(block.tokens) == tokenizer.decode(text[0, -64:])
