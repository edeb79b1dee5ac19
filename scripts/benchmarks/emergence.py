"""Causal emergence, layer EI, ordinal networks and the squeezer, on the inputs of their peers.

ordpy runs here. The other peers are not on PyPI, so the loops of `plain_emergence` stand in; the
peers' own times were taken on another day, and are notes only.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import networkx as nx
import numpy as np
import ordpy
import torch
import transformers

import monitor
from monitor.config import load_settings
from monitor.measures.emergence.causal import causal_emergence
from monitor.measures.emergence.effective import effective_information
from monitor.measures.emergence.gaussian_ei import gaussian_effective_information
from monitor.measures.emergence.ordinal import ordinal_partition
from monitor.measures.emergence.squeezer import neural_information_squeezer
from monitor.measures.layers.feedforward import layer_information
from monitor.producer.probe.dense import dense_layers
from monitor.producer.probe.prober import estimates_of
from monitor.records import Estimates
from monitor.transport.zmq.receiver import Receiver
from scripts.benchmarks import plain_emergence as plain
from scripts.benchmarks.harness import Row, seconds
from scripts.reproduction.systems import spring


def once(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def race(what, ours, theirs, note, *, target=20, repeat=5):
    """`note` is given both results, to show that the two did the same job."""
    expected, slow = once(theirs)
    if slow < 0.5:
        slow = seconds(theirs, repeat=repeat, warm_up=False)
    found, fast = ours(), seconds(ours, repeat=repeat, warm_up=False)
    times = f"{fast * 1e3:,.1f} ms against {slow * 1e3:,.0f} ms"
    return Row(what, slow / fast, "×", at_least=target, note=f"{times}; {note(found, expected)}")


def chains() -> Iterator[Row]:
    tpm = np.random.default_rng(0).dirichlet(np.ones(256), 256)
    yield race(
        "EI of 256 states, against loops over lists",
        partial(effective_information, tpm),
        partial(plain.chain_ei, tpm.tolist()),
        lambda a, b: f"{a.ei:.4f} and {b:.4f} bits; einet: 380 ms",
        repeat=21,
    )
    walk = nx.to_numpy_array(nx.barabasi_albert_graph(100, 1, seed=0))
    yield race(
        "Greedy grouping of 100 nodes, against NumPy on every pair",
        partial(causal_emergence, walk),
        partial(plain.greedy_emergence, walk / walk.sum(1, keepdims=True)),
        lambda a, b: f"finds {a.emergence:.3f} and {b:.3f} bits; einet: 15,500 ms",
    )
    for n in (8, 512):
        matrix = np.random.default_rng(0).random((n, n)) ** 8
        took = seconds(partial(causal_emergence, matrix), repeat=1, warm_up=n < 100)
        yield Row(f"Search for the grouping of {n} states", took * 1e3, "ms")


def layers() -> Iterator[Row]:
    for inputs, outputs, samples, peer in (
        (25, 6, 100_000, 1060),
        (5, 5, 1_000_000, 7260),
        (64, 64, 10_000, 1660),
    ):
        weight = np.random.default_rng(0).uniform(-1, 1, (outputs, inputs)) / inputs**0.5
        vector = outputs < 64
        yield race(
            f"Layer {inputs}×{outputs} at {samples:,} samples, all five measures, against "
            + ("histograms and counted tuples" if vector else "histograms for EI_parts alone"),
            partial(layer_information, weight, samples=samples),
            partial(plain.layer_ei, weight, samples, vector=vector),
            lambda a, b, peer=peer: (
                f"EI_parts {a.ei_parts:.2f} and, uncorrected, {b[0]:.2f}; deep-ei: {peer:,} ms"
            ),
        )
    model = transformers.GPT2Model(transformers.GPT2Config())
    dense = dense_layers(model)
    copying = seconds(lambda: [layer.copy() for layer in dense])
    measuring = seconds(lambda: [estimates_of(layer, layer.copy()) for layer in dense], repeat=1)
    yield Row("One probe of GPT-2's 48 layers, on the host's thread", copying * 1e3, "ms")
    yield Row("One probe of GPT-2's 48 layers, in all", measuring * 1e3, "ms")


def probing() -> Iterator[Row]:
    """The time that training loses while a probe is at work, as a share of one whole round.

    A small MLP is the worst case: its steps are mostly Python, so it shares the GIL with the probe.
    """
    model, x = plain.mlp(64), torch.randn(32, 64)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    beside, alone, tables = [], [], 0

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    with (
        monitor.attach(model, probe=True) as handle,
        closing(Receiver(load_settings(), [handle.name])) as receiver,
    ):
        while tables < 2:
            _, took = once(step)
            if tables:  # From the end of the first measurement to the end of the second.
                working = any("probe" in thread.name for thread in threading.enumerate())
                (beside if working else alone).append(took)
            tables += sum(isinstance(message, Estimates) for message in receiver.receive(0))
    lost = sum(beside) - len(beside) * np.mean(alone)
    yield Row(
        "Training time lost to `probe=True`, on a small MLP",
        100 * lost / (sum(beside) + sum(alone)),
        "%",
        at_most=3,
        note=f"a step takes {1e3 * np.mean(beside):.2f} ms beside the probe, "
        f"and {1e3 * np.mean(alone):.2f} ms while it rests",
    )


def ordinal() -> Iterator[Row]:
    for samples, target in ((1000, None), (100_000, 20)):
        x = np.random.default_rng(0).normal(size=samples)
        yield race(
            f"Ordinal network of {samples:,} samples at D = 6, with its EI, against ordpy",
            partial(ordinal_partition, x, 6),
            partial(ordpy.ordinal_network, x, dx=6),
            lambda a, b: f"{a.counts.count_nonzero():,} and {len(b[1]):,} edges",
            target=target,
        )


def squeezer() -> Iterator[Row]:
    torch.manual_seed(0)
    network = plain.mlp(2)
    arguments = (lambda x: x + network(x)), [0.14, 0.19], 100
    yield race(
        "Gaussian EI at 1,000 points, against a Jacobian a point",
        partial(gaussian_effective_information, *arguments),
        partial(plain.gaussian_ei, *arguments, 1000),
        lambda a, b: f"{a.ei:.2f} and {b:.2f} nats; the authors' code: 300 ms",
    )
    now, later = (torch.tensor(states).float() for states in spring(20_000))
    ours = partial(neural_information_squeezer, now, later, dimensions=[2])
    for what, steps, peer in (
        ("against the paper's 10,001 steps", 10_001, "; the authors' code: 49,000 ms"),
        ("against as many steps, 1,000", 1000, ""),
    ):
        yield race(
            f"Training the squeezer on the spring at q = 2, {what}",
            ours,
            partial(plain.squeezer_error, now, later, 2, steps),
            lambda a, b, peer=peer: f"errors {a.scales[0].error:.4f} and {b:.4f}{peer}",
            target=2,
            repeat=1,
        )


def run() -> Iterator[Row]:
    torch.set_num_threads(1)
    for part in (chains, layers, probing, ordinal, squeezer):
        yield from part()
