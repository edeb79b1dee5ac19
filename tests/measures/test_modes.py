import numpy as np
import pytest
import torch

from monitor.measures.emergence.gaussian_ei import gaussian_effective_information
from monitor.measures.emergence.squeezer import neural_information_squeezer
from monitor.measures.layers.feedforward import layer_summary
from scripts.reproduction.systems import spring


def values():
    return (
        layer_summary(np.random.default_rng(0).normal(size=(9, 9)), blocks=2).mean.ei,
        gaussian_effective_information(torch.tanh, [0.01]).ei,
        neural_information_squeezer(*spring(200), steps=5).scales[1].ei,
    )


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_no_result(mode):
    with mode():
        inside = values()
    assert None not in inside
    assert inside == values()
