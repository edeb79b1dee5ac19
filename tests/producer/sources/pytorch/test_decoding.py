"""Decode steps on the fast route give what they would have given on the route for any call."""

import gc
import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from monitor.producer.sources.pytorch import caches, decode
from tests.producer.rig import (
    CACHE,
    CACHES_HAVE_LAYERS,
    MIXED,
    assert_identical,
    assert_window,
    decoder,
    dynamic_cache,
    eager,
    generate,
    ids,
    needs_cache_layers,
    steps,
    tiny,
    watching,
)
from tests.support import wait_for

pytestmark = pytest.mark.usefixtures("no_grad")


@contextmanager
def fast_route():
    """The number of layers in each group that is computed together."""
    sizes, build = [], decode.Layers.__init__

    def counted(layers, calls, first):
        sizes.append(len(calls))
        build(layers, calls, first)

    with mock.patch.object(decode.Layers, "__init__", counted):
        yield sizes


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2", "grouped queries", "sliding over the window"])
def test_a_long_padded_generation_takes_the_fast_route_and_gives_the_eager_windows(
    name, cache, mode
):
    model, prompt, pads = decoder(name), ids(3, 5), [0, 3, 1]
    mask = (torch.arange(5) >= torch.tensor(pads)[:, None]).long()
    options = {"attention_mask": mask, "cache_implementation": cache}
    with mode():
        unwatched = generate(model, prompt, 60, **options)
    with fast_route() as sizes, watching(model, window=8, sequence=1, samples=2) as seen, mode():
        watched = generate(model, prompt, 60, **options)
    assert_identical(watched, unwatched)
    assert sizes == [2] * 58 or not CACHES_HAVE_LAYERS
    assert [frame.cycle for frame in seen.frames()] == list(range(60))
    for sample, row in enumerate([1, 2]):
        maps = eager(model, watched[0][row : row + 1, pads[row] : -1])
        for end, frame in enumerate(seen.windows(), 5 - pads[row]):
            assert_window(frame.blocks[sample], maps, min(end, 8), end=end)


def test_t5_takes_the_fast_route_with_its_position_bias():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    with fast_route() as sizes, watching(model, window=8, sequence=1) as seen:
        text, _ = generate(model, ids(2, 6), 14)
    assert sum(sizes) >= 10 or not CACHES_HAVE_LAYERS
    inputs = {"input_ids": ids(2, 6)[1:], "decoder_input_ids": text[1:, :-1]}
    maps = eager(model, field="decoder_attentions", **inputs)
    for end, frame in enumerate(seen.windows("decoder"), 1):
        assert_window(frame.blocks[0], maps, min(end, 8), end=end)


@needs_cache_layers
def test_every_step_arrives_and_the_request_ends_when_its_cache_is_gone():
    model, text = decoder("gpt2"), ids(1, 12)
    cache = dynamic_cache(model)
    with watching(model, window=8) as seen:
        list(steps(model, text, cache))
        held = weakref.ref(cache.layers[0].keys)
        gc.disable()
        cache.reset()
        del cache
        alive = held()
        gc.enable()
        assert alive is None
        wait_for(lambda: (seen.poll(), seen.ends)[-1])
    assert (len(seen.frames()), seen.ends) == (12, [seen.frames()[-1].request])
    assert_window(seen.windows()[-1].blocks[0], eager(model, text), 8)


def test_each_step_keeps_its_own_time_and_its_own_logged_numbers():
    model, times = decoder("gpt2"), []
    cache = dynamic_cache(model)
    with fast_route() as sizes, watching(model) as seen:
        for step, _ in enumerate(steps(model, ids(1, 50), cache)):
            times.append(seen.handle._watcher.session.channel.sender.now())
            seen.handle.log(step=step)
    assert max(sizes) > 1
    assert [(one.cycle, one.step) for one in seen.scalars] == [(i, i) for i in range(50)]
    for before, frame, after in zip([0, *times], seen.frames(), times, strict=False):
        assert before < frame.time < after


def test_a_step_that_skips_layers_shows_those_that_ran():
    model, text = tiny("llama", num_hidden_layers=3), ids(1, 9)
    cache = dynamic_cache(model)
    with watching(model) as seen:
        list(steps(model, text[:, :6], cache))
        model.config.num_hidden_layers = 2
        list(steps(model, text, cache, 6))
    cycles = [(frame.cycle, len(frame.layers)) for frame in seen.frames()]
    assert cycles == [(cycle, 3) for cycle in range(6)] + [(6, 2), (7, 2), (8, 2)]
    assert_window(seen.windows()[-1].blocks[0], eager(model, text)[:8], 3)


def assert_as_the_plain_route(model, program, **settings):
    def run():
        with watching(model, tokenizer=str, **settings) as seen:
            return list(program()), seen

    outputs, seen = run()
    with mock.patch.object(caches, "holds", return_value=False):
        plain_outputs, plain = run()
    assert_identical(outputs, plain_outputs)
    assert [frame.cycle for frame in seen.frames()] == [frame.cycle for frame in plain.frames()]
    for ours, theirs in zip(seen.windows(), plain.windows(), strict=True):
        assert (ours.layers, ours.growing) == (theirs.layers, theirs.growing)
        assert ours.scalars == theirs.scalars
        for block, expected in zip(ours.blocks, theirs.blocks, strict=True):
            for field, value in asdict(expected).items():
                if isinstance(value, np.ndarray):
                    assert getattr(block, field).shape == value.shape
                    np.testing.assert_allclose(getattr(block, field), value, atol=1e-3)
                elif field == "signals":
                    np.testing.assert_allclose(block.signals["max_logit"], value["max_logit"], 1e-5)
                elif field != "sequence":
                    assert getattr(block, field) == value


