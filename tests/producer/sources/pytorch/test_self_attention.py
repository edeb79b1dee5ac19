"""Only a layer's attention over its own tokens is read. Anything else is left out, with a cause."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import monitor
from tests.producer.rig import (
    GROUPED,
    SIZES,
    assert_window,
    eager,
    explained,
    generate,
    ids,
    once,
    tiny,
    watching,
)
from tests.support import DATA

pytestmark = pytest.mark.usefixtures("no_grad")


class PoolingAttention(nn.Module):
    def __init__(self, queries):
        super().__init__()
        self.project, self.queries = nn.Linear(32, 32), queries

    def forward(self, x):
        keys = self.project(x).unflatten(-1, (4, 8)).transpose(1, 2)
        mixed = scaled_dot_product_attention(keys[:, :, : self.queries], keys, keys)
        return mixed.transpose(1, 2).flatten(2)


def test_class_attention_is_no_decoder():
    blocks = nn.Sequential(PoolingAttention(20), PoolingAttention(20))
    model = nn.Sequential(blocks, nn.Sequential(PoolingAttention(1)))
    seen = once(model, torch.randn(1, 20, 32), settings={"events": True})
    assert [(frame.stream, frame.layers) for frame in seen.frames()] == [
        ("encoder", ("0.0", "0.1"))
    ]
    (event,) = seen.events
    assert event.kind == "left_out"
    assert (
        "`1.0` is given states of shape [1, 20, 32], but computes maps of 1 by 20" in event.message
    )


def test_a_softmax_that_mixes_residual_streams_is_no_attention():
    ranks = {"q_lora_rank": 16, "o_lora_rank": 16, "o_groups": 2, "head_dim": 16}
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    model = tiny("deepseek_v4", attention="eager", num_key_value_heads=1, **ranks, **experts)
    with watching(model) as seen:
        generate(model, ids(1, 20), 3)
    assert seen.streams == ["decoder"]
    assert [frame.blocks[0].size for frame in seen.windows()] == [20, 21, 22]
    assert all(name.endswith("self_attn") for frame in seen.frames() for name in frame.layers)


def test_a_parameter_called_sinks_does_not_mean_a_sink_column():
    model, text = tiny("granite_swa", attention="eager"), ids(1, 20)
    assert_window(once(model, text).frames()[0].blocks[0], eager(model, text), 20)


def test_cross_attention_in_the_same_call_is_cut_off():
    if "t5gemma2" not in transformers.CONFIG_MAPPING:
        pytest.skip("this transformers has no T5Gemma 2")
    text = SIZES | GROUPED | {"query_pre_attn_scalar": 8, "bos_token_id": 2, "eos_token_id": 1}
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    encoder = {"text_config": text, "vision_config": vision, "mm_tokens_per_image": 16}
    config = transformers.T5Gemma2Config(encoder=encoder, decoder=text, initializer_range=0.25)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    inputs = {"input_ids": ids(1, 20), "decoder_input_ids": ids(1, 13)}
    (frame,) = once(model, **inputs).frames("decoder")
    assert_window(frame.blocks[0], eager(model, field="decoder_attentions", **inputs), 13)


class LowScores(nn.Module):
    def forward(self, x):
        heads = x.unflatten(-1, (4, 8)).transpose(1, 2)
        later = torch.ones(20, 20).triu(1).bool()
        return (heads @ heads.mT / 8 - 60_000).masked_fill(later, -torch.inf).softmax(-1)


def test_low_scores_are_not_padding():
    model, x = LowScores(), torch.randn(1, 20, 32)
    assert_window(once(model, x).frames()[0].blocks[0], model(x)[0], 20)


@pytest.mark.parametrize("kernel", ["eager", "sdpa"])
def test_pretrained_pythia_whose_scores_reach_100_000(kernel):
    name = "EleutherAI/pythia-70m"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation=kernel)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = tokenizer((DATA / "prose.txt").read_text(), return_tensors="pt").input_ids[:, :80]
    (frame,) = once(model.float(), text, settings={"layers": [5]}).frames()
    rows, maps = frame.blocks[0].rows.astype(np.float32), eager(model, text)[-8:, -64:, -64:]
    assert rows.shape == maps.shape
    assert rows.sum(-1).max() <= 1.001
    assert abs(monitor.phi(rows).value - monitor.phi(maps).value) < 5e-3


class WithBiasKeys(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = nn.MultiheadAttention(32, 4, batch_first=True, add_bias_kv=True)

    def forward(self, x):
        return self.attn(x, x, x, need_weights=False)


def test_keys_that_are_no_tokens_are_refused_with_that_cause():
    message = explained(WithBiasKeys().eval(), torch.randn(1, 20, 32))
    assert "`attn` has 20 queries but 21 keys" in message


def test_pooled_keys_are_left_out_and_the_square_stage_is_shown():
    config = transformers.PvtConfig(image_size=64, depths=[1] * 4, hidden_sizes=[8, 16, 20, 32])
    model = transformers.PvtModel(config).eval()
    seen = once(model, torch.randn(1, 3, 64, 64), settings={"events": True})
    (frame,), (event,) = seen.frames(), seen.events
    assert (len(frame.layers), frame.blocks[0].size) == (1, 5)
    assert "has 256 queries but only 4 keys" in event.message


def test_a_global_token_is_no_decode_step():
    config = transformers.LongformerConfig(**SIZES | {"pad_token_id": 1}, attention_window=8)
    model = transformers.LongformerForSequenceClassification(config).eval()
    assert "attends in blocks or bands" in explained(model, ids(1, 32).clamp(min=2))


def test_an_encoder_that_attends_in_blocks_is_said_to_be_left_out():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    model = transformers.LongT5Model(transformers.LongT5Config(**sizes, local_radius=3)).eval()
    seen = once(model, ids(1, 20), decoder_input_ids=ids(1, 13), settings={"events": True})
    (event,) = seen.events
    assert (seen.streams, event.kind) == (["decoder"], "left_out")
    assert all(f"`encoder.block.{layer}." in event.message for layer in (0, 1))


class NestedAttention(nn.Module):
    def forward(self, x):
        heads = x.unflatten(-1, (2, 8)).transpose(1, 2)
        return scaled_dot_product_attention(heads, heads, heads)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nested_tensors_are_refused_with_that_cause():
    x = torch.nested.nested_tensor([torch.randn(n, 16) for n in (5, 9)], layout=torch.jagged)
    assert "nested tensors" in explained(NestedAttention(), x)
