"""A setting is applied or refused, never ignored."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from monitor.cli import main
from monitor.config import with_overrides
from tests.recording.making import SETTINGS, generation, record
from tests.support import random_maps


def run(*arguments, **variables):
    environment = {f"PHI_MONITOR_{name.upper()}": value for name, value in variables.items()}
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment)


@pytest.mark.parametrize("command", [["replay", "--recompute", "--json"], ["analyze"]])
def test_a_recording_refuses_another_capture_than_its_own(tmp_path, command):
    record(path := tmp_path / "run.mcap", generation(3), with_overrides(SETTINGS, {"every": 2}))
    assert run(*command, path, "--set", "layers=0").exit_code == 2
    assert "PHI_MONITOR_EVERY: `every` is applied while" in run(*command, path, every="5").stderr
    assert run("analyze", path, every="2").exit_code == 0


def test_an_npy_is_analysed_on_the_layers_and_cycles_asked_for(tmp_path):
    maps = np.array([[random_maps(2, 8, seed=3 * n + k) for k in range(3)] for n in range(6)])
    np.save(whole := tmp_path / "whole.npy", maps)
    np.save(part := tmp_path / "part.npy", maps[::2, [0, 2]])
    chosen = json.loads(run("analyze", whole, "--json", "--set=layers=-1,0", every="2").stdout)
    expected = json.loads(run("analyze", part, "--json").stdout)
    assert (chosen["samples"], chosen["mean"]) == (3, expected["mean"])
    assert "has 0 to 2" in run("analyze", whole, "--set=layers=3").stderr
    assert "`budget` has no effect" in run("analyze", whole, "--set=budget=0.1").stderr


@pytest.mark.parametrize("flags", [["--resume"], ["--max-size", "1GB"]])
def test_recording_flags_need_a_recording(flags):
    assert "need --record FILE" in run("watch", *flags).stderr


def test_a_size_needs_a_known_unit():
    assert "not a size such as 500MB" in run("watch", "--max-size", "5 furlongs").stderr
