import numpy as np
import pytest
import torch

from monitor.errors import LimitError
from monitor.measures.layers.activity import activity_phi, shrunk_covariance
from tests.measures.processes import with_covariance


def test_shrinkage_follows_the_formula_of_ledoit_and_wolf():
    x = np.random.default_rng(0).normal(size=(30, 6)) * np.arange(1, 7)
    centred = x - x.mean(0)
    sample = np.cov(x.T, bias=True)
    target = np.eye(6) * np.trace(sample) / 6
    noise = sum(np.square(np.outer(row, row) - sample).sum() for row in centred) / 30**2
    share = noise / np.square(sample - target).sum()
    assert 0 < share < 1
    expected = share * target + (1 - share) * sample
    np.testing.assert_allclose(shrunk_covariance(torch.from_numpy(x)), expected)


def test_two_features_read_their_correlation():
    x = with_covariance([[1, -0.6], [-0.6, 1]], 20_000).T
    assert activity_phi(x).value.item() == pytest.approx(0.6, abs=1e-3)


def test_the_cut_finds_two_shuffled_modules_in_each_item_of_a_batch():
    modules = np.array([[0, 1, 1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 0, 0, 1, 1]])
    x = [with_covariance(np.eye(8) + (m == m[:, None]), 500).T for m in modules]
    result = activity_phi(x)
    assert result.value.max() < 1e-6
    assert (result.side != result.side[:, :1]).tolist() == modules.astype(bool).tolist()


def test_more_features_than_samples_are_defined():
    rng = np.random.default_rng(0)
    result = activity_phi(rng.normal(size=(10, 1)) + 0.5 * rng.normal(size=(10, 64)))
    assert result.reason is None
    assert 0.5 < result.value < 1


def test_constants_and_a_single_feature_integrate_nothing():
    assert activity_phi(np.full((50, 4), 0.1)).value == 0
    assert activity_phi(np.arange(50.0)[:, None]).value == 0


def test_too_many_features_are_refused():
    with pytest.raises(LimitError, match="subset"):
        activity_phi(np.zeros((4, 1025)))
