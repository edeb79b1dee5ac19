"""Real training runs, healthy and not, with the messages that `monitor.attach` sent of them."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import monitor
from monitor.config import load_settings
from monitor.records import Frame, Message
from monitor.transport.zmq.receiver import Receiver
from scripts import corpus

ONSET, GROWTH = 300, 1.04
"""From this step, what is faulty grows by this factor a step."""
TOKENS = 64
LAYER, HEAD, RATE = "A layer's scores grow", "One head's scores grow", "The learning rate grows"


class Training(NamedTuple):
    messages: list[Message]
    losses: list[float]
    layer: int | None = None
    head: int | None = None


def batches(ids: Tensor, size: int, seed: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        starts = torch.randint(len(ids) - TOKENS, (size, 1), generator=generator)
        yield ids[starts + torch.arange(TOKENS)]


def watched(model, optimizer, data, steps, before_step=lambda step: None) -> Training:
    run = Training([], [])
    with monitor.attach(model, lossless=True) as handle, Receiver(load_settings()) as receiver:
        while not handle.watched:
            run.messages.extend(receiver.receive(0.01))
        for step, ids in zip(range(steps), data, strict=False):
            before_step(step)
            loss = model.train()(ids, labels=ids, use_cache=False).loss
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            handle.log(step=step, loss=loss)
            run.losses.append(loss.item())
            run.messages.extend(receiver.receive(0))
        while sum(isinstance(message, Frame) for message in run.messages) < steps:
            run.messages.extend(receiver.receive(0.1))
    return run


def from_scratch(text: str, seed: int, steps: int, fault: str | None = None) -> Training:
    """A four-layer character model. The seed also chooses the faulty layer and head."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=128, num_hidden_layers=4, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    layer, head = seed % 4, (seed + 1) % 4 if fault == HEAD else None
    gain = torch.ones(4, 16)
    model.model.layers[layer].self_attn.q_proj.register_forward_hook(
        lambda module, inputs, queries: queries * gain.flatten().clone()
    )

    def grow(step: int) -> None:
        if step >= ONSET and fault == RATE:
            optimizer.param_groups[0]["lr"] *= GROWTH
        elif step >= ONSET and fault:
            gain[slice(None) if head is None else head] *= GROWTH

    ids = torch.tensor(list(text.encode("ascii", "ignore")))
    run = watched(model, optimizer, batches(ids, 8, seed), steps, grow)
    return run._replace(layer=layer, head=head) if fault in (LAYER, HEAD) else run


def fine_tuning(name: str, text: str, steps: int) -> Training:
    """A pretrained model, with its embeddings frozen."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for embedding in model.get_input_embeddings(), model.get_output_embeddings():
        embedding.requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-5, fused=True)
    return watched(model, optimizer, batches(corpus.token_ids(name, text), 1, 0), steps)
