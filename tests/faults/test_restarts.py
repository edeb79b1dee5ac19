import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import monitor
from monitor.transport.zmq import curve
from monitor.transport.zmq.sender import Sender
from tests.faults.watching import producing, watch_command, watching
from tests.support import cli
from tests.transport.peers import settings, started

VANISHED = {"type": "status", "state": "ended", "note": "the producer vanished without closing"}


def leftovers():
    return list(Path(settings().runtime_dir).iterdir())


@pytest.mark.parametrize(
    "steps",
    [
        "+watch +producer -producer +producer -watch +watch -producer -watch",
        "+producer +watch -watch -producer +producer +watch -watch -producer",
        "+producer +watch -producer -watch +watch +producer -producer -watch",
    ],
)
def test_either_side_may_be_killed_and_restarted_in_any_order(steps):
    producer = watch = None
    with ExitStack() as stack:
        for step in steps.split():
            if step == "+watch":
                watch = stack.enter_context(watching("run", "--follow"))
            elif step == "+producer":
                producer = stack.enter_context(producing())
            elif step == "-watch":
                assert watch.process.poll() is None
                watch.process.kill()
                watch.end()
                watch = None
            else:
                assert producer.poll() is None
                told = len(watch.all(**VANISHED)) if watch else 0
                producer.kill()
                producer = None
                if watch:
                    watch.wait(told + 1, **VANISHED)
            if producer and watch:
                first, second, *_ = watch.wait(2, type="reading", producer=producer.id)
                assert (first["phi_ema"], first["dphi_dt"]) == (first["phi"], None)
                assert second["dphi_dt"] is not None
                assert first["dropped"] == 0
    assert cli("ls").stdout == ""
    assert leftovers() == []


def test_a_stopped_producer_shows_as_stalled_and_a_killed_one_ends_the_watch():
    with producing() as producer, watching("run") as watch:
        watch.wait(type="status", state="live")
        producer.send_signal(signal.SIGSTOP)
        watch.wait(type="status", state="stalled")
        producer.send_signal(signal.SIGCONT)
        watch.wait(2, type="status", state="live")
        producer.kill()
        assert watch.end() == 0
        watch.wait(**VANISHED)
    assert cli("ls").stdout == ""
    assert leftovers() == []


def test_following_every_run_goes_on_when_one_is_killed():
    with watching("--follow") as watch, producing() as doomed, producing() as survivor:
        watch.wait(type="reading", producer=doomed.id)
        watch.wait(type="reading", producer=survivor.id)
        doomed.kill()
        watch.wait(type="status", note="one of its producers vanished")
        seen = len(watch.all(type="reading", producer=survivor.id))
        assert watch.wait(seen + 5, type="reading", producer=survivor.id)[-1]["dropped"] == 0


def test_sigterm_stops_a_headless_monitor_with_its_recording_whole(tmp_path):
    path = tmp_path / "run.mcap"
    with producing() as producer, watching("--follow", "--record", path) as watch:
        watch.wait(5, type="reading")
        watch.process.terminate()
        assert watch.end() == 0
        assert producer.poll() is None
    printed = {reading["cycle"] for reading in watch.all(type="reading")}
    assert {reading.cycle for reading in monitor.open(path).readings()} == printed
    assert cli("info", path).stderr == ""


def test_a_closed_stdout_stops_a_headless_monitor_quietly(tmp_path):
    path = tmp_path / "run.mcap"
    command = watch_command("--follow", "--record", path)
    with producing(), started(command, stderr=subprocess.PIPE) as process:
        while '"reading"' not in process.stdout.readline():
            assert process.poll() is None
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert list(monitor.open(path).readings())
    assert cli("info", path).stderr == ""


def test_a_refused_monitor_says_why_and_fails(tmp_path):
    curve.write_keys([(tmp_path / "one.key", tmp_path / "one.key_secret")])
    keys = {"curve__secret_key": str(tmp_path / "one.key_secret"), "curve__clients": str(tmp_path)}
    with (
        Sender("run", settings(endpoint="tcp://127.0.0.1:*", **keys)) as sender,
        watching(sender.endpoint) as watch,
    ):
        assert watch.end() == 1
    assert "needs CURVE keys" in watch.wait(kind="refused")[0]["message"]
