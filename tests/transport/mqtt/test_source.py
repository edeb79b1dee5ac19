"""From a consumer's output, through a real broker, to a watcher."""

import re

import numpy as np

from monitor.config import Levels, load_settings
from monitor.outputs.mqtt.output import MqttOutput
from monitor.records import Estimate, Estimates, Event, Level, Reading, Status, Transition, to_json
from monitor.transport.mqtt import broker as connection
from tests.dashboard.support import watching
from tests.support import make_reading, wait_for
from tests.transport.mqtt.samples import make_detail, make_transition


def test_records_arrive_as_they_were_written(broker, publish, watch):
    watcher, out = watch(broker.url), publish(broker.url, tokens=True)
    assert "no runs" in watcher.wait(Status, run="", state="waiting").note
    reading = make_reading(3, scalars={"loss": 1.5}, detail=make_detail())
    others = [
        make_transition(3),
        Event(**reading.stamp(), kind="collapse", message="entropy fell"),
        Estimates(**reading.stamp(), kind="dynamics", rows=(Estimate(name="Ψ", value=0.1),)),
        Status(run="run", state="live", rate=9.0, received=4, device="cpu"),
    ]
    for record in (reading, *others):
        out.write(record)

    assert watcher.wait(Reading) == reading.brief()
    for record in others:
        wait_for(lambda record=record: record in watcher.all(type(record)))
    detail = watcher.source.details(reading.key, 0, 9)[3]
    np.testing.assert_array_equal(detail.binding, reading.detail.binding)
    assert (detail.side.dtype, detail.per_head["phi"].dtype) == (bool, np.float32)
    assert detail.tokens == reading.detail.tokens


def test_a_late_joiner_sees_the_level_status_and_thresholds_of_every_run(broker, watch):
    settings = load_settings(overrides={"mqtt.url": broker.url, "levels.full": 0.6})
    out = MqttOutput(settings, print)
    out.write(make_reading(5, 0.8, run="a"))
    out.write(make_reading(2, 0.1, run="a", stream="decoder/eval"))
    out.write(make_reading(9, 0.4, run="b"))
    out.write(Status(run="b", state="ended"))
    out.close()

    watcher = watch(broker.url)
    assert watcher.wait(Reading, run="a", stream="decoder").level == Level.META_AWARE
    assert watcher.wait(Reading, run="a", stream="decoder/eval").level == Level.MINIMAL
    assert watcher.wait(Reading, run="b").cycle == 9
    assert "has stopped" in watcher.wait(Status, run="a", state="stalled").note
    watcher.wait(Status, run="b", state="ended")
    assert watcher.source.settings.levels == Levels(full=0.6)


async def test_the_dashboard_lists_every_run_and_opens_one(broker, publish, watch):
    out = publish(broker.url)
    for run, phi in [("alpha", 0.111), ("[bold]beta", 0.888)]:
        out.write(make_reading(4, phi, run=run))
        out.write(make_transition(4, run=run))

    async with watching(watch(broker.url).source) as screen:
        await screen.see("2 by name", "overview")
        await screen.until(lambda: re.search(r"\[bold\]beta.* live +META_AWARE", screen.text()))
        await screen.press("end", "enter")
        await screen.see("0.111", "header")
        await screen.see("FULL", "log")


def test_foreign_messages_are_counted_and_the_next_good_one_is_shown(broker, spy, watch):
    watcher, stranger = watch(broker.url), spy(broker)
    for payload in (b"\xff\xfe", b"[]", b" " * (2 << 20), to_json(make_reading(run="other"))):
        stranger.publish("phi-monitor/run/reading", payload)
    stranger.publish("phi-monitor/run/reading", to_json(make_reading(4)))

    watcher.wait(Status, run="", invalid=4)
    assert watcher.wait(Reading).cycle == 4
    assert "phi-monitor/run/reading" in watcher.wait(Event, kind="invalid_message").message


def test_transitions_outlast_a_restart_of_the_broker_in_order(broker, publish, watch, told):
    watcher, out = watch(broker.url), publish(broker.url)
    out.write(make_reading(0))
    watcher.wait(Status, run="run", state="live")
    watcher.wait(Reading)

    broker.kill()
    for cycle in range(1, 101):
        out.write(make_reading(cycle))
        out.write(make_transition(cycle))
    assert broker.url in watcher.wait(Status, run="", state="stalled").note
    watcher.wait(Status, run="run", state="stalled")

    broker.start()
    watcher.wait(Transition, cycle=100)
    assert [each.cycle for each in watcher.all(Transition)] == list(range(1, 101))
    assert watcher.wait(Reading, cycle=100).gap
    assert watcher.all(Status, run="run")[-1].state == "live"
    assert [event.kind for event in watcher.all(Event)] == ["broker_up"]
    assert [event.kind for event in told] == ["broker_down", "broker_up"]


def test_a_broker_that_hangs_blocks_nothing_and_doubles_nothing(
    broker, spy, publish, watch, told, monkeypatch
):
    watcher = watch(broker.url)
    monkeypatch.setattr(connection, "KEEPALIVE", 2)
    out = publish(broker.url)
    out.write(make_reading(0))
    out.write(make_transition(0))
    watcher.wait(Transition)

    broker.freeze()
    for cycle in range(1, 51):
        out.write(make_transition(cycle))
    wait_for(lambda: told)
    broker.thaw()

    out.write(make_transition(51))
    watcher.wait(Transition, cycle=51)
    assert [each.cycle for each in watcher.all(Transition)] == list(range(52))
    out.write(Status(run="run", state="ended"))
    out.close()
    late = spy(broker)
    assert wait_for(lambda: late.on("run/status"))[-1]["state"] == "ended"
