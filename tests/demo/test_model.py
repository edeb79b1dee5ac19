import torch

from monitor.demo.model import CopyModel


def test_breaking_a_head_zeroes_its_queries_and_nothing_else():
    model, states = CopyModel(), torch.randn(1, 5, 64, generator=torch.Generator().manual_seed(0))
    expected = torch.stack(model.layers[1].project(states))
    expected[0, :, 2] = 0
    model.break_head(1, 2)
    assert torch.equal(torch.stack(model.layers[1].project(states)), expected)
