import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from monitor.cli import main
from monitor.config import with_overrides
from monitor.consumer.engine import Engine
from monitor.records import Reading, to_json
from tests.faults.watching import watching
from tests.recording.making import SETTINGS, brief, generation, only, record, training
from tests.support import PHI_MONITOR, cli, json_lines

RECORDED = with_overrides(SETTINGS, {"smoothing.alpha": 0.3})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


@pytest.fixture
def live(path):
    return record(path, generation(), RECORDED)


def parsed(records):
    return [json.loads(to_json(record)) for record in records]


def test_replay_prints_the_live_records_and_recompute_prints_them_again(path, live):
    assert json_lines(cli("replay", path).stdout) == parsed(brief(live))
    assert json_lines(cli("replay", path, "--recompute", "--detail").stdout) == parsed(live)


def test_start_and_detail(path, live):
    readings = json_lines(cli("replay", path, "--start", 58, "--detail").stdout, "reading")
    assert readings == parsed(only(Reading, live)[58:])


def test_what_the_user_sets_anywhere_is_laid_over_the_recorded_settings(path, live, monkeypatch):
    config = path.with_name("mine.yaml")
    config.write_text("levels:\n  moderate: 0.05\n")
    monkeypatch.setenv("PHI_MONITOR_METHOD", "nct")
    done = cli("replay", path, "--recompute", "--window", 6, "--config", config)
    changed = with_overrides(RECORDED, {"levels.moderate": 0.05, "method": "nct", "window": 6})
    assert json_lines(done.stdout) == parsed(brief(Engine(changed).process(generation())))


def test_calibrating_keeps_a_steady_run_at_one_level(path):
    near_the_run = {"levels.moderate": 0.4, "levels.margin": 0, "levels.hold": 1}
    live = only(Reading, record(path, training(120), with_overrides(SETTINGS, near_the_run)))
    assert len({reading.level for reading in live}) > 1
    lines = json_lines(cli("replay", path, "--calibrate", path).stdout)
    assert {line.get("level") for line in lines} == {"MODERATE"}


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--window", "4"], "add --recompute"),
        (["--device", "cpu"], "add --recompute"),
        (["--set", "smoothing.alpha=0.1"], "add --recompute"),
        (["--endpoint", "tcp://127.0.0.1:1"], "needs --publish"),
        (["--insecure"], "needs --publish"),
        (["--publish", "--method", "nct"], "give such flags to `watch`"),
        (["--speed", "nan"], "not a number above 0"),
        (["--recompute", "--window", "64"], "choose 8 or fewer"),
    ],
    ids=str,
)
def test_a_flag_that_could_have_no_effect_is_refused(path, live, flags, remedy):
    result = CliRunner().invoke(main, ["replay", str(path), *flags])
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert remedy in result.stderr


def test_a_file_that_was_cut_short_plays_and_says_so(path, live):
    path.write_bytes(path.read_bytes()[:-100])
    done = cli("replay", path)
    assert "was cut short" in done.stderr
    assert json_lines(done.stdout, "reading") == parsed(brief(only(Reading, live)))


def test_a_watcher_of_a_published_recording_gets_the_recorded_values(path, live):
    command = [*PHI_MONITOR, "replay", path, "--publish", "--lossless", "--speed", "100"]
    with subprocess.Popen([*command, "--name", "again"], stderr=subprocess.DEVNULL) as publisher:
        try:
            readings = json_lines(cli("watch", "again", timeout=200).stdout, "reading")
            assert publisher.wait(60) == 0
        finally:
            publisher.kill()
    assert [each["phi"] for each in readings] == [each.phi for each in only(Reading, live)]


def test_a_looped_recording_restarts_until_it_is_stopped_and_leaves_no_socket(path, live):
    values = [each.phi for each in only(Reading, live)]
    command = [*PHI_MONITOR, "replay", path, "--publish", "--loop", "--lossless", "--speed", "20"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as publisher:
        try:
            with watching("run", "--follow") as watch:
                readings = watch.wait(2 * len(values), type="reading")[: 2 * len(values)]
            publisher.terminate()
            assert publisher.wait(60) == 0
        finally:
            publisher.kill()
    assert [each["phi"] for each in readings] == 2 * values
    assert list(Path(os.environ["PHI_MONITOR_RUNTIME_DIR"]).iterdir()) == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_named(path, live):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*PHI_MONITOR, "replay", path], stdout=full, stderr=subprocess.PIPE)
    assert done.stderr == b"Error: cannot write to stdout: No space left on device\n"
    assert done.returncode == 1


@pytest.mark.parametrize("command", [["replay"], ["info"], ["export", "-o", "out.npz", "--maps"]])
def test_reading_a_recording_never_imports_torch(path, live, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "monitor", *command, path]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=path.parent, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "monitor.recording.read.recording" in imported
    assert imported.isdisjoint({"torch", "textual"})
