from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from monitor.outputs.mqtt.throttle import Throttle
from monitor.records import Reading
from tests.support import make_reading
from tests.transport.mqtt.samples import make_scalars


def thin(timed_records, rate=5):
    """What leaves, with the time at which it does, if the throttle is asked after each record."""
    throttle, sent, now = Throttle(rate), [], 0
    for now, record in timed_records:
        throttle.add(record)
        sent += [(now, each) for each in throttle.take(now)]
    while throttle.waiting:
        now += 1 / rate
        sent += [(now, each) for each in throttle.take(now)]
    return sent


def scalars_of(record):
    return record.scalars if isinstance(record, Reading) else record.values


@given(st.lists(st.tuples(st.floats(0, 0.5), st.sets(st.sampled_from("abc"))), min_size=1))
def test_the_rate_holds_and_every_series_ends_on_its_last_value_in_its_place(cycles):
    records, now, last = [], 0, {}
    for cycle, (pause, names) in enumerate(cycles):
        records.append((now, make_reading(cycle)))
        now += pause
        if names:
            records.append((now, make_scalars(cycle, **dict.fromkeys(names, cycle))))
        last |= dict.fromkeys(names, cycle)

    sent = thin(records)
    readings = [(at, record) for at, record in sent if isinstance(record, Reading)]
    assert readings[-1][1].cycle == len(cycles) - 1
    for (before, earlier), (after, later) in pairwise(readings):
        assert after - before > 0.199
        assert later.cycle > earlier.cycle
    assert all(value == each.cycle for _, each in sent for value in scalars_of(each).values())
    assert {name: each.cycle for _, each in sent for name in scalars_of(each)} == last


def test_a_rare_scalar_keeps_its_reading_among_frequent_ones():
    records = []
    for cycle in range(1000):
        rare = {"accuracy": 0.9} if cycle == 333 else {}
        records += [make_reading(cycle), make_scalars(cycle, step=2 * cycle, loss=1.0, **rare)]
    sent = [record for _, record in thin((each.cycle / 100, each) for each in records)]

    [kept] = [record for record in sent if "accuracy" in scalars_of(record)]
    assert (type(kept), kept.cycle, kept.step) == (Reading, 333, 666)
    assert 45 <= sum(isinstance(record, Reading) for record in sent) <= 52


def test_the_gap_before_a_thinned_reading_is_reported_by_the_next():
    readings = [make_reading(cycle, gap=cycle == 6) for cycle in range(13)]
    sent = thin(((reading.cycle / 4, reading) for reading in readings), rate=1)
    assert {reading.cycle: reading.gap for _, reading in sent} == {
        0: False,
        4: False,
        8: True,
        12: False,
    }


def test_a_gap_reaches_its_request_though_anothers_reading_leaves_first():
    throttle, left = Throttle(1), []
    turns = [["a"], ["a!", "b"], ["a"], ["a"]]
    for now, names in enumerate(turns):
        for name in names:
            throttle.add(make_reading(now, request=name[0], gap="!" in name))
        left += throttle.take(now)
    assert [each.gap for each in left if each.request == "a"] == [False, True, False]
