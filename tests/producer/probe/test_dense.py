import pytest
import torch
import transformers
from torch import nn

from monitor.errors import InputError
from monitor.producer.probe.dense import dense_layers

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 16}


def activated(model, **options):
    layers = dense_layers(model, **options)
    return {layer.name: layer.activation for layer in layers if layer.activation != "linear"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("gpt2", {"h.0.mlp.c_fc": "gelu"}),
        ("llama", {"layers.0.mlp.gate_proj": "silu"}),
        ("bert", {"encoder.layer.0.intermediate.dense": "gelu", "pooler.dense": "tanh"}),
    ],
)
def test_finds_the_activations_of_hugging_face_models(kind, expected):
    config = transformers.AutoConfig.for_model(kind, **SMALL)
    assert activated(transformers.AutoModel.from_config(config)) == expected


def test_finds_the_activations_of_torchs_own_modules():
    tanh = nn.Tanh()
    first, second = [nn.Linear(2, 2), nn.Dropout(), tanh], [nn.Linear(2, 2), tanh]
    assert activated(nn.Sequential(*first, *second, nn.Linear(2, 2))) == {"0": "tanh", "3": "tanh"}
    assert activated(nn.TransformerEncoderLayer(4, 2, 8)) == {"linear1": "relu"}


def test_patterns_select_layers_and_name_activations_that_cannot_be_seen():
    model = nn.ModuleDict({name: nn.Linear(2, 2) for name in ("fc1", "fc2", "out")})
    assert [layer.name for layer in dense_layers(model, ["out", "*1"])] == ["fc1", "out"]
    assert activated(model, activations={"fc?": "relu"}) == {"fc1": "relu", "fc2": "relu"}
    with pytest.raises(InputError, match="no dense layer matches 'fc3'; they run from fc1 to out"):
        dense_layers(model, ["fc3"])
    with pytest.raises(InputError, match="Conv2d has no Linear"):
        dense_layers(nn.Conv2d(1, 1, 1))


def test_a_copy_of_a_conv1d_computes_what_the_layer_does_and_stays_as_it_was():
    module, x = transformers.pytorch_utils.Conv1D(3, 5).requires_grad_(False), torch.randn(5)
    module.bias.normal_()
    weight, bias = dense_layers(module)[0].copy()
    expected = module(x)
    module.weight.zero_()
    torch.testing.assert_close(weight @ x + bias, expected)


def test_a_wide_layer_gives_the_same_few_outputs_each_time():
    module = nn.Linear(5, 1000)
    [layer] = dense_layers(module)
    assert layer.copy().weight.shape == (64, 5)
    assert torch.equal(layer.copy().weight, layer.copy().weight)


def test_a_parametrised_weight_is_not_computed():
    module = nn.utils.parametrizations.spectral_norm(nn.Linear(9, 9))
    before = [buffer.clone() for buffer in module.buffers()]
    assert "parametrised" in dense_layers(module)[0].copy()
    assert all(map(torch.equal, before, module.buffers()))


def test_a_weight_that_is_not_there_yet_is_explained():
    model = nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 2, device="meta"))
    assert ["not loaded" in layer.copy() for layer in dense_layers(model)] == [True, True]


@pytest.mark.cuda
def test_a_copy_stays_on_the_device_so_that_the_host_does_not_wait_for_it():
    module = nn.Linear(5, 3).cuda()
    weight, _ = dense_layers(module)[0].copy()
    assert weight.is_cuda
    assert torch.equal(weight, module.weight)
