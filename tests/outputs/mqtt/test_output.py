"""What anyone who subscribes to the broker sees."""

import json

import pytest

from monitor.outputs.mqtt import outbox, output
from monitor.records import Event, HeadChange, Status, notice
from tests.support import make_reading, wait_for
from tests.transport.mqtt.samples import SECRET, make_detail, make_scalars, make_transition


def kinds(events):
    return [event.kind for event in events]


def write_everything(out):
    reading = make_reading(7, 0.55, detail=make_detail())
    out.write(reading)
    out.write(make_transition(7))
    out.write(Event(**reading.stamp(), kind="capture_off", message=f"cannot embed {SECRET}"))
    out.write(Status(run="run", state="ended", received=8))
    out.close()


def last_status(listener, run="run", **fields):
    def arrived():
        statuses = listener.on(f"{run}/status")
        return statuses and fields.items() <= statuses[-1].items() and statuses[-1]

    return wait_for(arrived)


def test_a_run_is_json_under_its_topics_and_only_level_and_status_are_retained(
    broker, spy, publish, told
):
    listener = spy(broker)
    write_everything(publish(broker.url))

    assert last_status(listener, state="ended", consumer="online")["received"] == 8
    [reading], [transition] = listener.on("run/reading"), listener.on("run/transition")
    assert (reading["type"], reading["cycle"], reading["phi"]) == ("reading", 7, 0.55)
    assert (transition["from"], transition["to"]) == ("MODERATE", "FULL")
    assert listener.on("run/event")[0]["kind"] == "capture_off"
    qos = {message.topic.rpartition("/")[2]: message.qos for message in listener.messages}
    assert qos["transition"] == qos["event"] == 1

    late = spy(broker)
    late.publish("done", "{}")
    wait_for(lambda: "done" in [message.topic for message in late.messages])
    retained = {message.topic for message in late.messages if message.retain}
    assert retained == {"phi-monitor/run/level", "phi-monitor/run/status"}
    assert late.on("run/level")[-1]["level"] == "FULL"
    assert told == []


@pytest.mark.parametrize("asked", [False, True])
def test_token_text_leaves_only_when_asked_for(broker, spy, publish, asked):
    listener = spy(broker)
    write_everything(publish(broker.url, tokens=asked))
    last_status(listener, state="ended")

    quoting = {
        m.topic.rpartition("/")[2] for m in listener.messages if SECRET.encode() in m.payload
    }
    assert quoting == ({"reading", "transition", "event"} if asked else set())


def test_a_diagnosis_leaves_with_its_heads_and_step_but_without_the_text(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url)
    heads = (HeadChange(layer=3, head=1, signal="entropy", change=-2.0),)
    event = Event(**make_reading(1).stamp(), kind="loop", message="It loops.", layer=3, heads=heads)
    for record in make_scalars(0, step=40), event.quoting(SECRET), make_scalars(1, step=41):
        out.write(record)

    [sent] = wait_for(lambda: listener.on("run/event"))
    assert (sent["message"], sent["text"], sent["step"], sent["layer"]) == (
        "It loops.",
        None,
        41,
        3,
    )
    assert sent["heads"] == [{"layer": 3, "head": 1, "signal": "entropy", "change": -2.0}]


def test_any_name_is_one_topic_level_of_its_own(broker, spy, publish):
    names = ["a/b", "a%2Fb", "+", "#", "nul\0", "line\n", "$SYS", "\uffff", "実験 🧪"]
    names += ["x" * 70_000, "x" * 70_001]
    listener, out = spy(broker), publish(broker.url)
    for name in names:
        out.write(make_transition(run=name))

    def transitions():
        return [message for message in listener.messages if message.topic.endswith("/transition")]

    wait_for(lambda: len(transitions()) == len(names))
    assert {message.topic.count("/") for message in transitions()} == {2}
    assert len({message.topic for message in transitions()}) == len(names)
    assert {json.loads(message.payload)["run"] for message in transitions()} >= set(names[:-2])
    assert listener.on("実験 🧪/transition")


