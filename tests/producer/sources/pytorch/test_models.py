"""Encoders, encoder-decoders and plain PyTorch: the window is the eager map's."""

import pytest
import torch
import transformers
from torch import nn

from monitor.producer.sources.pytorch import cycle, readers, spans
from tests.producer.plain import VOCABULARY, Decoder
from tests.producer.rig import (
    assert_identical,
    assert_window,
    eager,
    generate,
    ids,
    once,
    tiny,
    watching,
)

pytestmark = pytest.mark.usefixtures("no_grad")


def padded(side, tokens=12, real=7):
    keep = slice(0, real) if side == "right" else slice(tokens - real, tokens)
    mask = torch.zeros(2, tokens, dtype=torch.long)
    mask[0, keep], mask[1] = 1, 1
    return mask, keep


@pytest.mark.parametrize("route", ["sdpa", "softmax", "flat softmax"])
def test_plain_attention_is_seen_and_a_square_router_is_not(route):
    model, text = Decoder(route), ids(3, 12)
    (frame,) = once(model, text, settings={"window": 8}).frames()
    assert (frame.stream, frame.layers, frame.growing) == (
        "decoder",
        ("layers.0", "layers.1"),
        False,
    )
    assert_window(frame.blocks[0], model.maps(text), 8)


@pytest.mark.parametrize("window", [5, 10])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_padding_is_removed(kind, attention, side, window):
    model, text, (mask, keep) = tiny(kind, "AutoModel", attention), ids(2, 12), padded(side)
    (frame,) = once(model, text, attention_mask=mask, settings={"window": window}).frames()
    maps, size = eager(model, text, attention_mask=mask)[:, keep, keep], min(window, 7)
    assert frame.stream == {"gpt2": "decoder", "bert": "encoder"}[kind]
    assert_window(frame.blocks[0], maps, size, end=7 if frame.causal else size)


def test_a_wrong_guess_at_the_mask_costs_one_frame(monkeypatch):
    for module in (cycle, spans):  # As on a GPU.
        monkeypatch.setattr(module, "is_cheap_to_read", lambda device: False)
    model, x = nn.MultiheadAttention(16, 2, batch_first=True), torch.randn(2, 12, 16)
    hidden = padded("right")[0] == 0
    with watching(model, window=5) as seen:
        for _ in range(3):
            _, maps = model(x, x, x, key_padding_mask=hidden, average_attn_weights=False)
    assert [(frame.stream, frame.cycle) for frame in seen.frames()] == [
        ("encoder", 1),
        ("encoder", 2),
    ]
    assert_window(seen.frames()[0].blocks[0], maps[0], 5, end=5)


def test_pretrained_distilbert():
    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(
        ["Rain fell.", "The river rose all night."], padding=True, return_tensors="pt"
    )
    inputs = {"input_ids": batch.input_ids, "attention_mask": batch.attention_mask}
    (frame,) = once(model, **inputs).frames()
    assert_window(frame.blocks[0], eager(model, **inputs), 5, end=5)
    assert frame.blocks[0].tokens == ("[CLS]", "rain", "fell", ".", "[SEP]")


def test_a_shared_layer_counts_each_time():
    model, text = tiny("albert", "AutoModel", num_hidden_layers=3), ids(1, 6)
    (frame,) = once(model, text).frames()
    assert frame.layers[2].endswith("attention#3")
    assert_window(frame.blocks[0], eager(model, text), 6)


