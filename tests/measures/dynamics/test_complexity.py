import antropy
import numpy as np
import pytest
import torch

from monitor.errors import InputError
from monitor.measures.dynamics.complexity import count_phrases, lempel_ziv


def test_the_example_of_lempel_and_ziv_has_six_phrases():
    assert count_phrases(np.array(list("0001101001000101")) == "1") == 6


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_phrases_match_antropy_at_every_length(share):
    rng = np.random.default_rng(0)
    for size in [*range(2, 80), 1000, 5000]:
        bits = rng.random(size) < share
        assert count_phrases(bits) == antropy.lziv_complexity(bits.astype(int)), size


def test_a_batch_matches_antropy_on_the_median_split():
    series = np.random.default_rng(1).normal(size=(2, 3, 500)).cumsum(-1)
    expected = [
        [antropy.lziv_complexity((x > np.median(x)).astype(int), normalize=True) for x in rows]
        for rows in series
    ]
    result = lempel_ziv(torch.from_numpy(series))
    np.testing.assert_allclose(result.value, expected)
    assert result.reason is None


def test_bits_that_are_mostly_one_are_not_read_as_constant():
    bits = np.random.default_rng(2).random(400) < 0.8
    assert lempel_ziv(bits).phrases == count_phrases(bits) > 20


def test_a_constant_has_two_phrases():
    assert lempel_ziv(np.full(100, 0.3)).phrases == 2


def test_one_sample_is_null_with_its_reason():
    assert lempel_ziv([0.5]) == (None, None, "too short: needs 2 samples, has 1")
    assert lempel_ziv(np.zeros((3, 0))).value.isnan().tolist() == [True] * 3


def test_nan_is_refused():
    with pytest.raises(InputError, match="NaN"):
        lempel_ziv([0.1, float("nan"), 0.3])
