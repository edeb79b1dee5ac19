import numpy as np
import torch

from monitor.measures.dynamics.baselines import surrogates
from monitor.measures.dynamics.decomposition import phiid
from tests.measures.processes import overlapping, simulate_var


def moments(series):
    return np.stack([series.mean(-1), series.var(-1), np.square(np.diff(series)).mean(-1)], -1)


def test_a_drifting_series_keeps_its_mean_variance_and_smoothness():
    series = np.linspace(0.2, 0.9, 257) + overlapping((3, 257))
    copies = surrogates(series, 5).numpy()
    np.testing.assert_allclose(moments(copies), np.broadcast_to(moments(series), (5, 3, 3)))
    assert np.abs(copies - series).max((1, 2)).min() > 0.1


def test_each_segment_is_copied_by_itself():
    segments = np.repeat([0, 1, 0, 2], [40, 1, 40, 19])
    series = overlapping((100,)) + 10 * segments
    (copy,) = surrogates(series, 1, segments=segments).numpy()
    for part in (slice(0, 40), slice(41, 81), slice(81, 100)):
        np.testing.assert_allclose(moments(copy[part]), moments(series[part]))
    assert copy[40] == series[40]


def test_independent_overlapping_windows_lie_within_their_baseline_but_not_a_shuffled_one():
    series = overlapping((200, 2, 256))
    real = phiid(series[:, 0], series[:, 1])
    copies = surrogates(series, 19)
    baseline = phiid(copies[..., 0, :], copies[..., 1, :])
    # The real value is the highest of twenty one time in twenty.
    assert 0.01 < (real.phi_r > baseline.phi_r.amax(0)).float().mean() < 0.1
    assert abs(real.synergy.mean() / baseline.synergy.mean() - 1) < 0.02
    shuffled = np.random.default_rng(0).permuted(series, axis=-1)
    assert phiid(shuffled[:, 0], shuffled[:, 1]).synergy.mean() < real.synergy.mean() / 20


def test_coupled_series_stand_out():
    series = simulate_var([[0.4, 0.4], [0.4, 0.4]], 256)
    baseline = phiid(*surrogates(series).unbind(1)).phi_r
    assert phiid(*series).phi_r > baseline.mean() + 5 * baseline.std()


def test_the_seed_alone_decides_the_copies():
    series, state = overlapping((64,)), torch.get_rng_state()
    assert torch.equal(surrogates(series, seed=1), surrogates(series, seed=1))
    assert not torch.equal(surrogates(series, seed=1), surrogates(series, seed=2))
    assert torch.equal(torch.get_rng_state(), state)
