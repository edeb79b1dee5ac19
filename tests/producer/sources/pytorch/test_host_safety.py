"""What would harm a program on a GPU, as far as a CPU can stand in for one."""

import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from monitor.producer import CaptureWarning, session
from monitor.producer.sources.pytorch import attention, cycle
from tests.producer.plain import Decoder
from tests.producer.rig import explained, generate, ids, tiny, watching

pytestmark = pytest.mark.usefixtures("no_grad")


def test_a_graph_that_is_recorded_inside_a_call_is_left_alone():
    with mock.patch.object(cycle, "is_capturing_graph", return_value=True):
        assert "CUDA graph" in explained(Decoder(), ids(1, 6))


def test_inductors_warm_up_of_a_graph_is_left_alone():
    inductor = {"__name__": "torch._inductor.cudagraph_trees", "sdpa": scaled_dot_product_attention}
    warm_up = eval("lambda x: sdpa(x, x, x)", inductor)

    class Attention(nn.Module):
        def forward(self, x):
            return warm_up(x[:, None])

    assert "CUDA graph" in explained(Attention(), torch.randn(1, 6, 8))


def test_nothing_is_logged_or_probed_while_a_graph_is_recorded():
    model, probe = Decoder(), mock.Mock()
    with (
        watching(model) as seen,
        mock.patch.object(session, "is_capturing_graph", return_value=True),
    ):
        seen.handle._watcher.session.probe = probe
        seen.handle.log(loss=model(ids(1, 6)).sum())
    assert (seen.scalars, probe.after_cycle.call_count) == ([], 0)


def test_running_out_of_memory_costs_one_cycle():
    model, weights, turns = (
        tiny("llama", attention="eager"),
        attention.Softmax.weights,
        iter(range(99)),
    )

    def short_of_memory(*args):
        if next(turns) == 5:
            raise torch.OutOfMemoryError
        return weights(*args)

    with (
        mock.patch.object(attention.Softmax, "weights", short_of_memory),
        pytest.warns(CaptureWarning, match="no memory"),
        watching(model, events=True) as seen,
    ):
        generate(model, ids(1, 4), 5)
    assert [(frame.cycle, len(frame.layers)) for frame in seen.frames()] == [
        (number, 2) for number in (0, 1, 3, 4)
    ]


def test_row_sums_are_worked_out_a_few_keys_at_a_time(monkeypatch):
    monkeypatch.setattr(attention, "_MOST_AT_ONCE", 256)
    query, key, sinks = torch.randn(1, 4, 50, 8), torch.randn(1, 2, 50, 8), torch.randn(4)
    fused = attention.Fused(query, key, causal=True, sinks=sinks)
    span = attention.Span(slice(42, 50), slice(42, 50), slice(0, 1), 0, 50, 50)
    logits = query[0] @ key[0].repeat_interleave(2, 0).mT / 8**0.5
    logits += torch.full((50, 50), -torch.inf).triu(1)
    logits = torch.cat([logits, sinks[:, None, None].expand(4, 50, 1)], 2)[:, 42:]
    torch.testing.assert_close(fused.weights(0, span), logits.softmax(2)[..., [0, *range(42, 50)]])
    largest = fused.max_logit(0, span, whole_batch=False)
    torch.testing.assert_close(largest, logits.logsumexp(2).amax(1))


SPLIT = """
import sys, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from tests.producer.rig import ids, tiny, watching

dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
mesh, model = init_device_mesh("cpu", (2,)), tiny("llama").requires_grad_(False)
plan = {f"{name}_proj": ColwiseParallel() for name in "qkv"} | {"o_proj": RowwiseParallel()}
for layer in model.model.layers:
    parallelize_module(layer.self_attn, mesh, plan)
if dist.get_rank():
    model(ids(1, 6)), model(ids(1, 6))
else:
    with watching(model, events=True) as seen:
        model(ids(1, 6))
        places = [Replicate()], [Partial()]
        whole, part = (DTensor.from_local(torch.tensor(2.0), mesh, place) for place in places)
        seen.handle.log(whole=whole, part=part)
        model(ids(1, 6))
    print([event.kind for event in seen.events], seen.scalars[0].values, len(seen.frames()))
dist.destroy_process_group()
"""


def test_heads_that_are_split_among_ranks_are_said_to_be_a_part(request, tmp_path):
    options = {"cwd": request.config.rootpath, "stdout": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", SPLIT, tmp_path / "store", rank], **options)
        for rank in "01"
    ]
    said = [rank.communicate()[0] for rank in ranks]
    assert said[0].strip() == "['partial_model', 'bad_scalar'] {'whole': 2.0} 2"
