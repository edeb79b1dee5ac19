import numpy as np
import pytest
import torch

import monitor
from monitor.errors import InputError, LimitError, MapError
from tests.measures import definition
from tests.support import random_maps

MAPS = random_maps(6, 12)


def test_every_form_of_the_same_maps_gives_the_same_value():
    expected = monitor.phi(MAPS).value
    tensor = torch.from_numpy(MAPS)
    frozen = MAPS.copy()
    frozen.flags.writeable = False
    forms = [
        tensor.clone().requires_grad_(),
        tensor.mT.contiguous().mT,
        frozen,
        MAPS.tolist(),
        list(MAPS),
        (tensor[:1], tensor[1:]),
    ]
    assert expected.shape == ()
    for form in forms:
        assert monitor.phi(form).value == pytest.approx(float(expected), abs=1e-6)
    assert monitor.phi(MAPS[0]).value == monitor.phi(MAPS[:1]).value


def test_a_batch_gives_a_value_for_each_sequence():
    other = random_maps(6, 12, seed=1)
    batch = np.stack([MAPS, other])
    result = monitor.phi((batch[:, :2], batch[:, 2:]))
    assert result.value.tolist() == [monitor.phi(MAPS).value, monitor.phi(other).value]
    assert result.cut == [monitor.phi(MAPS).cut, monitor.phi(other).cut]
    assert (result.per_head.shape, result.per_layer.shape) == ((2, 6), (2, 2))


def test_layers_and_heads_are_measured_at_the_one_shared_cut():
    result = monitor.phi([MAPS[:2], MAPS[2:]])
    nats = definition.head_nats(MAPS, result.cut)
    layers = np.array([nats[:2].mean(), nats[2:].mean()])
    assert result.per_head.tolist() == pytest.approx(definition.linfoot(nats), abs=1e-4)
    assert result.per_layer.tolist() == pytest.approx(definition.linfoot(layers), abs=1e-4)


def test_a_cut_may_have_any_size():
    result = monitor.phi(MAPS, cut=[7, 3])
    assert result.cut == [3, 7]
    assert result.nats == pytest.approx(definition.head_nats(MAPS, [3, 7]).mean(), abs=1e-5)


@pytest.mark.parametrize("method", ["mip", "nct"])
def test_padding_is_removed_whatever_it_holds(method):
    padded = np.full((2, 6, 16, 16), np.nan, np.float32)
    padded[0, :, 4:, 4:] = padded[1, :, :12, :12] = MAPS
    mask = [[0] * 4 + [1] * 12, [1] * 12 + [0] * 4]
    result, alone = monitor.phi(padded, method, mask), monitor.phi(MAPS, method)
    assert result.value.tolist() == pytest.approx([float(alone.value)] * 2)
    if method == "mip":
        assert result.cut == [[index + 4 for index in alone.cut], alone.cut]


@pytest.mark.parametrize("method", ["mip", "nct"])
def test_one_token_gives_zero(method):
    assert monitor.phi(np.ones((3, 1, 1)), method).per_head.tolist() == [0, 0, 0]


def test_the_maps_are_left_as_they_were():
    maps = torch.from_numpy(MAPS.copy())
    for method in "mip", "nct":
        monitor.phi(maps, method)
    assert np.array_equal(maps, MAPS)


def spoiled(value):
    maps = MAPS.copy()
    maps[3, 5, 2] = value
    return maps


@pytest.mark.parametrize("method", ["mip", "nct"])
@pytest.mark.parametrize(
    ("maps", "cause"),
    [
        (spoiled(np.nan), "NaN"),
        (spoiled(np.inf), "sums to inf"),
        (spoiled(-0.01), "negative"),
        (np.random.default_rng(0).normal(size=(4, 4)), "logits"),
        (np.full((4, 4), 3.0), "logits"),
        (np.ones((2, 1, 8)) / 8, "not square"),
        (np.ones((2, 0, 0)), "empty"),
        (np.ones((0, 4, 4)), "empty"),
        ((), "output_attentions"),
        (None, "output_attentions"),
        ((None, None), "output_attentions"),
        (np.ones(4), "expected"),
        ([MAPS, MAPS[:, :8, :8]], "layers may differ only"),
    ],
)
def test_what_is_not_attention_is_refused_by_name(maps, cause, method):
    with pytest.raises(MapError, match=cause):
        monitor.phi(maps, method)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "iit"}, "'mip' or 'nct'"),
        ({"search": "best"}, "'fast' or 'exact'"),
        ({"robust": True}, "belong to method='nct'"),
        ({"cut": [0], "search": "exact"}, "give one"),
        ({"cut": [12]}, "from 0 to 11"),
        ({"cut": [0.5]}, "from 0 to 11"),
        ({"cut": []}, "from 0 to 11"),
        ({"cut": range(12)}, "each side"),
        ({"mask": [1, 1]}, "does not fit"),
        ({"mask": [0] * 12}, "no tokens"),
        ({"mask": [0] * 11 + [-1e9]}, "1 at real tokens"),
    ],
)
def test_bad_options_are_refused_by_name(options, cause):
    with pytest.raises(InputError, match=cause):
        monitor.phi(MAPS, **options)


@pytest.mark.parametrize(
    ("shape", "options", "limit"),
    [
        ((1025, 1025), {}, "1,024"),
        ((16_385, 2, 2), {}, "16,384"),
        ((21, 21), {"search": "exact"}, "20 tokens"),
        ((21, 21), {"search": "exact", "method": "nct"}, "20 tokens"),
    ],
)
def test_input_past_a_limit_is_refused(shape, options, limit):
    with pytest.raises(LimitError, match=limit):
        monitor.phi(torch.zeros(shape), **options)


def test_eight_bit_maps_are_measured_in_float32():
    maps = torch.from_numpy(MAPS).to(torch.float8_e4m3fn)
    assert monitor.phi(maps).value == monitor.phi(maps.float()).value
