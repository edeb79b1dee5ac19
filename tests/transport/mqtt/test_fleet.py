"""A fleet through the command line, with its parts killed and started again."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import monitor
from monitor.records import Reading, Status
from tests.support import PHI_MONITOR, cli, json_lines, wait_for
from tests.transport.mqtt.samples import SECRET

PASSWORD = "hunter2"


class Part:
    """A process that can be killed and started again. Its stdout gathers in one file."""

    def __init__(self, log, command, variables):
        self.log, self._command, self._variables = log, command, variables

    def start(self):
        with self.log.open("a") as out, self.log.with_suffix(".err").open("a") as err:
            environment = os.environ | self._variables
            self.process = subprocess.Popen(self._command, stdout=out, stderr=err, env=environment)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """End it with SIGTERM, and give its stderr."""
        self.process.terminate()
        errors = self.log.with_suffix(".err")
        assert self.process.wait(60) == 0, errors.read_text()
        return errors.read_text()

    def lines(self, type, **fields):
        whole = self.log.read_text().rpartition("\n")[0]
        return [line for line in json_lines(whole, type) if fields.items() <= line.items()]

    def wait(self, type, **fields):
        return wait_for(lambda: self.lines(type, **fields), timeout=120)[-1]


@pytest.fixture
def start(tmp_path, cleanup):
    numbers = itertools.count()

    def start(*command, **variables):
        part = Part(tmp_path / f"{next(numbers)}.out", list(map(str, command)), variables).start()
        cleanup.callback(part.kill)
        return part

    return start


def producer(*args):
    return sys.executable, "-m", "tests.transport.mqtt.producer", *args


def consumer(url, *flags):
    """With no noise band, which would take the producer's steady swings for its noise."""
    return (
        *PHI_MONITOR,
        "watch",
        "--follow",
        "--json",
        "--set=levels.noise=0",
        "--mqtt",
        url,
        *flags,
    )


def test_the_rest_carry_on_whatever_is_killed_and_in_whatever_order(broker, start):
    run, node = start(*producer("run")), start(*consumer(broker.url))
    laptop = start(*PHI_MONITOR, "watch", "--json", broker.url, PYTHONPROFILEIMPORTTIME="1")
    laptop.wait("transition")

    def transitions(part):
        return [(line["producer"], line["cycle"]) for line in part.lines("transition")]

    def screen_says(note, run="run"):
        wait_for(lambda: note in str(laptop.lines("status", run=run)[-1]["note"]))

    def restart(*parts):
        """Start these again, and wait until a transition from after that reaches the laptop."""
        for part in parts:
            part.start()
        old = len(transitions(node)) + 1
        wait_for(lambda: set(transitions(node)[old:]) & set(transitions(laptop)), timeout=120)
        wait_for(lambda: laptop.lines("status", run="run")[-1]["state"] == "live")

    run.kill()
    screen_says("vanished")
    restart(run)

    node.kill()
    screen_says("killed or cut off")
    restart(node)

    broker.kill()
    screen_says(broker.url, run="")
    old = len(transitions(node)) + 1
    wait_for(lambda: len(transitions(node)) > old + 2)
    restart(broker)
    seen, sent = transitions(laptop), transitions(node)[old:]
    since = seen[seen.index(sent[0]) :]
    assert since == sent[: len(since)]

    for order in itertools.permutations([run, node, broker]):
        for part in order:
            part.kill()
        restart(*order)

    assert run.stop() == ""
    laptop.wait("status", run="run", state="ended", note=None)
    assert "Traceback" not in node.stop()
    imported = {line.rpartition("|")[2].strip() for line in laptop.stop().splitlines()}
    assert "aiomqtt" in imported
    assert "torch" not in imported
    assert SECRET in node.log.read_text()
    assert SECRET not in laptop.log.read_text()
    assert list(Path(os.environ["PHI_MONITOR_RUNTIME_DIR"]).iterdir()) == []


def test_a_killed_consumer_is_told_of_on_all_its_runs_and_other_nodes_go_on(
    broker, start, watch, spy, tmp_path_factory
):
    far = {"PHI_MONITOR_RUNTIME_DIR": str(tmp_path_factory.mktemp("far"))}
    start(*producer("alone"))
    start(*producer("shared", "rank0/decoder"))
    start(*producer("shared", "rank1/decoder"), **far)
    start(*consumer(broker.url), **far)
    node, watcher = start(*consumer(broker.url)), watch(broker.url)
    for stream in ("decoder", "rank0/decoder", "rank1/decoder"):
        # Readings can come first, and this many span a heartbeat of the stream's consumer.
        wait_for(lambda stream=stream: len(watcher.all(Reading, stream=stream)) > 12)

    node.kill()
    assert "killed" in wait_for(lambda: watcher.wait(Status, run="alone", state="stalled").note)
    wait_for(lambda: "killed" in str(watcher.wait(Status, run="shared", state="live").note))

    late = spy(broker)
    assert wait_for(lambda: late.on("alone/status"))[-1]["consumer"] == "lost"
    wait_for(lambda: [each for each in late.on("shared/status") if each["state"] == "live"])


def test_a_node_records_and_alerts_with_no_broker_and_never_shows_the_password(
    new_broker, start, tmp_path
):
    url = new_broker().url.replace("://", f"://ada:{PASSWORD}@")
    recording, alerts, logs = tmp_path / "run.mcap", tmp_path / "alerts", tmp_path / "logs"
    alert = f"cat >> {alerts}; env > {alerts}.env"
    flags = ["--record", recording, "--on-transition", alert, "--tensorboard", logs]
    start(*producer("run"))
    node = start(*consumer(url, *flags), PHI_MONITOR_MQTT_PASSWORD=PASSWORD)
    first = node.wait("transition")
    errors = node.stop()

    assert node.lines("event", kind="broker_down")
    assert node.lines("event", kind="broker_undelivered")
    assert first in json_lines(alerts.read_text())
    assert list(logs.glob("phi-monitor/run/decoder/events.out.tfevents.*"))
    with monitor.open(recording) as recorded:
        assert len(list(recorded.readings())) == len(node.lines("reading"))
        stored = repr(recorded.settings)
    shown = cli("config", env=os.environ | {"PHI_MONITOR_MQTT_URL": url}).stdout
    texts = [errors, stored, shown, node.log.read_text(), alerts.with_suffix(".env").read_text()]
    assert PASSWORD not in json.dumps(texts)


def test_a_refused_login_ends_the_watcher_with_its_cause(new_broker):
    url = new_broker(login=("ada", "other")).start().url
    done = cli("watch", url.replace("://", f"://ada:{PASSWORD}@"), status=1)
    assert done.stderr.startswith(f"Error: {url} refused the login of 'ada'")
    assert PASSWORD not in done.stderr
