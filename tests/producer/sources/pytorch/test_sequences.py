"""A window holds real tokens of one sequence, and each generated sequence has an id and an end."""

import gc

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from monitor.producer import CaptureWarning
from monitor.producer.sources.pytorch import attention, cycle, spans
from tests.producer.rig import (
    CACHE,
    assert_window,
    eager,
    generate,
    ids,
    once,
    tiny,
    watching,
)

pytestmark = pytest.mark.usefixtures("no_grad")


def packed(*lengths):
    """The positions of documents in one row, and the mask that keeps them apart."""
    documents = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    allowed = (documents[:, None] == documents).tril()
    positions = torch.cat([torch.arange(length) for length in lengths])
    return positions[None], torch.where(allowed, 0.0, torch.finfo().min)[None, None]


@pytest.mark.parametrize("on_a_gpu", [False, True])
@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
@pytest.mark.parametrize("told_by", ["positions and mask", "mask"])
@pytest.mark.parametrize(
    ("lengths", "document"),
    [((12, 12), slice(12, 24)), ((3, 17, 4), slice(3, 20)), ((5, 7, 6), slice(5, 12))],
    ids=["the last", "the only full one", "the longest"],
)
def test_a_packed_rows_window_lies_in_one_document(
    lengths, document, told_by, kernel, on_a_gpu, monkeypatch
):
    for module in (attention, cycle, spans) if on_a_gpu else ():
        monkeypatch.setattr(module, "is_cheap_to_read", lambda device: False)
    model, text, (positions, mask) = (
        tiny("llama", attention=kernel),
        ids(1, sum(lengths)),
        packed(*lengths),
    )
    inputs = {"position_ids": positions} if "positions" in told_by else {}
    settings = {"window": 8, "tokenizer": str}
    seen = once(model, text, attention_mask=mask, use_cache=False, settings=settings, **inputs)
    (block,) = seen.frames()[0].blocks
    alone = text[:, document]
    assert_window(block, eager(model, alone), min(8, alone.shape[1]))
    assert block.tokens == tuple(map(str, alone[0, -8:].tolist()))


class Varlen(nn.Module):
    def forward(self, x, cu_seqlens):
        self.mask = packed(*cu_seqlens.diff().tolist())[1]
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        return scaled_dot_product_attention(heads, heads, heads, self.mask)


def test_cu_seqlens_bound_the_window():
    x = torch.randn(1, 20, 16)
    seen = once(Varlen(), x, torch.tensor([0, 14, 20]), settings={"window": 8})
    heads = x[0, :14].unflatten(1, (2, 8)).transpose(0, 1)
    maps = (heads @ heads.mT / 8**0.5 + packed(14)[1][0]).softmax(-1)
    assert_window(seen.frames()[0].blocks[0], maps, 8)


@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_attention_across_documents_is_reported_once(kernel):
    model, text, (positions, _) = tiny("llama", attention=kernel), ids(1, 24), packed(10, 14)
    with watching(model, events=True) as seen:
        model(text)
        for _ in range(2):
            model(text, position_ids=positions, attention_mask=torch.ones_like(text))
    (event,) = seen.events
    assert (event.kind, event.severity) == ("document_leak", "warning")
    assert (event.stream, event.cycle, event.layer) == ("decoder", 1, None)


@pytest.mark.parametrize("filler", [0, 1])
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_positions_of_padding_are_no_leak(side, filler):
    mask = torch.tensor([[0] * 5 + [1] * 9])
    mask = mask if side == "left" else mask.flip(1)
    positions = (mask.cumsum(1) - 1).masked_fill(mask == 0, filler)
    seen = once(tiny("llama"), ids(1, 14), attention_mask=mask, position_ids=positions)
    assert (seen.frames()[0].blocks[0].size, seen.events) == (9, [])


def test_padding_is_removed_where_the_scores_have_their_maximum_taken_off():
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    model = tiny("mimo_v2_flash", attention="eager", head_dim=24, v_head_dim=8, **experts)
    text, mask = ids(1, 24), (torch.arange(24) >= 12).long()[None]
    (frame,) = once(model, text, attention_mask=mask).frames()
    maps = eager(model, text, attention_mask=mask)
    assert_window(frame.blocks[0], maps[:, 12:, 12:], 12)