def test_a_fast_stream_is_thinned_but_its_last_reading_arrives_with_its_loss(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url, rate=2)
    for cycle in range(3000):
        out.write(make_reading(cycle))
        out.write(make_scalars(cycle, loss=cycle / 2))

    def losses():
        readings = {r["cycle"]: r["scalars"].get("loss") for r in listener.on("run/reading")}
        return readings | {s["cycle"]: s["values"]["loss"] for s in listener.on("run/scalars")}

    wait_for(lambda: losses().get(2999))
    assert listener.on("run/reading")[-1]["cycle"] == 2999
    assert len(listener.on("run/reading")) < 100
    assert all(loss in (None, cycle / 2) for cycle, loss in losses().items())


def test_a_consumer_that_stops_does_not_leave_its_runs_live(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url)
    out.write(make_reading())
    last_status(listener, state="live")
    out.close()
    last_status(spy(broker), state="stalled", consumer="left")


def test_a_run_that_ended_can_start_again(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url)
    out.write(make_reading(9))
    out.write(Status(run="run", state="ended"))
    last_status(listener, state="ended")
    out.write(make_reading(0, producer="p1"))
    last_status(listener, state="live")
    assert [reading["producer"] for reading in listener.on("run/level")[-1]["readings"]] == ["p1"]


def test_an_event_alone_does_not_make_a_run_live(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url)
    out.write(notice("refused", "wrong key", run="far"))
    out.close()
    listener.publish("phi-monitor/end/marker", "1")
    wait_for(lambda: listener.on("far/event") and listener.on("end/marker"))
    assert listener.on("far/status") == []


def test_what_befalls_the_consumer_is_told_on_each_of_its_runs(broker, spy, publish):
    listener, out = spy(broker), publish(broker.url)
    out.write(make_reading(run="a"))
    out.write(make_reading(run="b"))
    out.write(notice("recording_stopped", "the disk is full"))
    wait_for(lambda: listener.on("a/event") and listener.on("b/event"))


def test_an_overflow_while_the_broker_is_down_is_told_at_both_ends(
    new_broker, spy, publish, told, monkeypatch
):
    monkeypatch.setattr(outbox, "MAX_BACKLOG", 40)
    broker = new_broker()
    out = publish(broker.url)
    for cycle in range(100):
        out.write(make_transition(cycle))
    assert kinds(told) == ["broker_down", "broker_overflow"]
    assert "Connection refused" in told[0].message

    wait_for(lambda: len(out._troubles) == 2)  # The run's own connection has failed too.
    listener = spy(broker.start())
    wait_for(lambda: len(listener.on("run/transition")) == 40)
    assert [each["cycle"] for each in listener.on("run/transition")] == list(range(60, 100))
    assert listener.on("run/event")[0]["message"].startswith("60 transitions and events were lost")
    assert kinds(told) == ["broker_down", "broker_overflow", "broker_up"]


def test_closing_without_a_broker_says_what_was_not_delivered(new_broker, publish, told):
    out = publish(new_broker().url)
    out.write(make_transition(1))
    out.write(make_transition(2))
    out.close()
    assert kinds(told) == ["broker_down", "broker_undelivered"]
    assert told[-1].message.startswith("2 transitions")


def test_runs_past_the_limit_are_left_out_and_ended_ones_make_room(
    broker, spy, publish, told, monkeypatch
):
    monkeypatch.setattr(output, "MAX_RUNS", 1)
    listener, out = spy(broker), publish(broker.url)
    out.write(make_reading(run="a"))
    out.write(make_reading(run="b"))
    assert kinds(told) == ["broker_crowded"]
    out.write(Status(run="a", state="ended"))
    wait_for(lambda: out.write(make_reading(1, run="b")) or listener.on("b/reading"))
    assert listener.on("b/reading")[0]["cycle"] == 1
