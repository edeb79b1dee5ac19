"""What every measure of series promises, whatever it is given."""

import numpy as np
import pytest
import torch

from monitor.errors import InputError
from monitor.measures.dynamics.complexity import lempel_ziv
from monitor.measures.dynamics.criteria import emergence_criteria
from monitor.measures.dynamics.decomposition import phiid, phiid_pairs
from monitor.measures.dynamics.gaussian import gaussian_mutual_information
from monitor.measures.dynamics.interaction import causal_density, o_information, phase_synchrony
from monitor.measures.layers.activity import activity_phi

# Each takes [..., 4, T], and gives a result whose values come before its other fields.
MEASURES = {
    "information": lambda x: gaussian_mutual_information(x[..., :2, :], x[..., 2:, :]),
    "phiid": lambda x: phiid(x[..., 0, :], x[..., 1, :]),
    "pairs": phiid_pairs,
    "discrete pairs": lambda x: phiid_pairs(x, kind="discrete"),
    "criteria": lambda x: emergence_criteria(x, x.sum(-2)),
    "discrete criteria": lambda x: emergence_criteria(x.round(), x[..., 0, :] > 0, kind="discrete"),
    "complexity": lambda x: lempel_ziv(x[..., 0, :]),
    "synchrony": phase_synchrony,
    "density": causal_density,
    "omega": o_information,
    "triples": lambda x: o_information(x, 3),
    "activity": lambda x: activity_phi(x.swapaxes(-1, -2)),
}
NOISE = np.random.default_rng(0).normal(size=(4, 30))
AWKWARD = {
    "noise": NOISE,
    "zeros": np.zeros((4, 30)),
    "constants": np.full((4, 30), 0.1),
    "one dead": NOISE * [[1], [0], [1], [1]],
    "duplicates": NOISE[[0, 0, 0, 0]],
    "ramps": np.arange(120.0).reshape(4, 30),
    "alternating": np.resize([1.0, -1.0], (4, 30)),
    "one spike": np.eye(4, 30),
}

every_measure = pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)


def values(result):
    fields = [*result, *getattr(result, "atoms", {}).values()]
    return [f for f in fields if isinstance(f, torch.Tensor) and f.is_floating_point()]


def headline(result):
    return result.phi_r if hasattr(result, "phi_r") else result[0]


def is_whole(result):
    return headline(result) is not None and all(v.isfinite().all() for v in values(result))


@every_measure
@pytest.mark.parametrize("series", AWKWARD.values(), ids=AWKWARD)
def test_there_is_a_reason_exactly_when_something_is_null(measure, series):
    result = measure(series)
    assert is_whole(result) == (result.reason is None)
    assert not any(value.isinf().any() for value in values(result))


@every_measure
def test_short_series_are_null_until_they_are_defined(measure):
    results = [measure(NOISE[:, :samples]) for samples in range(12)]
    assert "too short" in results[0].reason
    assert "too short" in results[1].reason
    assert all(is_whole(result) or result.reason for result in results)
    assert results[-1].reason is None


@every_measure
def test_a_batch_equals_its_items(measure):
    together = headline(measure(np.stack(list(AWKWARD.values()))))
    for found, series in zip(together, AWKWARD.values(), strict=True):
        alone = headline(measure(series))
        np.testing.assert_allclose(found, np.nan if alone is None else alone, atol=1e-9)


@every_measure
def test_a_tensor_and_the_global_generator_are_left_alone(measure):
    series, state = torch.tensor(NOISE, requires_grad=True), torch.get_rng_state()
    assert not headline(measure(series)).requires_grad
    assert np.array_equal(series.detach(), NOISE)
    assert torch.equal(torch.get_rng_state(), state)


@every_measure
def test_nan_is_refused(measure):
    with pytest.raises(InputError, match="NaN"):
        measure(np.where(np.arange(30) == 7, np.nan, NOISE))


def test_a_list_of_losses_is_a_series_though_they_have_gradients():
    losses = list(torch.tensor(NOISE[0], requires_grad=True))
    assert lempel_ziv(losses) == lempel_ziv(NOISE[0])
    with pytest.raises(InputError, match="rectangular"):
        lempel_ziv([torch.ones(2), torch.ones(3)])


@pytest.mark.parametrize("name", ["information", "discrete criteria", "synchrony", "triples"])
def test_an_empty_batch_is_refused(name):
    with pytest.raises(InputError, match="batch is empty"):
        MEASURES[name](np.zeros((0, 4, 30)))


@pytest.mark.cuda
@every_measure
def test_cuda_agrees_with_the_cpu(measure):
    on_device = headline(measure(torch.tensor(NOISE, device="cuda")))
    np.testing.assert_allclose(on_device.cpu(), headline(measure(NOISE)), atol=1e-8)
