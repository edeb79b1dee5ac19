"""What `Publisher.publish` costs its caller, for GPT-2's 12 layers of 12 heads."""

from collections.abc import Iterator
from functools import partial

import torch

import monitor
from monitor.transport.zmq.receiver import Receiver
from scripts.benchmarks.harness import Row, seconds


def maps(rows: int, keys: int) -> list[torch.Tensor]:
    return [torch.rand(1, 12, rows, keys).tril(keys - rows) / keys for _ in range(12)]


def run() -> Iterator[Row]:
    shapes = {
        "whole maps of 64 tokens": maps(64, 64),
        "whole maps of 1,024 tokens": maps(1024, 1024),
        "a decode row on 8,192 keys": maps(1, 8192),
    }
    with monitor.Publisher("benchmark") as pub:
        for what, layers in shapes.items():
            cost = seconds(partial(pub.publish, layers), repeat=101)
            yield Row(f"{what}, nobody watching", 1e3 * cost, "ms")
        with Receiver(pub.settings, [pub.endpoint]) as receiver:
            pub.wait()
            for what, layers in shapes.items():
                # Few enough to fit the queue, so that every frame is really sent.
                cost = seconds(partial(pub.publish, layers), repeat=15)
                yield Row(f"{what}, watched", 1e3 * cost, "ms")
                while receiver.receive(0.1):
                    pass
