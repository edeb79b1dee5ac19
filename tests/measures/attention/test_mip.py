import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import monitor
from tests.measures import definition
from tests.support import DATA, random_maps, real_maps

REFERENCE = json.loads((DATA / "phi.json").read_text())


def one_hot(keys):
    return np.eye(len(keys), dtype=np.float32)[keys]


ROWS = np.arange(64)
PATTERNS = {
    "identity": one_hot(ROWS),
    "uniform": np.full((64, 64), 1 / 64, np.float32),
    "sink": one_hot(0 * ROWS),
    "causal_uniform": np.tri(64, dtype=np.float32) / np.float32(ROWS + 1)[:, None],
    "previous_token": one_hot(np.maximum(ROWS - 1, 0)),
    "pair_swap_512": one_hot(np.arange(512) ^ 1),
    "copy_32_back": one_hot(np.maximum(ROWS - 32, 0)),
}

attention = st.builds(
    random_maps,
    heads=st.integers(1, 5),
    tokens=st.integers(2, 40),
    seed=st.integers(0, 1 << 30),
    causal=st.booleans(),
    sharpness=st.sampled_from([0.0, 0.5, 3.0, 30.0]),
)


@pytest.mark.parametrize("search", ["fast", "exact"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", REFERENCE["mip"])
def test_matches_the_reference(case, dtype, search):
    expected = REFERENCE["mip"][case]
    maps = np.array(expected["maps"], dtype)
    result = monitor.phi(maps, search=search)
    assert result.nats == pytest.approx(expected["nats"], abs=1e-4)
    assert result.value == pytest.approx(expected["phi"], abs=2e-3)
    assert result.head_nats.tolist() == pytest.approx(expected["head_nats"], abs=1e-4)
    assert result.cut == expected["side"]


@pytest.mark.parametrize("case", REFERENCE["mip_at_cut"])
def test_matches_the_reference_at_a_fixed_cut(case):
    expected, maps = REFERENCE["mip_at_cut"][case], PATTERNS[case]
    result = monitor.phi(maps, cut=range(len(maps) // 2))
    assert result.nats == pytest.approx(expected["nats"], abs=1e-4)
    assert result.value == pytest.approx(expected["phi"], abs=2e-3)


def test_a_head_too_singular_for_float32_is_redone_beside_sound_ones():
    maps = np.stack([random_maps(1, 512, causal=False)[0], PATTERNS["pair_swap_512"]])
    side = [*range(255), 300]
    nats = monitor.phi(maps, cut=side).head_nats
    assert nats.tolist() == pytest.approx(definition.head_nats(maps, side), abs=1e-4)


@given(attention)
def test_equals_the_definition_at_the_cut_it_reports(maps):
    result = monitor.phi(maps)
    nats = definition.head_nats(maps, result.cut)
    assert len(result.cut) in (len(maps[0]) // 2, (len(maps[0]) + 1) // 2)
    assert result.head_nats.tolist() == pytest.approx(nats, abs=1e-4)
    assert result.value == pytest.approx(definition.linfoot(nats.mean()), abs=2e-3)


@pytest.mark.parametrize("tokens", [2, 3, 7, 10])
@pytest.mark.parametrize("causal", [True, False])
def test_the_exact_search_finds_the_least_of_all_balanced_cuts(tokens, causal):
    maps = random_maps(3, tokens, seed=tokens, causal=causal)
    assert monitor.phi(maps, search="exact").nats == pytest.approx(definition.mip_nats(maps))


@given(attention, st.sampled_from(["mip", "nct"]))
def test_phi_is_in_the_unit_interval_and_repeatable(maps, method):
    first = monitor.phi(maps, method)
    monitor.phi(random_maps(2, 9), method)
    assert 0 <= first.value <= 1
    assert ((first.per_head >= 0) & (first.per_head <= 1)).all()
    assert torch.equal(first.per_head, monitor.phi(maps, method).per_head)


@given(attention)
def test_bfloat16_rounding_barely_moves_phi_at_a_fixed_cut(maps):
    result = monitor.phi(maps)
    rounded = monitor.phi(torch.from_numpy(maps).bfloat16(), cut=result.cut)
    assert abs(rounded.value - result.value) < 0.005


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilbert-base-uncased"])
def test_the_default_search_is_near_the_exhaustive_one_on_real_windows(name):
    maps = real_maps(name, 256)
    # A different ninth of the heads for each window keeps the exhaustive search quick.
    windows = [
        maps[start % 9 :: 9, start : start + 16, start : start + 16] for start in range(0, 240, 10)
    ]
    fast = np.array([float(monitor.phi(window).value) for window in windows])
    exact = np.array([float(monitor.phi(window, search="exact").value) for window in windows])
    assert (fast >= exact - 1e-4).all()
    assert (fast - exact).mean() < 0.005
    assert np.corrcoef(fast, exact)[0, 1] >= 0.99


@pytest.mark.parametrize("half", [4, 8, 32, 128])
@pytest.mark.parametrize("kind", ["dense", "causal", "chain", "gpt2"])
@pytest.mark.parametrize("seed", range(3))
def test_two_independent_shuffled_modules_read_zero(half, kind, seed):
    def module(index):
        if kind == "chain":
            return one_hot(np.maximum(np.arange(half) - 1, 0))[None]
        if kind == "gpt2":
            span = slice(index * half, (index + 1) * half)
            return real_maps("openai-community/gpt2", 256)[seed::12, span, span].numpy()
        return random_maps(4, half, seed=2 * seed + index, causal=kind == "causal")

    first, second = module(0), module(1)
    maps = np.block([[first, 0 * first], [0 * second, second]])
    order = np.random.default_rng(seed).permutation(2 * half)
    assert monitor.phi(maps[:, order][:, :, order]).value < 0.01


def test_the_hosts_precision_settings_do_not_reach_the_result():
    maps = torch.from_numpy(random_maps(8, 64, causal=False))
    expected = monitor.phi(maps)
    before = torch.backends.mkldnn.matmul.fp32_precision
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        coarse = monitor.phi(maps, cut=expected.cut)
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = before
    with torch.autocast("cpu"):
        cast = monitor.phi(maps)
    assert torch.allclose(coarse.head_nats, expected.head_nats, atol=1e-5)
    assert torch.equal(cast.head_nats, expected.head_nats)


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["mip", "nct"])
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_cuda_agrees_with_the_cpu(method, causal, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
    maps = torch.from_numpy(random_maps(24, 64, causal=causal))
    maps = maps.double() if method == "nct" else maps
    on_gpu = monitor.phi(maps.cuda(), method)
    on_cpu = monitor.phi(maps, method, cut=on_gpu.cut)
    assert on_gpu.value.is_cuda
    assert torch.allclose(on_gpu.head_nats.cpu(), on_cpu.head_nats, atol=1e-4)
    assert abs(float(on_gpu.value) - float(monitor.phi(maps, method).value)) < 0.005
