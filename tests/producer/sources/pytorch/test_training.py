"""Training goes exactly as it does unwatched, one cycle a micro-batch."""

import json
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

from monitor.config import load_settings
from monitor.transport.zmq.receiver import Receiver
from tests.producer.plain import Decoder
from tests.producer.rig import Seen, assert_identical, assert_window, ids, tiny, watching

ROOT = Path(__file__).parents[2]


def train(model, handle=None):
    torch.manual_seed(3)
    model.zero_grad()
    losses = []
    for step in range(3):
        text = ids(2, 10, seed=step)
        loss = model(text, labels=text, use_cache=False).loss
        loss.backward()
        if handle:
            handle.log(step=10 + step, loss=loss)
        losses.append(loss.item())
    return losses, [weight.grad.clone() for weight in model.parameters()], torch.get_rng_state()


def maps_in_training(model):
    """Each layer's eager map of the input that dropout gave it at the last step, before its own."""
    given = {}
    for layer in model.model.layers:
        layer.self_attn.register_forward_pre_hook(
            lambda module, _, kwargs: given.update({module: kwargs}), with_kwargs=True
        )
    train(model)
    model.eval().config._attn_implementation = "eager"
    mask = {"attention_mask": torch.full((1, 1, 10, 10), -torch.inf).triu(1)}
    with torch.no_grad():
        layers = (layer.self_attn for layer in model.model.layers)
        return torch.cat([layer(**given[layer] | mask)[1][0] for layer in layers])


@pytest.mark.parametrize("dropout", [0.0, 0.2])
@pytest.mark.parametrize("reentrant", [None, True, False])
def test_loss_gradients_and_rng_are_identical(reentrant, dropout):
    model = tiny("llama", attention_dropout=dropout, num_hidden_layers=2).train()
    if reentrant is not None:
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": reentrant})
    unwatched = train(model)
    with watching(model) as seen:
        watched = train(model, seen.handle)
    assert_identical(watched, unwatched)
    assert [(f.cycle, f.heads, f.growing) for f in seen.frames()] == [
        (i, (4, 4), False) for i in range(3)
    ]
    logged = [(one.stream, one.cycle, one.step, one.values["loss"]) for one in seen.scalars]
    assert logged == [("decoder", i, 10 + i, loss) for i, loss in enumerate(watched[0])]
    assert_window(seen.frames()[2].blocks[0], maps_in_training(model), 10)


def test_selective_checkpointing_keeps_its_gradients():
    from torch.utils import checkpoint

    model, text = Decoder(), ids(2, 10)

    def gradients():
        model.zero_grad()
        saved = [
            torch.ops.aten.bmm.default,
            torch.ops.aten.addmm.default,
            torch.ops.aten.cat.default,
        ]
        checkpoint.checkpoint(
            lambda text: model(text).square().sum() + model(text.flip(1)).square().sum(),
            text,
            use_reentrant=False,
            context_fn=lambda: checkpoint.create_selective_checkpoint_contexts(saved),
        ).backward()
        return [weight.grad.clone() for weight in model.parameters()]

    unwatched = gradients()
    with watching(model) as seen:
        watched = gradients()
    assert_identical(watched, unwatched)
    assert len(seen.frames()) == 2
    assert_window(seen.frames()[0].blocks[0], model.maps(text), 10)


def test_evaluation_is_its_own_stream():
    model = Decoder()
    with watching(model) as seen:
        for training in (True, False, True):
            model.train(training)(ids(1, 6))
            seen.handle.log(training=training)
    places = [("decoder", 0), ("decoder/eval", 0), ("decoder", 1)]
    assert [(frame.stream, frame.cycle) for frame in seen.frames()] == places
    assert [(one.stream, one.cycle) for one in seen.scalars] == places


def test_logging_keeps_no_graph():
    model = Decoder()
    with watching(model) as seen:
        loss = model(ids(1, 6)).sum()
        seen.handle.log(loss=loss, diverged=float("nan"))
        alive = weakref.ref(loss)
        del loss
        assert alive() is None
    assert seen.scalars[0].values == {"loss": pytest.approx(6), "diverged": None}


JOB = """
import hashlib, json, sys, torch, torch.distributed as dist, monitor
from tests.producer.plain import Decoder

dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)

def train(watch):
    model = torch.nn.parallel.DistributedDataParallel(Decoder())
    before = dist.group.WORLD._get_sequence_number_for_group()
    if watch:
        handle = monitor.attach(model, lossless=True)
        handle.wait(60)
    for step in range(3):
        model(torch.arange(16).view(2, 8) + step + dist.get_rank()).square().sum().backward()
    collectives = dist.group.WORLD._get_sequence_number_for_group() - before
    gradients = b"".join(weight.grad.numpy().tobytes() for weight in model.parameters())
    return collectives, hashlib.sha256(gradients).hexdigest()

print(json.dumps([train(False), train(True)]))
dist.destroy_process_group()
"""


@pytest.mark.parametrize(("ranks", "publishing"), [("", [0]), ("all", [0, 1])])
def test_ddp_ranks_are_streams_of_one_run(ranks, publishing, tmp_path, monkeypatch):
    script = tmp_path / "job.py"
    script.write_text(JOB)
    monkeypatch.setenv("PHI_MONITOR_RANKS", ranks)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    command = [sys.executable, script, tmp_path / "store"]
    with Receiver(load_settings()) as receiver:
        jobs = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
        seen = Seen(receiver)
        seen.until_ended(len(publishing))
        results = [json.loads(job.communicate()[0].splitlines()[-1]) for job in jobs]
    for unwatched, watched in results:
        assert watched == unwatched
        assert watched[0] >= 3
    assert {frame.run for frame in seen.frames()} == {"job"}
    assert sorted(seen.streams) == [f"rank{rank}/decoder" for rank in publishing]
    assert len(seen.frames()) == 3 * len(publishing)
