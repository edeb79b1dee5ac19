"""What attaching costs the model: idle, watched with every cycle taken, and under the budget.

Each figure is wall time, from a duel with a process that never attached. The monitor is a third
process, which only reads.
"""

import ctypes
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

import monitor
from monitor.demo.model import CopyModel
from monitor.producer.budget import DEFAULT_SHARE
from scripts.benchmarks.duel import Pause, Result, duel, forked
from scripts.benchmarks.harness import Row

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
READER = """
import sys
from monitor.config import load_settings
from monitor.records import Frame, Pulse
from monitor.transport.zmq.receiver import Receiver
frames, ended = 0, False
with Receiver(load_settings(), [sys.argv[1]]) as receiver:
    while not ended:
        for message in receiver.receive(1):
            if isinstance(message, Frame):
                frames, last = frames + 1, message
            ended |= isinstance(message, Pulse) and message.state != "alive"
print(frames / (last.cycle + 1), last.overhead or 0)
"""
STAMPER = """
import json, sys, time
for line in sys.stdin:
    if (record := json.loads(line))["type"] == "reading":
        print(record["cycle"], time.time())
"""


@dataclass
class Seen:
    """What the monitor made of a run, once it has ended."""

    share: float = 0.0
    overhead: float = 0.0


@contextmanager
def watched(model: torch.nn.Module, **settings: Any) -> Iterator[Seen]:
    with monitor.attach(model, **settings) as handle:
        command, seen = [sys.executable, "-c", READER, handle.name], Seen()
        reader = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert handle.wait(60)
        yield seen
    seen.share, seen.overhead = map(float, reader.communicate()[0].split())


@contextmanager
def every_cycle(model: torch.nn.Module) -> Iterator[None]:
    with watched(model, lossless=True) as seen:
        yield
    assert seen.share == 1


@contextmanager
def eager(model: Any) -> Iterator[None]:
    model.set_attn_implementation("eager")
    model.config.output_attentions = True
    yield


def decoding(model: Any, pause: Pause, *, batch: int = 1) -> None:
    def between_steps(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        pause()
        return scores

    text = torch.randint(1000, (batch, 80), generator=torch.Generator().manual_seed(0))
    padded = (torch.arange(80) >= torch.arange(batch).flip(0)[:, None]).long()
    length = {"min_new_tokens": 101, "max_new_tokens": 101, "pad_token_id": 0}
    model.generate(text, attention_mask=padded, logits_processor=[between_steps], **length)


def training(model: Any, pause: Pause) -> None:
    text = torch.randint(1000, (1, 64), generator=torch.Generator().manual_seed(0))
    for _ in range(13):  # The first comes before any pause, so it is one more to warm up.
        model(text, labels=text, use_cache=False).loss.backward()
        pause()


def share(what: str, result: Result, at_most: float | None = None) -> Row:
    step, added, error = (1000 * seconds for seconds in result)
    note = f"{added:.2f} ± {error:.2f} ms on {step:.3g} ms"
    return Row(what, 100 * added / step, "%", at_most=at_most, note=note)


def costs(what: str, model: Any, work: Any, group: int, at_most: float) -> Iterator[Row]:
    for name, variant, bound in (
        ("nobody watching", monitor.attach, 0.5),
        ("watched, every cycle", every_cycle, at_most),
        ("eager `output_attentions`", eager, None),
    ):
        result = duel(partial(work, model), partial(variant, model), duels=5, group=group)
        yield share(f"{what}: {name}", result, bound)


def repeat(step: Callable[[], object], seconds: float) -> float:
    """The mean time of a step."""
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        steps += 1
    return elapsed / steps


def shown(what: str, model: Any) -> Iterator[Row]:
    """What the dashboard would say of generation, with and without the budget."""

    def watch(**settings: Any) -> Seen:
        with watched(model, **settings) as seen:
            repeat(partial(decoding, model, lambda: None), 30)
        return seen

    overhead = forked(partial(watch, lossless=True)).overhead
    yield Row(f"{what}: the overhead shown with every cycle", 100 * overhead, "%")
    sent = 100 * forked(watch).share
    yield Row(f"{what}: cycles sent under the default budget", sent, "%", at_least=100)
    median, p99 = forked(partial(latency, model))
    yield Row(f"{what}: latency, p99", p99, "ms", at_most=20, note=f"median {median:.1f} ms")


def latency(model: Any) -> tuple[float, float]:
    """The median and p99 milliseconds from a step's end to its line from `phi-monitor watch`."""
    ended: list[float] = []
    model.register_forward_hook(lambda *_: ended.append(time.time()))
    with tempfile.NamedTemporaryFile("w+") as stamps, monitor.attach(model) as handle:
        watch = f"{shlex.quote(sys.executable)} -m monitor watch --json {shlex.quote(handle.name)}"
        stamp = shlex.join([sys.executable, "-c", STAMPER])
        with subprocess.Popen(f"{watch} | {stamp}", shell=True, stdout=stamps):
            assert handle.wait(60)
            repeat(partial(decoding, model, lambda: None), 30)
            handle.close()
        stamps.seek(0)
        printed = {int(cycle): float(at) for cycle, at in map(str.split, stamps)}
    delays = [1e3 * (at - ended[cycle]) for cycle, at in printed.items() if cycle > 100]
    return statistics.median(delays), statistics.quantiles(delays, n=100)[-1]


@torch.no_grad()
def capture_time(model: Any, context: int) -> float:
    """A decode step's capture by its own clock, since a long context's step varies by far more."""
    cache, config = DynamicCache(), model.config
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(2, 1, config.num_key_value_heads, context, 64), layer)
    step = partial(model, torch.ones(1, 1, dtype=torch.long), cache=cache)
    with watched(model, lossless=True) as seen:
        seconds = repeat(step, 10)
    return seen.overhead * seconds


def fast_steps() -> Row:
    model, text, steps = CopyModel(), torch.randint(48, (4, 64)), 200

    def work(pause: Pause) -> None:
        pause()
        for _ in range(18):
            for _ in range(steps):
                model(text).sum().backward()
            pause()

    # The budget also earns credit while the other side of the duel runs.
    turn = duel(work, partial(watched, model, budget=DEFAULT_SHARE / 2), duels=5, group=2)
    result = Result(*(seconds / steps for seconds in turn))
    return share("The demo model under the default budget", result)


def keep_freed_memory() -> None:
    """Faulting in a gradient's pages afresh takes a time that varies by a fifth of the step's."""
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    assert libc.mallopt(trim_threshold, 2**31 - 1)
    assert libc.mallopt(mmap_max, 0)


def run() -> Iterator[Row]:
    import_module("monitor.producer.sources.pytorch.watcher")  # Once, rather than in every fork.
    load = partial(AutoModelForCausalLM.from_pretrained, dtype=torch.float32)
    smol, gpt2 = load(SMOL), load(GPT2)
    for what, model, bound in ("GPT-2 decoding", gpt2, 4), ("SmolLM2-135M decoding", smol, 4.8):
        yield from costs(what, model, decoding, 10, bound)
        yield from shown(what, model)
    padded = duel(partial(decoding, smol, batch=4), partial(every_cycle, smol), duels=4, group=10)
    yield share("SmolLM2-135M, a padded batch of 4: watched, every cycle", padded)
    for context in (128, 8192):
        seconds = forked(partial(capture_time, smol, context))
        yield Row(
            f"SmolLM2-135M, capturing a step alone at {context:,} tokens", 1e3 * seconds, "ms"
        )
    yield fast_steps()
    keep_freed_memory()
    yield from costs("GPT-2 training step", gpt2.train(), training, 1, 3)
