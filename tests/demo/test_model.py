import torch

from monitor.demo.model import GROWTH, CopyModel


def test_breaking_a_head_scales_its_queries_in_every_call_and_nothing_else():
    model, states = CopyModel(), torch.randn(1, 5, 64, generator=torch.Generator().manual_seed(0))
    expected = torch.stack(model.layers[1].project(states))
    model.break_head(1, 2)
    for _ in range(2):
        expected[0, :, 2] *= 1 + GROWTH
        assert torch.allclose(torch.stack(model.layers[1].project(states)), expected, atol=1e-6)
