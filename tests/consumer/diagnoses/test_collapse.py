import pytest

import monitor
from monitor.config import load_settings
from monitor.consumer.engine import Engine
from monitor.demo.model import CopyModel
from monitor.demo.training import train
from monitor.records import Event, Reading
from monitor.transport.zmq.receiver import Receiver
from tests.consumer.diagnoses.streams import events, scaled, training
from tests.support import wait_for


def watched_training(learning_rate, steps):
    """The last loss of a real run, and the collapse events that it raised."""
    model, settings = CopyModel(), load_settings()
    engine, records = Engine(settings), []
    with monitor.attach(model, lossless=True) as handle, Receiver(settings) as receiver:
        wait_for(lambda: handle.watched)
        losses = []
        for _, loss in train(model, steps, learning_rate=learning_rate):
            losses.append(loss)
            records += engine.process(receiver.receive())

        def all_read():
            records.extend(engine.process(receiver.receive(0.1)))
            return sum(isinstance(record, Reading) for record in records) == steps

        wait_for(all_read)
    return losses[-1], [r for r in records if isinstance(r, Event) and r.kind == "collapse"]


@pytest.mark.parametrize("learning_rate", [0.03, 0.3])
def test_a_run_that_diverges_raises_one_event(learning_rate):
    loss, events = watched_training(learning_rate, 120)
    assert loss > 3.5
    assert len(events) == 1


def test_a_healthy_run_sharpens_its_attention_with_no_alarm():
    loss, events = watched_training(3e-3, 400)
    assert loss < 2.5
    assert not events


def collapses(steps, heads, when):
    frames = training(steps, lambda step, maps: scaled(maps, heads, 150 if when(step) else 1))
    return events(frames, "collapse")


def test_a_second_collapse_is_told_after_a_recovery():
    found = collapses(40, slice(None), lambda step: step % 20 >= 10)
    assert [(event.cycle, event.layer, event.severity) for event in found] == [
        (12, None, "error"),
        (32, None, "error"),
    ]


def test_a_dip_of_two_cycles_is_no_collapse():
    assert collapses(20, slice(None), lambda step: step in (10, 11)) == []


@pytest.mark.parametrize(("heads", "named"), [(6, {2}), (slice(4, 8), {0, 1, 2, 3})])
def test_a_layer_or_head_that_collapses_alone_is_named_once(heads, named):
    (event,) = collapses(130, heads, lambda step: step >= 10)
    assert (event.layer, {head.head for head in event.heads}) == (1, named)
    assert all(head.signal == "entropy" and head.change < -1 for head in event.heads)
