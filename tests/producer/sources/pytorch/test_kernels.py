"""The kernels and back ends that run on a GPU."""

import pytest
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import flash_attention

from monitor.producer.sources.pytorch import private, readers
from monitor.producer.sources.pytorch.attention import Span
from tests.producer.plain import Decoder
from tests.producer.rig import (
    CACHE,
    MIXED,
    assert_identical,
    assert_window,
    eager,
    generate,
    ids,
    tiny,
    watching,
)


@pytest.mark.parametrize("with_lse", [True, False])
@pytest.mark.parametrize(
    ("name", "lse_shape"),
    [
        ("_scaled_dot_product_flash_attention", (2, 4, 9)),
        ("_scaled_dot_product_efficient_attention", (2, 4, 32)),
        ("_scaled_dot_product_cudnn_attention", (2, 4, 9, 1)),
    ],
)
def test_cuda_arguments_are_bound_by_their_schema(name, lse_shape, with_lse):
    torch.manual_seed(0)
    query, key, bias = torch.randn(2, 4, 9, 8), torch.randn(2, 4, 9, 8), torch.randn(2, 4, 9, 9)
    given = {"query": query, "key": key, "value": key, "attn_bias": bias, "is_causal": True}
    given |= {"compute_log_sumexp": with_lse, "dropout_p": 0.0, "return_debug_mask": False}
    op = getattr(torch.ops.aten, name).default
    positional = [one.name for one in op._schema.arguments if not one.kwarg_only]
    logits = 0.7 * query @ key.mT + torch.full((9, 9), -torch.inf).triu(1)
    logits += bias if "attn_bias" in positional else 0
    lse = torch.full(lse_shape, torch.nan)
    if with_lse or "compute_log_sumexp" not in positional:
        lse.flatten(2)[..., :9] = logits.logsumexp(-1)
    assert op._schema.returns[1].name.replace("_", "") == "logsumexp"

    args = [given[one] for one in positional]
    (known,) = (one for one in readers.READERS if one.name == private.Op(name).name)
    attention = readers.reader(known)(args, {"scale": 0.7}, (None, lse))
    weights = attention.weights(1, Span(slice(5, 9), slice(5, 9), slice(0, 1), 0, 9, 9))
    torch.testing.assert_close(weights, logits.softmax(-1)[1, :, 5:][..., [0, 5, 6, 7, 8]])


def reference_flash(q, k, v, mask, *, softmax_scale, sliding_window, softcap, **_):
    """What flash-attn computes for a decoder, which cannot run on a CPU."""
    q, k, v = (x.transpose(1, 2).repeat_interleave(q.shape[2] // x.shape[2], 1) for x in (q, k, v))
    allowed = torch.ones(k.shape[2], k.shape[2]).tril().triu(1 - (sliding_window or 99))
    allowed = allowed[-q.shape[2] :] * (1 if mask is None else mask[:, None, None])
    logits = softcap * torch.tanh(softmax_scale * q @ k.mT / softcap)
    return (logits.masked_fill(allowed == 0, -1e9).softmax(-1) @ v).transpose(1, 2)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:transformers")
@pytest.mark.parametrize("back_end", ["flex_attention", "flash_attention_2"])
def test_transformers_back_ends(back_end, monkeypatch):
    monkeypatch.setattr(flash_attention, "_flash_attention_forward", reference_flash)
    model, prompt = (
        tiny("gemma2", attention="eager", attn_logit_softcapping=1.0, **MIXED),
        ids(2, 8),
    )
    model.config._attn_implementation = back_end
    mask = (torch.arange(8) >= torch.tensor([[2], [0]])).long()
    with torch.compiler.set_stance("force_eager"):
        unwatched = generate(model, prompt, 5, attention_mask=mask)
        with watching(model, window=8) as seen:
            watched = generate(model, prompt, 5, attention_mask=mask)
    assert_identical(watched, unwatched)
    assert_window(seen.windows()[-1].blocks[0], eager(model, watched[0][:1, 2:-1]), 8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(torch.__version__ < "2.8", reason="flex gives no row sums on a CPU")
def test_flex_attention_as_transformers_compiles_it():
    model, text = tiny("llama", attention="flex_attention", head_dim=16), ids(1, 12)
    with torch.no_grad():
        unwatched = model(text).logits
        with watching(model, window=8) as seen, torch.compiler.set_stance("fail_on_recompile"):
            assert_identical(model(text).logits, unwatched)
    assert_window(seen.frames()[0].blocks[0], eager(model, text), 8)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
)
def test_each_cuda_kernel_without_a_sync(kernel, training):
    model, text = Decoder(depth=1).cuda().half(), ids(2, 80).cuda()
    with sdpa_kernel(getattr(SDPBackend, kernel)), torch.set_grad_enabled(training):
        unwatched = model(text)
        with watching(model) as seen:
            torch.cuda.set_sync_debug_mode("error")
            try:
                watched = model(text)
                seen.handle.log(loss=watched[0, 0, 0])
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert_identical(watched, unwatched)
    assert seen.scalars[0].values == {"loss": watched[0, 0, 0].item()}
    q, k, _ = model.layers[0].split(model.embed(text))[:, 0].detach().float().cpu()
    logits = q @ k.mT / 8**0.5 + torch.full((80, 80), -torch.inf).triu(1)
    assert_window(seen.frames()[0].blocks[0], logits.softmax(-1), 64)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_decode_steps_on_cuda_without_a_sync():
    model, text = tiny("llama", initializer_range=0.1).cuda().half(), ids(1, 40).cuda()
    cache = transformers.DynamicCache()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch.no_grad(), watching(model) as seen:
        model(text[:, :4], **{CACHE: cache})
        torch.cuda.set_sync_debug_mode("error")
        try:
            for position in range(4, 40):
                model(text[:, position : position + 1], **{CACHE: cache})
        finally:
            torch.cuda.set_sync_debug_mode("default")
    maps = eager(model.cpu().float(), text.cpu())
    assert_window(seen.windows()[-1].blocks[0], maps, 40, tolerance=5e-3)


@pytest.mark.cuda
def test_loss_and_surprisal_on_cuda():
    model, text = tiny("llama").cuda().half().train(), ids(2, 20).cuda()
    with watching(model) as seen:
        loss = model(text, labels=text).loss
    assert seen.frames()[0].scalars["loss"] == pytest.approx(loss.item())
    assert seen.frames()[0].scalars["surprisal"] > 0


@pytest.mark.cuda
def test_padded_generation_on_cuda():
    model, prompt = tiny("llama").cuda(), ids(2, 8).cuda()
    mask = (torch.arange(8) >= torch.tensor([[2], [0]])).long().cuda()
    unwatched = generate(model, prompt, 5, attention_mask=mask)
    with watching(model, window=8) as seen:
        watched = generate(model, prompt, 5, attention_mask=mask)
    assert_identical(watched, unwatched)
    assert_window(seen.windows()[-1].blocks[0], eager(model.cpu(), watched[0][:1, 2:-1].cpu()), 8)