def test_a_row_that_has_finished_gives_no_more_readings_and_its_request_ends():
    model, prompt = tiny("llama"), ids(2, 5)
    text, _ = generate(model, prompt, 10)
    stop = int(text[0, 8])
    assert stop not in [*text[0, 5:8], *text[1, 5:]]
    with watching(model) as seen:
        text, _ = generate(model, prompt, 10, min_new_tokens=0, eos_token_id=stop)
    assert text.shape[1] == 15
    assert [frame.blocks[0].end for frame in seen.frames()] == [5, 6, 7, 8]
    assert seen.ends == [seen.frames()[0].request]


def test_each_generation_is_a_request_and_a_plain_call_is_none():
    model = tiny("llama")
    with watching(model) as seen:
        for _ in range(2):
            generate(model, ids(1, 5), 3)
        gc.collect()
        model(ids(1, 5, seed=2))
    assert [frame.request for frame in seen.frames()] == ["gen-1"] * 3 + ["gen-2"] * 3 + [None]
    assert seen.ends == ["gen-1", "gen-2"]


def test_a_batch_of_padding_is_counted():
    model, text = tiny("bert", "AutoModel"), ids(1, 6)
    with watching(model, events=True) as seen:
        for real in (1, 0, 0, 1):
            model(text, attention_mask=torch.full_like(text, real))
    assert [(frame.cycle, frame.empty) for frame in seen.frames()] == [(0, 0), (3, 2)]
    assert [event.kind for event in seen.events] == ["empty_batch"]


def test_sequences_that_share_a_row_on_a_cache_are_refused():
    model, cache = tiny("llama"), transformers.DynamicCache()
    model(ids(1, 6), **{CACHE: cache})
    positions = torch.tensor([[6, 7, 0, 1, 2]])
    with pytest.warns(CaptureWarning), watching(model, events=True) as seen:
        model(ids(1, 5), position_ids=positions, **{CACHE: cache})
    assert not seen.frames()
    assert "continuous batching" in seen.events[0].message


def test_continuous_batching_is_refused_with_its_cause():
    model = tiny("llama")
    if not hasattr(model, "generate_batch"):
        pytest.skip("this transformers has no continuous batching")
    config = transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    sizes = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=64)
    prompts = [ids(1, length, seed=length)[0].tolist() for length in (9, 6, 7)]

    def answers():
        done = model.generate_batch(prompts, config, sizes, progress_bar=False)
        return [answer.generated_tokens for answer in done.values()]

    unwatched = answers()
    with pytest.warns(CaptureWarning), watching(model, events=True) as seen:
        assert answers() == unwatched
    assert "continuous batching" in seen.events[0].message
    # The last frame is of the prompts, which share a row but as yet no cache.
    assert_window(seen.frames()[-1].blocks[0], eager(tiny("llama"), torch.tensor(prompts[:1])), 9)


def test_a_prefix_language_models_window_reaches_back_into_its_prompt():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    vision = transformers.SiglipVisionConfig(
        **sizes, num_hidden_layers=1, image_size=32, patch_size=8, vision_use_head=False
    )
    text = tiny("gemma").config
    config = transformers.PaliGemmaConfig(
        vision_config=vision,
        text_config=text,
        image_token_index=4,
        projection_dim=32,
        hidden_size=32,
        vocab_size=97,
    )
    config.vision_config.projection_dim = 32
    model, prompt = transformers.PaliGemmaForConditionalGeneration(config).eval(), ids(1, 80)
    prompt[0, :16], prompt[0, 16:] = 4, prompt[0, 16:].clamp(min=5)
    inputs = {"pixel_values": torch.randn(1, 3, 32, 32), "token_type_ids": prompt * 0}
    with watching(model) as seen:
        generate(model, prompt, 6, suppress_tokens=[4], **inputs)
    assert sorted(seen.streams) == ["decoder", "encoder"]
    blocks = [frame.blocks[0] for frame in seen.windows("decoder")]
    assert [(block.end, block.size) for block in blocks] == [(end, 64) for end in range(80, 86)]
    assert np.triu(blocks[0].rows, 1).max() > 0.1, "the prompt is read both ways"
