import json
import os
import pty

import numpy as np
import pytest
from click.testing import CliRunner

from monitor.cli import main, opening
from monitor.records import Reading, Transition
from tests.recording.making import generation, only, record


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def info(*arguments, status=0):
    result = CliRunner().invoke(main, ["info", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_info_counts_what_the_file_holds(path):
    live = record(path, generation(), skip={30})
    (stream,) = json.loads(info(path, "--json").stdout)["streams"]
    full = [reading.phi for reading in only(Reading, live) if not reading.warming]
    assert (stream["frames"], stream["readings"], stream["skipped"]) == (60, 59, 1)
    assert (stream["phi_min"], stream["phi_max"]) == (min(full), max(full))
    assert stream["phi_mean"] == pytest.approx(np.mean(full))
    assert stream["transitions"] == len(only(Transition, live))
    text = info(path).stdout
    for fact in (
        "format 2, complete",
        "0 to 59, over 5.9 s",
        "2 layers, 4 heads, 8 tokens",
        "1 skipped",
    ):
        assert fact in text


def test_a_run_name_cannot_steer_the_terminal(path):
    record(path, generation(3, run="a\x1b[2J\nb"))
    assert "a\\x1b[2J\\nb / decoder" in info(path).stdout


def test_info_says_that_a_file_was_cut_short(path):
    record(path, generation())
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in info(path).stdout


def test_verify_finds_damage_in_the_maps(path):
    record(path, generation())
    info(path, "--verify")
    data = bytearray(path.read_bytes())
    data[3000] ^= 1
    path.write_bytes(data)
    assert "damaged in 1 place" in info(path, "--verify", status=1).stdout


def test_a_foreign_file_gets_one_line(path):
    path.write_text("phi,cycle\n")
    assert (
        info(path, status=1).stderr
        == f"Error: {path} is not a phi-monitor recording, nor any MCAP file\n"
    )


def test_a_long_scan_shows_its_progress_on_a_terminal(path, monkeypatch):
    record(path, generation())
    path.write_bytes(path.read_bytes()[: path.read_bytes().rindex(b'{"offset"')])
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "w") as stderr:
        monkeypatch.setattr(opening, "_QUIET_SECONDS", 0)
        monkeypatch.setattr("sys.stderr", stderr)
        opening.open_recording([path])
        assert b"Scanning [##" in shown.read(4096)


def test_a_part_of_a_split_points_to_the_next(path):
    record(path, generation(100), split_bytes=20_000)
    assert "run.0002.mcap is not among the files" in info(path).stderr
    assert "run.0003.mcap is not among the files" in info(path.with_name("run.0002.mcap")).stderr
    assert info(*path.parent.glob("*.mcap")).stderr == ""
