"""Compiling, tracing and copying a watched model."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from monitor.producer import CaptureWarning
from tests.producer.plain import Decoder
from tests.producer.rig import assert_identical, assert_window, eager, ids, tiny, watching

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit:DeprecationWarning",
    "ignore:.*torch.jit:FutureWarning",
    "ignore:Skipping serialization",
)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.mark.parametrize("way", ["wrapped", "in place", "forward"])
def test_compiling_while_attached(way):
    model, text = tiny("llama"), ids(1, 9)
    maps, options = eager(model, text), {"fullgraph": True, "backend": "aot_eager"}
    with watching(model) as seen:
        compiled = torch.compile(model, **options) if way == "wrapped" else model
        if way == "in place":
            model.compile(**options)
        if way == "forward":
            model.forward = torch.compile(model.forward, **options)
        watched = compiled(text).logits
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_identical(watched, compiled(text).logits)
    (frame,) = seen.frames()
    assert frame.layers == ("model.layers.0.self_attn", "model.layers.1.self_attn")
    assert_window(frame.blocks[0], maps, 9)


def test_compiling_in_place_can_be_undone():
    model = Decoder("softmax")
    with watching(model) as seen:
        model.compile()
        del model._compiled_call_impl
        model(ids(1, 6))
    assert len(seen.frames()) == 1


AFTER_COMPILING = """
import torch
from tests.producer.plain import Decoder
from tests.producer.rig import *

torch.set_grad_enabled(False)
plain, llama, text = Decoder(), tiny("llama"), ids(1, 9)
maps = plain.maps(text), eager(llama, text)
compiled = torch.compile(plain, fullgraph=True), torch.compile(llama)
unwatched = [model(text)[0] for model in compiled]
torch.compiler.set_stance("fail_on_recompile")
with watching() as seen:
    assert_identical([model(text)[0] for model in compiled], unwatched)
for frame, expected in zip(seen.frames(), maps, strict=True):
    assert_window(frame.blocks[0], expected, 9)
"""


def test_the_first_attachment_of_a_process_recompiles_nothing(request):
    done = subprocess.run(
        [sys.executable, "-c", AFTER_COMPILING], cwd=request.config.rootpath, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_a_compiled_encoder_decoder_is_two_streams_without_its_cross_attention():
    model = nn.Transformer(8, 2, 2, 3, 16, dropout=0.0, batch_first=True)
    x, later = torch.randn(1, 6, 8), nn.Transformer.generate_square_subsequent_mask(6)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with watching(model) as seen:
        for one in (model, compiled):
            one(x, x.flip(1), tgt_mask=later, tgt_is_causal=True)
    assert seen.streams == ["encoder", "decoder"]
    for stream, depth in zip(seen.streams, (2, 3), strict=True):
        plain, fused = seen.frames(stream)
        assert fused.layers == tuple(f"{stream}.layers.{i}.self_attn" for i in range(depth))
        assert_window(fused.blocks[0], plain.blocks[0].rows, 6)


def test_a_softmax_that_inductor_fused_is_explained():
    model = torch.compile(Decoder("softmax", depth=1))
    with pytest.warns(CaptureWarning, match="fused"), watching(model, events=True) as seen:
        model(ids(1, 6))
    assert [event.kind for event in seen.events] == ["no_attention"]


def test_a_compiled_function_around_the_model_is_explained():
    model, text = Decoder(), ids(1, 6)
    step = torch.compile(lambda text: model(text).sum(), fullgraph=True, backend="aot_eager")
    with pytest.warns(CaptureWarning, match="compiled function"), watching(model, events=True):
        assert step(text) == pytest.approx(6)


def test_a_compiled_step_after_an_eager_prefill_is_said_to_be_left_out():
    model, text = Decoder(), ids(1, 6)
    step = torch.compile(lambda text: model(text).sum(), fullgraph=True, backend="aot_eager")
    with watching(model, events=True) as seen:
        model(text), step(text)
    assert ([event.kind for event in seen.events], len(seen.frames())) == (["left_out"], 1)


def test_a_watched_model_pickles_and_copies():
    model, text = Decoder(), ids(1, 6)
    unwatched = pickle.dumps(model)
    with watching(model) as seen:
        output, saved = model(text), pickle.dumps(model)
        assert_identical([copy.deepcopy(model)(text), pickle.loads(saved)(text)], [output] * 2)
    assert len(saved) == pytest.approx(len(unwatched), abs=16)  # Storages are keyed by address.
    assert len(seen.frames()) == 1


def test_a_watched_model_scripts_traces_and_exports():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Softmax(-1)), torch.randn(2, 3, 4)
    model.add_module("rest", nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0))
    with watching(model):
        made = torch.jit.script(model), torch.export.export(model, (x,)).module()
        made += (torch.fx.symbolic_trace(model),)
        assert_identical([one(x) for one in made], [model(x)] * 3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_scripted_module_is_watched_beside_the_others():
    model, text = Decoder(), ids(1, 6)
    traced, transform = torch.jit.trace(model, text), torch.jit.script(nn.Sequential(nn.ReLU()))
    with watching() as seen:
        assert_identical(traced(transform(text)), model(text))
    assert seen.streams == ["decoder", "decoder2"]
    for frame in seen.frames():
        assert_window(frame.blocks[0], model.maps(text), 6)


def test_a_call_on_fake_tensors_is_passed_over_in_silence():
    model, text = Decoder(), ids(1, 6)
    with watching(model) as seen:
        with FakeTensorMode(allow_non_fake_inputs=True) as fake:
            assert model(fake.from_tensor(text)).shape == (1, 6, 12)
        model(text)
    assert len(seen.frames()) == 1


@pytest.mark.parametrize("route", ["sdpa", "softmax"])
def test_a_model_under_func_grad_is_captured(route):
    model, text = Decoder(route), ids(2, 6)
    weights = dict(model.named_parameters())
    gradients = torch.func.grad(
        lambda weights, text: torch.func.functional_call(model, weights, (text,)).square().sum()
    )
    unwatched = gradients(weights, text)
    with watching(model, tokenizer=str) as seen:
        assert_identical(gradients(weights, text), unwatched)
    (frame,) = seen.frames()
    assert_window(frame.blocks[0], model.maps(text), 6)
    assert frame.blocks[0].tokens == tuple(map(str, text[0].tolist()))


def test_calls_under_vmap_are_explained_and_later_ones_are_captured():
    model, texts = Decoder("softmax"), ids(6, 5).view(2, 3, 5)
    unwatched = torch.vmap(model)(texts)
    with watching(model, events=True) as seen:
        with pytest.warns(CaptureWarning, match="vmap"):
            assert_identical(torch.vmap(model)(texts), unwatched)
        model(texts[1])
    (frame,) = seen.frames()
    assert_window(frame.blocks[0], model.maps(texts[1]), 5)