def test_a_stack_run_again_within_one_call_shows_its_first_pass():
    class Chat(nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = tiny("gpt2")

        def forward(self, text):
            return self.lm(text).logits, generate(self.lm, text.flip(1), 3)

    model, text = Chat().eval(), ids(1, 6)
    seen = once(model, text, settings={"events": True})
    (frame,), (event,) = seen.frames(), seen.events
    assert_window(frame.blocks[0], eager(model.lm, text), 6)
    assert (event.kind, "only its first pass" in event.message) == ("left_out", True)


def test_vit():
    model, image = tiny("vit", "AutoModel", image_size=16, patch_size=4), torch.randn(1, 3, 16, 16)
    (frame,) = once(model, image).frames()
    assert (frame.stream, frame.window, frame.causal) == ("encoder", 320, False)
    assert_window(frame.blocks[0], eager(model, image), 17)


def assert_two_streams(seen, model, tokens, **inputs):
    assert seen.streams == ["encoder", "decoder"]
    for stream, size in zip(seen.streams, tokens, strict=True):
        maps = eager(model, field=f"{stream}_attentions", **inputs)
        assert_window(seen.windows(stream)[-1].blocks[0], maps, size)


def test_pretrained_t5_leaves_out_square_cross_attention():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    inputs = {"input_ids": ids(1, 6), "decoder_input_ids": ids(1, 6, seed=2)}
    assert_two_streams(once(model, **inputs), model, (6, 6), **inputs)

    unwatched = generate(model, ids(1, 6), 8)
    with watching() as seen:
        watched = generate(model, ids(1, 6), 8)
    assert_identical(watched, unwatched)
    assert [len(seen.frames(stream)) for stream in seen.streams] == [1, 8]
    assert_two_streams(seen, model, (6, 8), **inputs | {"decoder_input_ids": watched[0][:, :-1]})


def test_whisper():
    sizes = {
        f"{side}_{key}": 2
        for side in ("encoder", "decoder")
        for key in ("layers", "attention_heads")
    }
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY,
        d_model=16,
        max_source_positions=9,
        pad_token_id=0,
        init_std=0.3,
        **sizes,
    )
    model = transformers.WhisperModel(config).eval()
    inputs = {"input_features": torch.randn(1, 80, 18), "decoder_input_ids": ids(1, 9)}
    assert_two_streams(once(model, **inputs), model, (9, 9), **inputs)


def own_maps(attention, x, **masks):
    return attention(x, x, x, average_attn_weights=False, **masks)[1][0]


@pytest.fixture(params=["slow", "fast", "fast, as on a GPU"])
def fast_path(request, monkeypatch):
    if "GPU" in request.param:
        monkeypatch.setattr(readers, "shows_its_softmax", lambda inputs: False)
    return request.param != "slow"


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention(fast_path, need_weights):
    model = nn.MultiheadAttention(16, 2, batch_first=True).train(not fast_path)
    x, hidden = 3 * torch.randn(2, 12, 16), padded("right")[0] == 0
    (frame,) = once(model, x, x, x, key_padding_mask=hidden, need_weights=need_weights).frames()
    assert_window(frame.blocks[0], own_maps(model, x, key_padding_mask=hidden), 7, end=7)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mask", ["none", "padding", "causal"])
def test_transformer_encoder(fast_path, mask):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).train(not fast_path), 3 * torch.randn(2, 12, 16)
    hidden = padded("right")[0] == 0 if mask == "padding" else None
    later = torch.ones(12, 12, dtype=torch.bool).triu(1) if mask == "causal" else None
    with torch.profiler.profile(acc_events=True) as profile:
        (frame,) = once(model, x, mask=later, src_key_padding_mask=hidden).frames()
    fused = sum(event.name == "aten::_transformer_encoder_layer_fwd" for event in profile.events())
    assert fused == (4 if fast_path else 0)
    maps = []
    for layer in model.layers:
        maps.append(own_maps(layer.self_attn, x, key_padding_mask=hidden, attn_mask=later))
        x = layer(x, later, hidden)
    size = 7 if mask == "padding" else 12
    assert (frame.causal, frame.layers[1]) == (mask == "causal", "layers.1.self_attn")
    assert_window(frame.blocks[0], torch.cat(maps), size, end=size)


@pytest.mark.parametrize("precision", ["bfloat16", "autocast"])
def test_low_precision_is_exact_for_the_queries_and_keys_that_the_model_had(precision):
    model, text = Decoder(depth=1), ids(1, 12)
    model = model.bfloat16() if precision == "bfloat16" else model
    with torch.autocast("cpu", enabled=precision == "autocast"):
        (frame,) = once(model, text).frames()
        q, k, _ = model.layers[0].split(model.embed(text))[:, 0]
    assert q.dtype == torch.bfloat16
    logits = q.float() @ k.float().mT / 8**0.5 + torch.full((12, 12), -torch.inf).triu(1)
    assert_window(frame.blocks[0], logits.softmax(-1), 12)
