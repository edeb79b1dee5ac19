"""Every layer that runs is shown, under its true number."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from monitor.labels import layer_numbers
from tests.producer.plain import Decoder
from tests.producer.rig import assert_window, ids, once, watching

pytestmark = pytest.mark.usefixtures("no_grad")


def test_each_stage_of_swin_is_shown_and_sequence_picks_an_image():
    sizes = {"embed_dim": 8, "depths": [2, 2, 2], "num_heads": [2, 2, 4], "window_size": 4}
    config = transformers.SwinConfig(image_size=64, initializer_range=0.4, **sizes)
    model, images = transformers.SwinModel(config).eval(), torch.randn(2, 3, 64, 64)
    frames = once(model, images, settings={"sequence": 1}).frames()
    alone = once(model, images[1:]).frames()
    assert len({name for frame in frames for name in frame.layers}) == 6
    for ours, theirs in zip(frames, alone, strict=True):
        np.testing.assert_allclose(ours.blocks[0].rows, theirs.blocks[0].rows, atol=1e-3)


class Trained(Decoder):
    def training_step(self, text):
        x = self.embed(text)
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.mark.parametrize("attached_to", ["the model", "the process"])
def test_a_method_that_calls_the_layers_itself_is_one_cycle(attached_to):
    model, text = Trained(depth=3), ids(1, 12)
    with watching(model if attached_to == "the model" else None) as seen:
        for _ in range(2):
            model.training_step(text)
    assert [(frame.stream, frame.cycle) for frame in seen.frames()] == [
        ("decoder", 0),
        ("decoder", 1),
    ]
    assert_window(seen.frames()[1].blocks[0], model.maps(text), 12)


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Decoder(depth=4)

    def forward(self, text, chosen):
        x = self.inner.embed(text)
        for index in chosen:
            x = self.inner.layers[index](x)
        return x


def test_skipped_layers_leave_the_others_their_numbers():
    model = Skipping()
    with watching(model) as seen:
        for chosen in ([0, 1, 2, 3], [1, 3], [2]):
            model(ids(1, 12), chosen)
    numbers = [layer_numbers(frame.layers) for frame in seen.frames("decoder")]
    assert numbers == [("0", "1", "2", "3"), ("1", "3"), ("2",)]


def test_the_layers_setting_goes_by_number_and_not_by_order():
    (frame,) = once(Skipping(), ids(1, 12), [1, 3], settings={"layers": [1]}).frames()
    assert frame.layers == ("inner.layers.1",)
