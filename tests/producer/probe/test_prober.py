import subprocess
import sys
import threading
from contextlib import closing

import pytest
import torch
from torch import nn

import monitor
from monitor.config import load_settings
from monitor.errors import ConfigError, InputError
from monitor.measures.layers.feedforward import layer_summary
from monitor.producer.probe import prober
from monitor.producer.probe.prober import Probe, Prober
from monitor.records import Estimates, Event, Pulse
from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import wait_for


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Sigmoid(), nn.Dropout(), nn.Linear(5, 3))


class Line:
    """A real sender, and a monitor that watches it."""

    def __init__(self, sender, receiver):
        self.sender, self.receiver, self.messages = sender, receiver, []

    def heard(self, kind=Estimates):
        self.messages += self.receiver.receive(0.001)
        return [message for message in self.messages if isinstance(message, kind)]


@pytest.fixture
def line():
    settings = load_settings(None, {})
    with Sender("mlp", settings) as sender, closing(Receiver(settings, ["mlp"])) as receiver:
        line = Line(sender, receiver)
        wait_for(lambda: line.heard() or sender.watched)
        yield line


def probe_threads():
    return [thread for thread in threading.enumerate() if thread.name == "phi-monitor probe"]


def test_measures_the_weights_as_they_were_at_the_cycle_on_another_thread(line, monkeypatch):
    model, go = mlp(), threading.Event()
    expected = layer_summary(model[0].weight, model[0].bias, "sigmoid").mean
    monkeypatch.setattr(
        "monitor.producer.probe.prober.layer_summary", lambda *a: go.wait(60) and layer_summary(*a)
    )
    with closing(Prober(model, True, line.sender)) as prober:
        prober.after_cycle("model", 7)
        model[0].weight.detach().zero_()
        prober.after_cycle("model", 8)
        assert len(probe_threads()) == 1
        go.set()
        [table] = wait_for(line.heard)
    assert (table.kind, table.stream, table.cycle) == ("probe", "model", 7)
    assert [row.value for row in table.rows if row.layer == "0"] == list(expected[:5])
    assert table.rows[0].note == "sigmoid, the whole 4×5 layer"


@pytest.mark.parametrize(
    ("probe", "cycles"), [(Probe(every=4, budget=1), [0, 4, 8]), (Probe(budget=1e-9), [0])]
)
def test_keeps_to_its_interval_and_its_budget(line, probe, cycles):
    model = mlp()
    with closing(Prober(model, probe, line.sender)) as prober:
        for cycle in range(10):
            prober.after_cycle("model", cycle)
            wait_for(lambda: not probe_threads())
    line.sender.send(Event(run="mlp", stream="", cycle=0, time=0, kind="end", message=""))
    wait_for(lambda: line.heard(Event))
    assert [table.cycle for table in line.heard()] == cycles


def test_does_nothing_while_nobody_watches(monkeypatch):
    model, copies = mlp(), []
    monkeypatch.setattr(prober.DenseLayer, "copy", lambda layer: copies.append(layer))
    with Sender("mlp", load_settings(None, {})) as sender:
        Prober(model, True, sender).after_cycle("model", 0)
    assert copies == []


def test_a_fault_stops_the_probe_and_not_the_host(line, monkeypatch):
    model = mlp()
    monkeypatch.setattr("monitor.producer.probe.prober.layer_summary", lambda *arguments: 1 / 0)
    with closing(Prober(model, Probe(budget=1), line.sender)) as prober:
        prober.after_cycle("model", 0)
        [event] = wait_for(lambda: line.heard(Event))
    assert (event.kind, "ZeroDivisionError" in event.message) == ("probe_off", True)


def test_diverged_weights_give_null_with_the_reason(line):
    model = mlp()
    model[3].weight.detach().fill_(torch.inf)
    with closing(Prober(model, Probe(layers="3"), line.sender)) as prober:
        prober.after_cycle("model", 0)
        [table] = wait_for(line.heard)
    assert {(row.layer, row.value, row.note) for row in table.rows} == {
        ("3", None, "the weights hold NaN or infinity")
    }


def test_bad_options_are_refused_at_once(line):
    with pytest.raises(ConfigError, match="not 'yes'"):
        Prober(mlp(), "yes", line.sender)
    with pytest.raises(ConfigError, match="`budget`"):
        Probe(budget=2)
    with pytest.raises(InputError, match="no activation 'swish'"):
        Probe(activations={"*": "swish"})


def train(model, until):
    """Take SGD steps, with dropout and random batches, and return how many."""
    optimizer, steps = torch.optim.SGD(model.parameters(), lr=0.5), 0
    while not until(steps):
        x = torch.rand(16, 4)
        optimizer.zero_grad()
        (model(x) - 4 * x[:, :3]).square().mean().backward()
        optimizer.step()
        steps += 1
    return steps


def test_a_plain_mlp_is_watchable_and_trains_bit_for_bit_as_it_would_unwatched():
    probed = mlp()
    with (
        monitor.attach(probed, name="mlp", probe=Probe(every=20, budget=1)),
        closing(Receiver(load_settings(None, {}), ["mlp"])) as receiver,
    ):
        line = Line(None, receiver)
        steps = train(probed, lambda steps: len(line.heard()) >= 5)
    state = torch.get_rng_state()
    plain = mlp()
    train(plain, lambda done: done == steps)
    assert all(map(torch.equal, probed.parameters(), plain.parameters()))
    assert torch.equal(state, torch.get_rng_state())
    assert line.heard()[0].rows[0].value != line.heard()[-1].rows[0].value
    assert line.heard(Event) == []


def test_the_probe_is_off_unless_asked_for():
    model = mlp()
    with (
        monitor.attach(model, name="mlp"),
        closing(Receiver(load_settings(None, {}), ["mlp"])) as receiver,
    ):
        line = Line(None, receiver)
        with pytest.warns(monitor.producer.CaptureWarning, match="probe="):
            train(model, lambda steps: line.heard(Event))
    assert line.heard() == []


def test_a_script_that_ends_in_mid_measurement_exits_cleanly():
    script = """
import threading, torch, monitor
model = torch.nn.Sequential(*(torch.nn.Linear(99, 99) for _ in range(200)))
monitor.attach(model, name="deep", probe=True)
while not any("probe" in thread.name for thread in threading.enumerate()):
    model(torch.ones(99))
"""
    with (
        subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as host,
        closing(Receiver(load_settings(None, {}), ["deep"])) as receiver,
    ):
        line = Line(None, receiver)
        wait_for(lambda: any(pulse.state != "alive" for pulse in line.heard(Pulse)), timeout=200)
        assert (host.communicate()[1], host.returncode) == (b"", 0)
