"""What attaching costs the model: idle, watched with every cycle taken, and under the budget.

Each figure is wall time, from a duel with a process that never attached. The monitor is a third
process, which only reads.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

import monitor
from monitor.config import Settings
from monitor.demo.model import CopyModel
from scripts.benchmarks.duel import Pause, Result, duel
from scripts.benchmarks.harness import Row

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
READER = """
import sys
from monitor.config import load_settings
from monitor.records import Frame, Pulse
from monitor.transport.receiver import Receiver
cycles, ended = [], False
with Receiver(load_settings(), [sys.argv[1]]) as receiver:
    while not ended:
        for message in receiver.receive(1):
            cycles += [message.cycle] if isinstance(message, Frame) else []
            ended |= isinstance(message, Pulse) and message.state != "alive"
print(len(cycles), cycles[-1] + 1)
"""


@contextmanager
def watched(model: torch.nn.Module, *, every_cycle: bool = True, **settings: Any) -> Iterator[None]:
    # A side of a duel runs for half of the time, so this holds as many steps as the default does.
    settings = {"linger": 2 * Settings().linger, "lossless": every_cycle} | settings
    with monitor.attach(model, **settings) as handle:
        reader = subprocess.Popen(
            [sys.executable, "-c", READER, handle.name], stdout=subprocess.PIPE
        )
        assert handle.wait(60)
        yield
    frames, cycles = reader.communicate()[0].split()
    assert frames == cycles or not every_cycle


@contextmanager
def eager(model: Any) -> Iterator[None]:
    model.set_attn_implementation("eager")
    model.config.output_attentions = True
    yield


def decoding(model: Any, pause: Pause, *, prompt: int = 80, batch: int = 1) -> None:
    def between_steps(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        pause()
        return scores

    text = torch.randint(1000, (batch, prompt), generator=torch.Generator().manual_seed(0))
    padded = (torch.arange(prompt) >= torch.arange(batch).flip(0)[:, None]).long()
    length = {"min_new_tokens": 101, "max_new_tokens": 101, "pad_token_id": 0}
    model.generate(text, attention_mask=padded, logits_processor=[between_steps], **length)


def training(model: Any, pause: Pause) -> None:
    text = torch.randint(1000, (1, 64), generator=torch.Generator().manual_seed(0))
    pause()
    for _ in range(12):
        model(text, labels=text, use_cache=False).loss.backward()
        pause()


def share(what: str, result: Result, at_most: float | None = None) -> Row:
    step, added, error = (1000 * seconds for seconds in result)
    note = f"{added:.2f} ± {error:.2f} ms on {step:.0f} ms"
    return Row(what, 100 * added / step, "%", at_most=at_most, note=note)


def costs(what: str, model: Any, work: Any, group: int) -> Iterator[Row]:
    for name, variant, bound in (
        ("nobody watching", monitor.attach, 1),
        ("watched, every cycle", watched, 3),
        ("eager `output_attentions`", eager, None),
    ):
        result = duel(partial(work, model), partial(variant, model), duels=6, group=group)
        yield share(f"{what}: {name}", result, bound)


def attend(model: Any, pause: Pause, *, context: int) -> None:
    """Decode steps on a cache of any length, which a prompt would take minutes to fill."""
    cache, config = DynamicCache(), model.config
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(2, 1, config.num_key_value_heads, context, 64), layer)
    pause()
    for _ in range(60):
        with torch.no_grad():
            model(torch.ones(1, 1, dtype=torch.long), cache=cache)
        pause()


def under_budget(what: str, model: Any, work: Any) -> Row:
    """A side of a duel runs for half of the time, so half of the budget stands for all of it."""
    variant = partial(watched, model, every_cycle=False, budget=Settings().budget / 2)
    return share(f"{what}, thinned by the budget", duel(work, variant, duels=3, group=10))


def run() -> Iterator[Row]:
    import_module("monitor.producer.handle")  # Once, rather than in every fork.
    smol, gpt2 = (
        AutoModelForCausalLM.from_pretrained(n, dtype=torch.float32) for n in (SMOL, GPT2)
    )
    yield from costs("SmolLM2-135M decoding", smol, decoding, 10)
    yield from costs("GPT-2 decoding", gpt2, decoding, 10)
    yield from costs("GPT-2 training step", gpt2.train(), training, 1)
