"""A decode step that runs PyTorch's kernel itself gives the model just what PyTorch would have."""

import threading
from contextlib import ExitStack, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounter
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode
from transformers.integrations import sdpa_attention

import monitor
from monitor.config import load_settings
from monitor.producer import threads
from monitor.transport.zmq.receiver import Receiver
from tests.producer.rig import (
    assert_identical,
    assert_window,
    decoder,
    eager,
    generate,
    ids,
    shortcuts,
    steps,
    watching,
)


@pytest.fixture(autouse=True)
def kernel():
    with shortcuts() as kernel:
        yield kernel
    assert sdpa_attention.torch is torch


def decode(model, tokens=10):
    return list(steps(model, ids(1, tokens), transformers.DynamicCache()))


def in_step(model, number, action):
    """Calls `action` between the two layers of one step in every ten."""
    calls = iter(range(1000))

    def hook(*_):
        if next(calls) % 10 == number:
            action()

    model.model.layers[1].register_forward_pre_hook(hook)


def assert_all_ten_seen(seen, model, stream="decoder"):
    assert [frame.cycle for frame in seen.frames(stream)] == list(range(10))
    assert_window(seen.windows(stream)[-1].blocks[0], eager(model, ids(1, 10)), 10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mask", [[[1, 1, 1], [1, 1, 1]], [[0, 1, 1], [1, 1, 1]]])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2", "grouped queries", "sliding and full layers"])
def test_outputs_are_bit_identical(name, cache, mask, dtype, kernel):
    model = decoder(name).to(dtype)
    options = {"attention_mask": torch.tensor(mask), "cache_implementation": cache}
    unwatched = generate(model, ids(2, 3), 8, **options)
    with watching(model) as seen:
        assert_identical(generate(model, ids(2, 3), 8, **options), unwatched)
    assert (len(seen.frames()), kernel.calls) == (8, 2 * 6)


def test_gradients_through_a_cache_are_bit_identical(kernel):
    model = decoder("grouped queries")

    def gradients():
        return torch.autograd.grad(sum(decode(model)).square().sum(), list(model.parameters()))

    unwatched = gradients()
    with watching(model):
        assert_identical(gradients(), unwatched)
    assert kernel.calls == 2 * 8


class Sharper(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        scale = {"scale": 1.0} if func is functional.scaled_dot_product_attention else {}
        return func(*args, **(kwargs or {}) | scale)


@pytest.mark.parametrize(
    "mode",
    [
        partial(sdpa_kernel, SDPBackend.MATH),
        partial(torch.autocast, "cpu"),
        partial(torch.device, "cpu"),
        partial(FlopCounterMode, display=False),
        Sharper,
    ],
    ids=["math", "autocast", "device", "flops", "sharper"],
)
@torch.no_grad()
def test_a_mode_that_begins_in_the_middle_of_a_step_is_obeyed(mode, kernel):
    model, modes = decoder("grouped queries"), ExitStack()
    in_step(model, 5, lambda: modes.enter_context(mode()))
    model.model.layers[1].register_forward_hook(lambda *_: modes.close())
    unwatched = decode(model)
    with watching(model) as seen:
        assert_identical(decode(model), unwatched)
    assert kernel.calls == 2 * 3 + 1
    assert seen.frames()[-1].cycle == 9


def test_a_step_that_raises_leaves_transformers_as_it_was(kernel):
    model = decoder("grouped queries")
    in_step(model, 5, mock.Mock(side_effect=KeyboardInterrupt))
    with watching(model), pytest.raises(KeyboardInterrupt):
        decode(model)
    assert kernel.calls == 2 * 3 + 1
    assert sdpa_attention.torch is torch


def test_a_replacement_of_the_users_own_is_never_passed_over(kernel):
    model, cache = decoder("grouped queries"), transformers.DynamicCache()
    own = mock.Mock(wraps=functional.scaled_dot_product_attention)
    with watching(model):
        list(steps(model, ids(1, 5), cache))
        with mock.patch.object(functional, "scaled_dot_product_attention", own):
            list(steps(model, ids(1, 10), cache, 5))
    assert (kernel.calls, own.call_count) == (2 * 3, 2 * 5)


@pytest.mark.parametrize("before", [False, True], ids=["lazily", "before"])
def test_compiled_code_inside_a_step_is_compiled_once(before):
    def compilations(watch):
        torch.compiler.reset()
        model, counter = decoder("grouped queries"), CompileCounter()
        compiled = torch.compile(sdpa_attention.sdpa_attention_forward, backend=counter)
        attend = partial(compiled, torch.nn.Identity(), *torch.randn(3, 1, 2, 3, 4), None)
        in_step(model, 5, attend)
        with watch(model):
            if before:
                attend()
            decode(model)
        attend()
        return counter.frame_count

    assert compilations(watching) == compilations(nullcontext) == 1


def test_the_rest_of_the_program_sees_pytorchs_own_function(kernel):
    model, found = decoder("grouped queries"), []
    in_step(model, 5, lambda: found.append(functional.scaled_dot_product_attention))
    with watching(model):
        decode(model)
    assert (found, kernel.calls) == ([functional.scaled_dot_product_attention], 2 * 8)


def test_closing_another_attachment_in_the_middle_of_a_step_loses_nothing():
    model, other = decoder("grouped queries"), decoder("gpt2")
    with monitor.attach(other, name="other") as handle, Receiver(load_settings(), ["other"]):
        assert handle.wait(60)
        in_step(model, 5, handle.close)
        with watching(model) as seen:
            decode(model)
    assert_all_ten_seen(seen, decoder("grouped queries"))


def test_another_thread_that_decodes_in_the_middle_of_a_step(kernel):
    model, other, outputs = decoder("grouped queries"), decoder("gpt2"), []
    unwatched = decode(other)
    thread = threading.Thread(target=lambda: outputs.extend(decode(other)))
    in_step(model, 5, lambda: (thread.start(), thread.join()))
    with watching() as seen:
        decode(model)
    assert kernel.calls >= 2 * 3 + 1
    assert_identical(outputs, unwatched)
    assert_all_ten_seen(seen, decoder("grouped queries"))
    assert_all_ten_seen(seen, other, "decoder2")


def test_beside_a_busy_thread_the_wrappers_hear_every_step(kernel):
    model = decoder("gpt2")
    with mock.patch.object(threads, "others_wait", return_value=False), watching(model) as seen:
        decode(model)
    assert kernel.calls == 0
    assert_all_ten_seen(seen, model)
