import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.consumer.diagnoses.baseline import Baseline
from monitor.consumer.diagnoses.departure import Strengths
from monitor.consumer.diagnoses.judge import ShiftJudge
from monitor.consumer.diagnoses.shifts import ShiftState, ShiftWatch
from monitor.consumer.engine import Engine
from monitor.records import Event, Reading
from monitor.signals import SIGNALS
from monitor.window import Assembler
from tests.consumer.diagnoses.streams import (
    events,
    learned,
    passage,
    records_of_learning,
    scaled,
    training,
    turning_random,
)
from tests.recording.making import SETTINGS, only
from tests.support import decode_frames, random_maps

ONSET = slice(96, None)
HEAD, LAYER = 3 * 4 + 1, slice(8, 12)


def shifts(records):
    return [event for event in only(Event, records) if event.kind == "shift"]


def test_requests_teach_one_normal_and_readings_say_when_it_is_learned():
    readings = only(Reading, records_of_learning())
    learning = [reading.learning for reading in readings]
    assert learning == sorted(learning, reverse=True)
    assert 600 < sum(learning) < len(readings)
    assert {(r.shift, "distance" in r.detail.per_head) for r in readings if r.learning} == {
        (None, False)
    }
    assert only(Event, records_of_learning()) == []


def test_calm_prose_raises_nothing_and_has_every_signal_but_the_sources():
    *records, _ = learned().serve(passage(150, 160))
    assert {type(record) for record in records} == {Reading}
    assert all(0 < reading.shift < 1 for reading in records)
    assert SIGNALS.keys() - records[-1].detail.per_head.keys() == {"max_logit"}


def test_one_broken_head_is_named_once_however_many_requests_follow():
    server = learned()
    start = server.cycle
    records = server.serve(scaled(passage(150, 160), HEAD, 4, ONSET))
    later = server.serve(scaled(passage(400, 240), HEAD, 4))
    (event,) = shifts(records + later)
    first = event.heads[0]
    assert (event.severity, event.layer, first.layer, first.head) == ("warning", 6, 6, 1)
    assert "L6.H1" in event.message
    assert event.since <= start + 32 < event.cycle
    assert (first.change > 0) == (first.signal == "score_spread")
    assert later[-2].detail.per_head["distance"].argmax() == HEAD
    assert later[-2].shift > 1


def test_a_second_fault_is_reported_while_the_first_lasts():
    maps = scaled(scaled(passage(150, 300), HEAD, 4), LAYER, 0.4, slice(230, None))
    first, second = shifts(learned().serve(maps))
    assert (first.layer, second.layer) == (6, 4)
    assert len(second.heads) > 1
    assert {head.layer for head in second.heads} == {4}


def test_a_change_of_text_in_one_request_is_a_notice():
    records = learned().serve(turning_random(150, 192, 136), passage(400, 192))
    (event,) = shifts(records)
    assert (event.severity, event.layer) == ("info", None)
    assert event.request == records[0].request


def test_a_change_in_all_requests_at_once_is_a_warning():
    broken = (scaled(passage(at, 176), slice(None), 0.6, slice(136, None)) for at in (150, 400))
    (event,) = shifts(learned().serve(*broken))
    assert (event.severity, event.layer) == ("warning", None)


def test_requests_on_their_own_threads_are_still_seen_to_change_at_once():
    judge, baseline, found = ShiftJudge(), Baseline(growing=True), []
    for token, request in itertools.product(range(200), range(12)):
        judge.tick(12 * token + request, str(request))
        if token % 4 == request % 4:
            strength = float(np.clip(token / 16 - 5, 0.5, 2.5))
            strengths = Strengths(np.zeros(2), np.zeros(2), strength, 0)
            found.append(judge.judge(str(request), strengths, token // 4, baseline))
    assert [shift.scope for shift in found if shift] == ["all_requests"]


def test_surprisal_alone_can_tell_that_the_text_has_changed():
    watch, own, rng = ShiftWatch(Baseline(growing=True)), ShiftState(), np.random.default_rng(0)
    found, assembler = [], Assembler()
    for frame in decode_frames(random_maps(1, 900), 8):
        scalars = {"surprisal": rng.normal(3 + 3 * (frame.cycle > 820))}
        found.append(watch.add(assembler.add(replace(frame, scalars=scalars)), own).event)
    (event,) = filter(None, found)
    assert event.severity == "info"
    assert 820 < event.cycle < 850
    assert "surprise the model more" in event.message


def test_training_learns_within_100_steps_and_follows_slow_change():
    drifting = training(200, lambda step, maps: scaled(maps, slice(None), 1 + step / 600))
    records = Engine(SETTINGS).process(drifting)
    assert not only(Reading, records)[99].learning
    assert only(Event, records) == []


@pytest.mark.parametrize(("heads", "named"), [(6, 1), (slice(4, 8), 4)])
def test_a_sudden_change_in_training_is_named_once_with_its_step(heads, named):
    frames = training(220, lambda step, maps: scaled(maps, heads, 2 if step >= 100 else 1))
    (event,) = events(frames, "shift")
    assert (event.layer, len(event.heads), event.step) == (1, named, 1000 + event.cycle)
    assert 100 <= event.cycle < 110
