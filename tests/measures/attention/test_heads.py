import numpy as np
import pytest
import torch
from scipy.stats import entropy

from monitor.measures.attention.heads import binding, head_measures
from tests.support import random_maps


def test_rows_are_renormalised_within_the_window():
    maps = random_maps(3, 32).astype(np.float64)
    window, sink = maps[:, 16:, 16:], maps[:, 16:, 0]
    rows = window / window.sum(-1, keepdims=True)
    noise, reach = entropy(rows, base=2, axis=-1).mean(-1), entropy(rows.mean(1), base=2, axis=-1)
    result = head_measures(torch.tensor(window).float(), torch.tensor(sink).float())
    expected = [
        reach - noise,
        1 - noise / 4,
        1 - reach / 4,
        noise,
        sink.mean(1),
        window.sum(2).mean(1),
    ]
    assert torch.stack(list(result)).numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_a_sink_is_degenerate_and_an_identity_is_not():
    maps = torch.stack([torch.eye(8), torch.eye(8)[[0] * 8]])
    result = head_measures(maps, maps[:, :, 0])
    assert result.determinism.tolist() == pytest.approx([1, 1])
    assert result.degeneracy.tolist() == pytest.approx([0, 1], abs=1e-6)
    assert result.sink_share.tolist() == pytest.approx([1 / 8, 1])


def test_the_tokens_that_bind_a_cut_are_not_the_sink():
    maps = torch.eye(8)[[0] * 8][None] / 2
    maps[0, 6, 2] = 0.5
    weights = binding(maps, torch.arange(8) < 4)
    assert weights.nonzero().flatten().tolist() == [2, 6]
