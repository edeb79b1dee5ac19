"""Models and loops as people write and change them, outside transformers' conventions."""

import copy
from dataclasses import dataclass

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import cross_entropy, pad, scaled_dot_product_attention

from monitor.labels import layer_numbers
from monitor.producer import CaptureWarning
from tests.producer.plain import VOCABULARY, Decoder
from tests.producer.rig import CACHE, assert_window, eager, ids, once, steps, tiny, watching

pytestmark = pytest.mark.usefixtures("no_grad")


def test_children_with_dots_in_their_names():
    model, text = Decoder(), ids(1, 6)
    for index, layer in enumerate(layers := list(model.layers)):
        setattr(model, f"block.{index}", layer)
    del model.layers
    model.layers = layers
    assert_window(once(model, text).frames()[0].blocks[0], model.maps(text), 6)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY)
        self.body = nn.Transformer(16, 2, 1, 1, 16, dropout=0.0, batch_first=True)

    def forward(self, source, target):
        later = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return self.head(self.body(self.embed(source), self.embed(target), tgt_mask=later))


def test_a_decoder_is_not_given_the_tokens_of_a_source_of_the_same_length():
    model, source, target = Translator(), ids(1, 8), ids(1, 8, seed=2)
    seen = once(model, source, target, settings={"tokenizer": str})
    for stream, text in ("encoder", source), ("decoder", target):
        assert seen.frames(stream)[0].blocks[0].tokens == tuple(map(str, text[0].tolist()))
    loss = cross_entropy(model(source, target)[0, :-1], target[0, 1:])
    assert seen.frames("decoder")[0].scalars["surprisal"] == pytest.approx(loss.item())


class Shifting(Decoder):
    def forward(self, tokens):
        return super().forward(pad(tokens, (1, -1)))


def test_a_model_that_shifts_its_input_shows_the_tokens_that_it_embedded():
    seen = once(Shifting(), text := ids(1, 5), settings={"tokenizer": str})
    assert seen.frames()[0].blocks[0].tokens == ("0", *map(str, text[0, :-1].tolist()))


@pytest.mark.parametrize("change", ["slice", "delete"])
def test_layers_that_are_pruned_while_watched(change):
    model, text = tiny("llama", num_hidden_layers=4), ids(1, 6)
    with watching(model, layers=[0, -1]) as seen:
        model(text, use_cache=False)
        if change == "slice":
            model.model.layers = model.model.layers[:3]
        else:
            del model.model.layers[1]
        model(text, use_cache=False)
    assert [layer_numbers(frame.layers) for frame in seen.frames()] == [("0", "3"), ("0", "2")]


def test_another_model_that_a_hook_calls_is_no_part_of_this_one():
    model, other, text = tiny("llama"), tiny("gpt2"), ids(1, 6)
    maps = eager(model, text)
    model.model.layers[0].register_forward_hook(lambda *_: other(ids(1, 6, seed=2)) and None)
    (frame,) = once(model, text).frames()
    assert_window(frame.blocks[0], maps, 6)


@dataclass
class OwnCache:
    keys: torch.Tensor

    def get_seq_length(self, layer):
        return self.keys.shape[2]


class CachedAttention(nn.Module):
    def forward(self, x, cache):
        cache.keys = torch.cat([cache.keys, x[:, None]], 2)
        return scaled_dot_product_attention(x[:, None], cache.keys, cache.keys)


def own_cache():
    return OwnCache(torch.zeros(1, 1, 0, 8))


def test_a_cache_class_of_ones_own():
    model, cache = CachedAttention(), own_cache()
    with watching(model) as seen:
        for _ in range(5):
            model(torch.randn(1, 1, 8), cache)
    assert [frame.blocks[0].size for frame in seen.windows()] == [1, 2, 3, 4, 5]
    assert seen.ends == ["gen-1"]


def test_taking_turns_between_such_caches_is_explained():
    model, caches = CachedAttention(), [own_cache(), own_cache()]
    with pytest.warns(CaptureWarning, match="never fill"), watching(model, events=True):
        [model(torch.randn(1, 1, 8), cache) for cache in caches * 20]


def test_thinning_does_not_join_two_such_sequences():
    model = CachedAttention()
    with watching(model, every=10, window=2) as seen:
        for length in (8, 40):
            cache = OwnCache(torch.randn(1, 1, length, 8))
            for _ in range(12):
                model(torch.randn(1, 1, 8), cache)
    assert len({frame.request for frame in seen.frames()}) == 2


def test_short_answers_on_a_copied_prompt_are_shown_once_thinning_has_passed():
    model, text, prompt = tiny("llama"), ids(1, 30), transformers.DynamicCache()
    model(text[:, :20], **{CACHE: prompt})
    with watching(model) as seen:
        session = seen.handle._watcher.session
        for turn in range(4):
            session._can_afford = lambda series, turn=turn: turn > 0
            list(steps(model, text, copy.deepcopy(prompt), 20))
    assert [frame.cycle for frame in seen.frames()] == list(range(30, 40))


def test_keys_that_have_turned_nan_are_still_one_request():
    model = tiny("llama")
    model.model.layers[0].self_attn.v_proj.weight.fill_(torch.nan)
    with watching(model) as seen:
        list(steps(model, ids(1, 5), transformers.DynamicCache()))
    assert [frame.request for frame in seen.frames()] == ["gen-1"] * 5


def test_padding_that_is_numbered_as_a_document_is_not_shown():
    text = pad(ids(1, 12), (0, 20))
    positions = torch.cat([torch.arange(12), torch.arange(20)])[None]
    model, settings = tiny("llama"), {"events": True}
    seen = once(model, text, position_ids=positions, use_cache=False, settings=settings)
    assert_window(seen.frames()[0].blocks[0], eager(model, text[:, :12]), 12)


def test_rows_that_replace_a_rejected_draft_are_not_scored_by_it():
    model, text, cache = tiny("llama"), ids(1, 9), transformers.DynamicCache()
    with watching(model) as seen:
        model(torch.cat([text[:, :6], ids(1, 2, seed=3)], 1), **{CACHE: cache})
        cache.crop(-2)
        model(text[:, 6:], **{CACHE: cache})
    loss = cross_entropy(model(text).logits[0, 6:-1], text[0, 7:])
    assert seen.frames()[1].scalars["surprisal"] == pytest.approx(loss.item(), abs=1e-4)