@pytest.mark.parametrize("change", ["evict", "take back", "round"])
def test_a_hook_that_changes_the_cache_during_a_step(change):
    model = decoder("gpt2")

    def hook(module, args, kwargs, output):
        for layer in kwargs[CACHE].layers if kwargs[CACHE].get_seq_length() > 9 else ():
            layer.keys, layer.values = (
                {
                    "evict": torch.cat([one[:, :, :-4], one[:, :, -3:]], 2),
                    "take back": one[:, :, :-1],
                    "round": one.round(),
                }[change]
                for one in (layer.keys, layer.values)
            )

    model.register_forward_hook(hook, with_kwargs=True)
    assert_as_the_plain_route(
        model, lambda: steps(model, ids(1, 20), dynamic_cache(model)), window=8
    )


def swapped_in_place(model, texts):
    cache = dynamic_cache(model)
    with torch.inference_mode():
        yield from steps(model, texts[:, :10], cache)
        for layer in cache.layers:
            layer.keys.copy_(layer.keys.flip(0)), layer.values.copy_(layer.values.flip(0))
        yield from steps(model, texts.flip(0), cache, 10)


@needs_cache_layers
def test_an_edit_in_place_is_noticed_under_inference_mode():
    model = decoder("gpt2")
    assert_as_the_plain_route(model, lambda: swapped_in_place(model, ids(2, 14)), window=8)


@pytest.mark.parametrize(
    "mode",
    [
        lambda: sdpa_kernel(SDPBackend.MATH),
        lambda: torch.device("cpu"),
        lambda: FlopCounterMode(display=False),
    ],
    ids=["math", "device", "flops"],
)
def test_one_step_under_another_mode(mode):
    model, text = decoder("grouped queries"), ids(1, 14)

    def program():
        cache = dynamic_cache(model)
        yield from steps(model, text[:, :7], cache)
        with mode():
            yield from steps(model, text[:, :8], cache, 7)
        yield from steps(model, text, cache, 8)

    assert_as_the_plain_route(model, program, window=8)


@needs_cache_layers
def test_the_fast_route_under_a_default_device_and_dtype():
    model, mask = decoder("gpt2"), torch.tensor([[0, 1, 1], [1, 1, 1]])
    torch.set_default_dtype(torch.float64)
    try:
        with fast_route() as sizes, watching(model), torch.device("cpu"):
            generate(model, ids(2, 3), 12, attention_mask=mask)
    finally:
        torch.set_default_dtype(torch.float32)
    assert sizes == [2] * 10


def test_a_probe_is_told_the_cycle_that_has_just_run():
    model, probe = decoder("gpt2"), mock.Mock()
    with watching(model) as seen:
        seen.handle._watcher.session.probe = probe
        generate(model, ids(1, 3), 12)
    assert [call.args[1] for call in probe.after_cycle.call_args_list] == list(range(12))


MODELS = {
    "gpt2": ("gpt2", {}),
    "scaled by layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "grouped": ("llama", {"num_hidden_layers": 3}),
    "sliding": ("mistral", {"sliding_window": 7}),
    "mixed": ("gemma3_text", MIXED | {"sliding_window": 9}),
}
CACHES = {
    "full": lambda config: transformers.DynamicCache(),
    "by config": lambda config: transformers.DynamicCache(config=config),
    "static": lambda config: transformers.StaticCache(config=config, max_cache_len=200),
}


def converse(model, cache, pads, actions):
    """A hand-written loop that does to its cache all that people do."""
    batch, generator = len(pads), torch.Generator().manual_seed(0)
    mask = (torch.arange(4) >= torch.tensor(pads)[:, None]).long()

    def feed(tokens):
        text = torch.randint(1, 97, (batch, tokens), generator=generator)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens:]
        return model(text, **{CACHE: cache}, attention_mask=mask, position_ids=positions).logits

    yield feed(4)
    for action, count in actions:
        for new in {"steps": [[1]] * count, "chunk": [[1] * 3], "pad": [[0]]}.get(action, []):
            mask = torch.cat([mask, torch.tensor([new] * batch)], 1)
            yield feed(len(new))
        if action == "reorder":
            cache.reorder_cache(torch.arange(batch).flip(0))
            mask = mask.flip(0)
        elif action == "edit":
            cache.layers[0].keys.mul_(0.5)
        elif action == "replace":
            cache.layers[0].keys = cache.layers[0].keys * -1
        elif action == "crop" and not (cache.is_compileable or any(cache.is_sliding)):
            cache.crop(-1)
            mask = mask[:, :-1]


@needs_cache_layers
@given(
    name=st.sampled_from(list(MODELS)),
    cache=st.sampled_from(list(CACHES)),
    pads=st.sampled_from([[0], [2], [0, 0], [3, 0], [0, 1, 2]]),
    settings=st.fixed_dictionaries(
        {"window": st.sampled_from([4, 8, 16])},
        optional={"layers": st.just([-1]), "samples": st.just(2), "every": st.sampled_from([2, 6])},
    ),
    actions=st.lists(
        st.tuples(
            st.sampled_from(["chunk", "pad", "reorder", "edit", "replace", "crop", "nothing"]),
            st.integers(3, 12),
        ),
        min_size=2,
        max_size=5,
    ),
)
def test_whatever_is_done_to_the_cache_the_frames_are_those_of_the_plain_route(
    name, cache, pads, settings, actions
):
    kind, config = MODELS[name]
    model = tiny(kind, **config)
    actions = [one for action, count in actions for one in (("steps", count), (action, 0))]
    assert_as_the_plain_route(
        model, lambda: converse(model, CACHES[cache](model.config), pads, actions), **settings
    )
