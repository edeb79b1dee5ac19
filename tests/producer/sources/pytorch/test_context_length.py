"""What capture allocates is the same at any length of context."""

import pytest
import torch
import transformers
from torch import nn
from torch.profiler import profile

from tests.producer.plain import Decoder
from tests.producer.rig import CACHE, ids, tiny, watching


def allocated(work):
    with profile(profile_memory=True, acc_events=True) as profiler:
        work()
    return sum(max(0, event.self_cpu_memory_usage) for event in profiler.events())


def whole_sequence(tokens):
    model, text = Decoder(depth=1), ids(1, tokens)
    return model, lambda: model(text)


def fast_path(tokens):
    model, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(1, tokens, 8)
    return model, lambda: model(x, x, x, need_weights=False)


def decode_steps(tokens):
    model = tiny("llama", max_position_embeddings=9000)

    def work():
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(torch.ones(1, 2, tokens, 8), torch.ones(1, 2, tokens, 8), layer)
        for _ in range(5):
            model(ids(1, 1), **{CACHE: cache})

    return model, work


@pytest.mark.parametrize(
    ("make", "long"), [(whole_sequence, 8192), (decode_steps, 8192), (fast_path, 2048)]
)
def test_capture_allocates_no_more_for_a_long_context(make, long):
    added = []
    for tokens in (128, long):
        model, work = make(tokens)
        with torch.no_grad():
            with watching(model, window=64):
                work()
                watched = allocated(work)
            added.append(watched - allocated(work))
    assert 0 < added[1] <= 1.05 * added[0]
