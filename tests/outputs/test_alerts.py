import contextlib
import os
import subprocess

import pytest

from monitor.config.settings import Alert, Settings
from monitor.errors import ConfigError
from monitor.outputs.alerts import on_event, on_transition
from monitor.records import Event, Status
from tests.support import json_lines, make_reading, wait_for
from tests.transport.mqtt.samples import make_scalars, make_transition


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def alert_on(records, command, opener=on_transition, **settings):
    """Write the records and close at once, as a short run does. Gives the events."""
    told, alerts = [], Alert(command=command, event_command=command, **settings)
    with contextlib.closing(opener(Settings(alert=alerts), told.append)) as alert:
        for record in records:
            alert.write(record)
    return told


def cycles_in(path):
    return [event["cycle"] for event in json_lines(path.read_text())] if path.exists() else []


def test_each_transition_of_a_short_run_reaches_stdin_in_order(tmp_path):
    records = [make_reading(0), *map(make_transition, range(1, 6))]
    assert alert_on(records, "cat >> log", timeout=60) == []
    assert cycles_in(tmp_path / "log") == [1, 2, 3, 4, 5]
    assert json_lines((tmp_path / "log").read_text())[0]["to"] == "FULL"


def make_event(cycle, kind="shift", **fields):
    return Event(**make_reading(cycle).stamp(), kind=kind, message="it changed", **fields)


def test_the_event_command_runs_for_warnings_and_errors_but_not_for_its_own_failure(tmp_path):
    records = [make_transition(0), make_event(1, severity="info"), make_event(2)]
    records += [make_event(3, "alert_failed"), make_event(4, "invalid_frame", severity="error")]
    assert alert_on(records, "cat >> log", on_event, timeout=60) == []
    assert cycles_in(tmp_path / "log") == [2, 4]


@pytest.mark.parametrize(
    ("opener", "make"), [(on_transition, make_transition), (on_event, make_event)]
)
def test_an_alert_gets_the_step_that_is_logged_after_its_cycle(tmp_path, opener, make):
    records = [make_scalars(0, step=100), make(1), make_scalars(1, loss=2.0)]
    records += [make_scalars(1, step=101), make(2), make_reading(3), make_scalars(3, step=102)]
    alert_on([*records, make(4)], "cat >> log", opener, timeout=60)
    alerts = json_lines((tmp_path / "log").read_text())
    assert [(each["cycle"], each["step"]) for each in alerts] == [(1, 101), (2, None), (4, None)]


def test_an_alert_stops_waiting_for_its_step_when_the_run_ends(tmp_path):
    settings = Settings(alert=Alert(event_command="cat >> log"))
    with contextlib.closing(on_event(settings, print)) as alert:
        for record in make_scalars(0, step=0), make_event(1), Status(run="run", state="ended"):
            alert.write(record)
        wait_for(lambda: cycles_in(tmp_path / "log") == [1])


def test_text_in_the_event_stays_text(tmp_path):
    text = '\'; touch a; "$(touch b)" `touch c`\n'
    alert_on([make_transition(run=text, token=text)], "cat > log")
    [event] = json_lines((tmp_path / "log").read_text())
    assert event["run"] == event["tokens"][0]["text"] == text
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_a_commands_output_reaches_neither_stream_but_its_failure_is_told(capfd):
    [event] = alert_on([make_transition(4)], "echo out; echo first >&2; echo no route >&2; exit 3")
    assert capfd.readouterr() == ("", "")
    assert (event.kind, event.run, event.cycle) == ("alert_failed", "run", 4)
    assert event.message == "the alert command exited with status 3: no route"


def test_a_misspelt_command_is_named():
    [event] = alert_on([make_transition()], "notifi-me")
    assert "notifi-me" in event.message
    assert "not found" in event.message


def test_an_empty_command_is_refused():
    with pytest.raises(ConfigError, match="no command"):
        on_transition(Settings(alert=Alert(command=" ")), print)


def test_the_timeout_kills_the_commands_children_too(tmp_path):
    [event] = alert_on([make_transition()], "sleep 600 & echo $! > pid; wait", timeout=2)
    assert "killed after 2 s" in event.message

    def dead():
        ask = ["ps", "-o", "stat=", "-p", (tmp_path / "pid").read_text().strip()]
        return subprocess.run(ask, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z")

    wait_for(dead)


def test_commands_that_hang_do_not_hold_up_the_exit_one_after_another():
    told = alert_on(map(make_transition, range(10)), "sleep 600", timeout=0.5)
    killed = sum(event.kind == "alert_failed" for event in told)
    assert killed <= 3
    assert told[-1].message == f"{10 - killed} transitions got no alert"


def test_the_brokers_password_is_not_in_the_commands_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PHI_MONITOR_MQTT_PASSWORD", "hunter2")
    monkeypatch.setenv("PHI_MONITOR_MQTT_URL", "mqtt://ada:hunter2@broker")
    monkeypatch.setenv("WEBHOOK", "kept")
    alert_on([make_transition()], "env > log")
    assert "hunter2" not in (tmp_path / "log").read_text()
    assert "WEBHOOK=kept" in (tmp_path / "log").read_text()


def test_alerts_past_the_rate_limit_are_counted_and_told(tmp_path):
    told = alert_on(map(make_transition, range(50)), "cat >> log", per_minute=2, timeout=60)
    assert cycles_in(tmp_path / "log") == [0, 1]
    assert [event.kind for event in told].count("alert_limited") == 1
    skipped = [int(event.message.split()[0]) for event in told if event.kind == "alert_skipped"]
    assert sum(skipped) == 48


def test_each_streams_newest_of_a_burst_fires_once_the_limit_allows(tmp_path):
    settings = Alert(command="cat >> log", per_minute=30)
    with contextlib.closing(on_transition(Settings(alert=settings), lambda _: None)) as alert:
        for cycle in range(100):
            alert.write(make_transition(cycle, run="quiet" if cycle == 50 else "restless"))
        wait_for(lambda: 50 in cycles_in(tmp_path / "log"))
    assert cycles_in(tmp_path / "log") == [*range(30), 99, 50]


def test_writing_goes_on_while_a_command_runs(tmp_path):
    os.mkfifo("gate")
    settings = Alert(command="cat >> log; test -e passed || cat gate > passed", timeout=60)
    with contextlib.closing(on_transition(Settings(alert=settings), print)) as alert:
        alert.write(make_transition(0))
        with (tmp_path / "gate").open("w"):
            alert.write(make_transition(1))
            assert cycles_in(tmp_path / "log") == [0]
    assert cycles_in(tmp_path / "log") == [0, 1]
