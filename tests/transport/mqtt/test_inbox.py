"""What a watcher makes of the messages that a broker might deliver."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config import Levels, Settings
from monitor.records import Event, HeadChange, Reading, Status, Transition
from monitor.transport.mqtt import inbox as module
from monitor.transport.mqtt.inbox import Inbox
from monitor.transport.mqtt.payloads import Presence, RunLevel, UniqueEvent, encode, topic
from monitor.transport.mqtt.roster import SILENCE
from tests.support import make_reading
from tests.transport.mqtt.samples import make_detail, make_transition


@pytest.fixture
def inbox():
    return Inbox("mqtt://broker", Settings())


def deliver(inbox, *payloads, now=0, retained=False):
    for payload in payloads:
        inbox.deliver(topic(payload), encode(payload), retained=retained, now=now)


def polled(inbox, kind):
    return [record for record in inbox.poll(0) if isinstance(record, kind)]


def status(inbox, run="run", now=0):
    inbox.tick(now)
    return [each for each in polled(inbox, Status) if each.run == run][-1]


def node(name, state="live", **fields):
    return Presence(**{"run": "run", "state": state, "node": name, "id": name} | fields)


def test_a_redelivery_shows_once_but_a_recurring_event_shows_again(inbox):
    first, again = (
        UniqueEvent(**make_reading().stamp(), kind="k", message="m", id=name) for name in "12"
    )
    deliver(inbox, *[make_reading(), make_transition(), first] * 2, again)
    assert [type(record) for record in inbox.poll(0)] == [Reading, Transition, Event, Event]


def test_the_retained_level_is_followed_by_a_gap_and_never_goes_back_in_time(inbox):
    level = RunLevel(run="run", level="MODERATE", readings=(make_reading(5),))
    deliver(inbox, level, make_reading(900), level, make_reading(901), retained=True)
    shown = [(reading.cycle, reading.gap) for reading in polled(inbox, Reading)]
    assert shown == [(5, False), (900, True), (901, False)]


def test_a_run_on_two_nodes_stays_live_when_one_consumer_is_lost_and_says_so(inbox):
    deliver(inbox, node("a", rate=2.0, received=10), node("b", rate=3.0, received=20))
    assert status(inbox) == Status(run="run", state="live", rate=5.0, received=30)

    deliver(inbox, node("a", "stalled", consumer="lost", note="a was killed"))
    now = status(inbox)
    assert (now.state, now.note, now.rate) == ("live", "a was killed", 3.0)

    deliver(inbox, node("a", id="restarted"))
    assert status(inbox).note is None


def test_a_run_has_ended_only_once_it_has_on_every_node(inbox):
    deliver(inbox, node("a"), node("b"), node("a", "ended"))
    assert status(inbox).state == "live"
    deliver(inbox, node("b", "ended"))
    assert status(inbox, now=10 * SILENCE).state == "ended"


def test_a_retained_live_that_nobody_renews_is_not_believed_for_long(inbox):
    deliver(inbox, node("a", rate=5.0), retained=True)
    late = status(inbox, now=SILENCE + 1)
    assert (late.state, late.note, late.rate) == ("stalled", "no word from the consumer on a", None)


def test_after_an_outage_a_run_is_live_only_once_its_consumer_says_so(inbox):
    deliver(inbox, node("a"))
    inbox.disconnected("lost the broker")
    inbox.connected()
    assert status(inbox).state == "stalled"
    deliver(inbox, node("a"))
    assert status(inbox).state == "live"


def test_a_run_with_other_thresholds_than_are_drawn_says_so(inbox):
    deliver(inbox, node("a"), *[node("a", run="odd", levels=Levels(full=0.6))] * 2)
    assert [(event.run, event.kind) for event in polled(inbox, Event)] == [
        ("odd", "other_settings")
    ]


def test_a_reader_that_falls_behind_loses_readings_before_transitions(inbox, monkeypatch):
    monkeypatch.setattr(module, "_RECORD_BYTES", 2048)
    monkeypatch.setattr(module, "QUEUE_BYTES", 40 * 2048)
    deliver(inbox, *map(make_reading, range(100)), make_transition(99))
    assert [type(record) for record in inbox.poll(0)] == [Reading] * 30 + [Transition]
    assert status(inbox, run="").dropped == 70
    deliver(inbox, make_reading(100))
    assert polled(inbox, Reading)[0].gap


def test_only_the_newest_details_are_held(inbox, monkeypatch):
    readings = [make_reading(cycle, detail=make_detail(500)) for cycle in range(10)]
    monkeypatch.setattr(module, "DETAIL_BYTES", 3.5 * len(encode(readings[0])))
    deliver(inbox, *readings)
    assert list(inbox.details(readings[0].key, 0, 8)) == [7, 8]


def test_a_reading_too_large_for_its_detail_goes_without(inbox):
    deliver(inbox, make_reading(detail=make_detail(16_384)))
    [reading] = polled(inbox, Reading)
    assert inbox.details(reading.key, 0, 0) == {}


def test_past_the_limit_of_runs_only_one_that_is_not_live_gives_way(inbox, monkeypatch):
    monkeypatch.setattr(module, "MAX_RUNS", 2)
    deliver(inbox, node("n", run="a"), node("n", run="b"), make_reading(1, run="c"))
    assert "more than 2 live runs" in polled(inbox, Event)[0].message
    deliver(inbox, node("n", "ended", run="a"), make_reading(2, run="c"))
    assert [reading.cycle for reading in polled(inbox, Reading)] == [2]


def test_a_cleared_topic_is_not_an_error(inbox):
    inbox.deliver("phi-monitor/run/status", b"", retained=False, now=0)
    assert status(inbox, run="").invalid == 0


DETAIL = json.loads(encode(make_reading(detail=make_detail())))["detail"]


@pytest.mark.parametrize(
    "change",
    [
        {"type": "frame"},
        {"level": "HIGH"},
        {"phi": 1.5},
        {"phi": None},
        {"cycle": -1},
        {"cycle": 10**30},
        {"time": 1e300},
        {"stream": "s" * 5000},
        {"detail": DETAIL | {"heads": [3]}},
        {"detail": DETAIL | {"per_head": {}}},
        {"detail": DETAIL | {"side": [True]}},
        {"detail": DETAIL | {"per_layer": [[0.5]]}},
    ],
    ids=lambda change: str(change)[:24],
)
def test_a_reading_that_cannot_be_true_is_counted_and_skipped(inbox, change):
    data = json.dumps(json.loads(encode(make_reading())) | change).encode()
    inbox.deliver("phi-monitor/run/reading", data, retained=False, now=0)
    deliver(inbox, make_reading(7))
    inbox.tick(0)
    event, reading, own = inbox.poll(0)
    assert (event.kind, reading.cycle, own.invalid) == ("invalid_message", 7, 1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
PAYLOADS = [
    make_reading(detail=make_detail()),
    make_transition(),
    node("a"),
    RunLevel(run="run", level="FULL", readings=(make_reading(),)),
]


@pytest.mark.parametrize("payload", PAYLOADS, ids=lambda payload: type(payload).__name__)
@given(data=st.data())
def test_any_damage_to_a_message_is_either_shown_or_counted(payload, data):
    fields = json.loads(encode(payload))
    damaged = data.draw(st.sampled_from([fields, fields.get("detail") or fields]))
    damaged[data.draw(st.sampled_from(sorted(damaged)))] = data.draw(JSON)
    text = json.dumps(fields).encode()
    inbox = Inbox("mqtt://broker", Settings())
    for message in (text, text[: data.draw(st.integers(1, len(text)))], b'{"x":' + b"[" * 10**5):
        inbox.deliver(topic(payload), message, retained=True, now=0)
    own = status(inbox, run="")
    assert own.received + own.invalid == 3


def test_requests_may_share_a_cycle_and_keep_their_own_details(inbox):
    first = make_reading(3, request="a", detail=make_detail())
    deliver(inbox, first, make_reading(3, request="b"), first, make_reading(2, request="c"))
    assert [reading.request for reading in polled(inbox, Reading)] == ["a", "b", "c"]
    assert [list(inbox.details(first.key, 0, 9, name)) for name in "ab"] == [[3], []]


def test_a_shift_arrives_whole_and_an_older_nodes_event_and_detail_are_understood(inbox):
    heads = (HeadChange(layer="1.2", head=3, signal="entropy", change=-1.5),)
    shift = UniqueEvent(**make_reading().stamp(), kind="shift", message="m", step=7, heads=heads)
    deliver(inbox, shift)
    older = {"type": "event", **make_reading().stamp(), "kind": "collapse", "message": "m"}
    inbox.deliver(topic(shift), json.dumps(older).encode(), retained=False, now=0)
    assert [(each.step, each.heads) for each in polled(inbox, Event)] == [(7, heads), (None, ())]

    detail = make_detail()
    for name in "distance", "edge_phi", "max_logit":
        del detail.per_head[name]
    deliver(inbox, make_reading(detail=detail))
    assert inbox.details(shift.key, 0, 0)[0].per_head.keys() == detail.per_head.keys()


def test_a_node_that_knows_nothing_of_requests_is_understood(inbox):
    for payload in make_reading(), make_transition(), node("a"):
        fields = json.loads(encode(payload))
        older = {name: value for name, value in fields.items() if name not in ("request", "empty")}
        inbox.deliver(topic(payload), json.dumps(older).encode(), retained=False, now=0)
    reading, transition, state = inbox.poll(0)
    assert (reading, transition, state.empty) == (make_reading(), make_transition(), 0)
