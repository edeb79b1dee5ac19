"""The main job, with real processes: attach, watch, record, replay."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import monitor
from monitor.config import load_settings
from monitor.transport.zmq.discovery import live_runs
from tests.support import PHI_MONITOR, cli, json_lines, random_maps, wait_for

TRAINING = """
import select, sys
import monitor
from monitor.demo.model import CopyModel
from monitor.demo.training import train

model = CopyModel()
handle = monitor.attach(model, name="mine")
for step, loss in train(model, 100_000, batch=2):
    handle.log(step=step, loss=loss)
    print(loss)
    if select.select([sys.stdin], [], [], 0.02)[0]:
        break
"""


@contextmanager
def watching(*args):
    command = [*PHI_MONITOR, "watch", *map(str, args)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as watch:
        try:
            yield watch
        finally:
            watch.kill()


def next_of(watch, kind="reading"):
    return next(record for line in watch.stdout if (record := json.loads(line))["type"] == kind)


def test_a_script_is_joined_left_and_joined_again_and_never_notices(tmp_path):
    from monitor.demo.model import CopyModel
    from monitor.demo.training import train

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    visits = []
    with subprocess.Popen([sys.executable, "-c", TRAINING], text=True, **pipes) as script:
        wait_for(lambda: live_runs(load_settings()))
        for name in "first", "second":
            with watching("--record", tmp_path / f"{name}.mcap") as watch:
                visits.append([next_of(watch) for _ in range(5)])
                watch.send_signal(signal.SIGINT)
                assert (watch.stderr.read(), watch.wait()) == ("", 0)
        output, errors = script.communicate("stop\n")
    losses = [float(line) for line in output.split()]
    assert (script.returncode, errors) == (0, "")
    assert losses == [loss for _, loss in train(CopyModel(), len(losses), batch=2)]
    assert visits[0][-1]["cycle"] < visits[1][0]["cycle"]
    for name, seen in zip(["first", "second"], visits, strict=True):
        assert json_lines(cli("replay", tmp_path / f"{name}.mcap").stdout, "reading")[:5] == seen
        for reading in seen:
            assert reading["step"] == reading["cycle"]
            assert reading["scalars"]["loss"] == losses[reading["cycle"]]


def test_replay_and_recompute_give_the_live_numbers(tmp_path):
    path = tmp_path / "run.mcap"
    live = cli("demo", "--steps", 80, "--lossless", "--record", path).stdout
    assert [reading["cycle"] for reading in json_lines(live, "reading")] == list(range(80))
    assert json_lines(live, "transition")
    for flags in [], ["--recompute"]:
        again = cli("replay", path, *flags).stdout
        for kind in "reading", "transition":
            assert json_lines(again, kind) == json_lines(live, kind)


def test_a_reading_is_printed_without_waiting_for_the_next_cycle():
    maps = random_maps(4, 16)
    with monitor.Publisher("solo") as publisher, watching("solo", "--detail") as watch:
        assert publisher.wait(60)
        publisher.publish(maps)
        reading = next_of(watch)
        expected = monitor.phi(maps)
        assert reading["phi"] == pytest.approx(float(expected.value), abs=1e-3)
        assert reading["detail"]["per_head"]["phi"] == pytest.approx(
            expected.per_head.tolist(), abs=2e-3
        )
        publisher.publish(maps * float("nan"))
        assert "NaN" in next_of(watch, "event")["message"]
        publisher.close()
        last = json_lines(watch.stdout.read())[-1]
        assert (last["state"], last["received"], last["invalid"], watch.wait()) == (
            "ended",
            2,
            1,
            0,
        )


def test_a_run_goes_from_waiting_through_live_and_stalled_to_ended():
    with monitor.Publisher("solo") as publisher, watching() as watch:
        assert next_of(watch, "status")["state"] == "waiting"
        publisher.publish(random_maps(1, 4))
        assert next_of(watch, "status")["state"] == "live"
        assert next_of(watch, "status")["state"] == "stalled"
        publisher.close()
        assert next_of(watch, "status")["state"] == "ended"


def test_a_run_that_has_not_started_is_waited_for():
    with watching("later") as watch:
        assert "Waiting for 'later'" in watch.stderr.readline()
        with monitor.Publisher("later") as publisher:
            assert publisher.wait(60)
            publisher.publish(random_maps(1, 4))
        assert next_of(watch)["run"] == "later"
        assert watch.wait() == 0


def test_a_run_that_ends_while_watch_starts_is_not_waited_for():
    # Opening the baseline comes after the look for live runs, and before they are joined.
    code = """
import sys
from monitor import Publisher
from monitor.cli import main
from monitor.replay import calibrate as calibration

publisher = Publisher("brief")
calibration.calibrate = lambda path, settings: publisher.close() or settings
calibration.normals = lambda path, settings: None
main(["watch", "--calibrate", sys.executable])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (1, "Error: 'brief' ended before it could be joined\n")


def test_a_recording_that_stops_says_so_on_stderr_too(tmp_path):
    path = tmp_path / "run.mcap"
    with monitor.Publisher("solo") as publisher, watching("--record", path) as watch:
        assert publisher.wait(60)
        path.write_text("precious")
        publisher.publish(random_maps(1, 4))
        assert watch.stderr.readline().startswith(f"phi-monitor: recording stopped: {path} exists")
        assert next_of(watch, "event")["kind"] == "recording_stopped"


def test_repeated_sigterms_do_not_cut_the_recording_short(tmp_path):
    path = tmp_path / "run.mcap"
    with monitor.Publisher("solo") as publisher, watching("--record", path) as watch:
        assert publisher.wait(60)
        publisher.publish(random_maps(1, 4))
        next_of(watch)
        wait_for(lambda: watch.terminate() or watch.poll() is not None)
    assert not monitor.open(path).cut_short


@pytest.mark.parametrize("size", ["0", "nan", "inf"])
def test_a_split_needs_a_real_size(size):
    assert "is not a number above 0" in cli("watch", "--split", size, status=2).stderr


def test_several_runs_need_a_choice():
    with monitor.Publisher("a"), monitor.Publisher("b"):
        assert "['a', 'b']: name some" in cli("watch", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cuda:99"], "there is no cuda:99"),
        (["--window", "2000"], "<= 1024"),
        (["--set", "smothing.alpha=1"], "the nearest is `smoothing.alpha`"),
        (["mqt://me:hunter2@127.0.0.1:1"], "mqtt://"),
        (["--split", "10"], "need --record"),
        (["mqtt://127.0.0.1:1", "--record", "run.mcap"], "finished readings"),
    ],
)
def test_bad_flags_are_refused_in_one_line(flags, cause):
    done = cli("watch", *flags, status=1)
    assert cause in done.stderr
    assert "hunter2" not in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_a_thinned_run_is_not_taken_for_a_stalled_one():
    script = TRAINING.replace('name="mine"', 'name="mine", every=1_000_000')
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    script = script.replace("for step", "handle.wait(60)\nfor step")
    with subprocess.Popen([sys.executable, "-c", script], **pipes), watching("mine") as watch:
        next_of(watch)
        while not (status := next_of(watch, "status"))["note"] or status["state"] == "waiting":
            pass
        assert (status["state"], status["received"]) == ("live", 1)
        assert "leaves these cycles out" in status["note"]
