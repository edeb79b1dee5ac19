import pytest

import monitor
from monitor.config import load_settings
from monitor.consumer.engine import Engine
from monitor.demo.model import CopyModel
from monitor.demo.training import train
from monitor.records import Event, Reading
from monitor.transport.zmq.receiver import Receiver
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
