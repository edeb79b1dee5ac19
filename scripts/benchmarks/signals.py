"""What edge Φ, shifts and diagnoses add to the consumer's work, at 1,024 heads.

The rows are seeded random attention: none of this work depends on their values.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch

from monitor.consumer.diagnoses.diagnostician import Diagnostician, RequestHistory
from monitor.measures.attention.mip import mip_at_edge, token_model
from monitor.records import Block, Frame
from monitor.signals import EDGE_TOKENS
from scripts.benchmarks.harness import Row

LAYERS, HEADS, WINDOW, TOKENS = 32, 32, 64, 1600


def frames() -> Iterator[Frame]:
    scores = 2 * torch.randn(17, LAYERS * HEADS, WINDOW, WINDOW, generator=torch.manual_seed(0))
    future = torch.ones(WINDOW, WINDOW, dtype=torch.bool).triu(1)
    windows = scores.masked_fill_(future, -torch.inf).softmax(-1).half().numpy()
    for cycle in range(TOKENS):
        rows, end = windows[cycle % len(windows)], WINDOW + cycle
        tokens = tuple(map(str, range(cycle, end)))
        yield Frame(
            run="bench",
            stream="decoder",
            cycle=cycle,
            time=cycle,
            blocks=(Block(rows=rows, sink=rows[:, :, 0], end=end, tokens=tokens),),
            layers=tuple(map(str, range(LAYERS))),
            heads=(HEADS,) * LAYERS,
            window=WINDOW,
            growing=True,
            scalars={"surprisal": cycle % 7},
        )


def run() -> Iterator[Row]:
    torch.set_num_threads(1)
    first = next(frames())
    window = torch.from_numpy(first.blocks[0].rows)
    model, entropy = token_model(window), np.full(LAYERS * HEADS, 3, np.float32)
    diagnostician, history = Diagnostician.start(first, None), RequestHistory()
    learning, learned = [], []
    for frame in frames():
        start = time.process_time()
        mip_at_edge(window, EDGE_TOKENS, model)
        found = diagnostician.examine(frame, {"entropy": entropy}, history)
        (learning if found.fields["learning"] else learned).append(time.process_time() - start)
    fitting, cost = 1e3 * learned[0], 1e3 * np.mean(learned[1:])
    note = f"{1e3 * np.mean(learning):.2f} ms while learning, and {fitting:.0f} ms once to fit"
    yield Row("Edge Φ, shifts and diagnoses: CPU a token", cost, "ms", at_most=2, note=note)
