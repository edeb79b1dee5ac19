"""Streams the layer EI of a model while it trains.

The host's thread only copies a few rows of each weight. Another thread measures the copies, with
its own random numbers, and then rests long enough to keep within its budget.
"""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from typing import Any

from torch import nn

from monitor.errors import ConfigError
from monitor.measures.layers.feedforward import MEASURES, check_activation, layer_summary
from monitor.producer.probe.dense import DenseLayer, Weights, dense_layers
from monitor.records import Estimate, Estimates, Event, Stamped
from monitor.transport.zmq.sender import Sender

MAX_LAYERS = 128
_CLOSE_SECONDS = 0.3


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What `attach(model, probe=…)` measures. `True` stands for `Probe()`, and N for `every=N`."""

    every: int = 1
    """The fewest cycles from one measurement to the next."""
    budget: float = 0.02
    """The share of the time for which the probe may be at work, and so the most it can cost."""
    layers: str | Sequence[str] = ()
    """Shell-style patterns for the layers' names. Of more than 128, an even selection is taken."""
    activations: Mapping[str, str] = field(default_factory=dict)
    """By pattern, the activation of layers that call theirs as a function: `{"fc1": "relu"}`."""

    def __post_init__(self) -> None:
        if not (self.every >= 1 and 0 < self.budget <= 1):
            raise ConfigError("a probe needs `every` of at least 1, and `budget` in (0, 1]")
        for activation in self.activations.values():
            check_activation(activation)


def estimates_of(layer: DenseLayer, copy: Weights | str, **options: int) -> list[Estimate]:
    """A row for each measure of the layer. `options` are those of `layer_summary`."""
    row: dict[str, Any] = {"layer": layer.name, "unit": "bits"}
    if isinstance(copy, str):
        return [Estimate(name=name, value=None, note=copy, **row) for name in MEASURES]
    summary = layer_summary(*copy, layer.activation, **options)
    scope = f"{layer.activation}, {summary.scope}"
    return [
        Estimate(
            name=name,
            value=(value := getattr(summary.mean, name)),
            spread=getattr(summary.spread, name, None),
            note=summary.mean.reason if value is None else scope,
            **row,
        )
        for name in MEASURES
    ]


class Prober:
    """Measures one model's dense layers after its cycles, as often as `probe` allows."""

    def __init__(self, model: nn.Module, probe: Probe | int, sender: Sender) -> None:
        if not isinstance(probe, Probe | int):
            raise ConfigError(f"`probe` is True, a number of cycles or a Probe, not {probe!r}")
        self._probe = probe if isinstance(probe, Probe) else Probe(every=probe)
        wanted = self._probe.layers
        patterns = [wanted] if isinstance(wanted, str) else wanted
        layers = dense_layers(model, patterns, self._probe.activations)
        count = min(len(layers), MAX_LAYERS)
        self._layers = [layers[index * len(layers) // count] for index in range(count)]
        self._sender = sender
        self._cycles_to_wait = 0
        self._rests_until = 0.0
        self._stopped = False
        self._thread: threading.Thread | None = None
        # A thread that is inside torch when the interpreter ends would abort the process.
        self._at_exit = Finalize(None, self.close, exitpriority=0)

    def after_cycle(self, stream: str, cycle: int, step: int | None = None) -> None:
        """Start a measurement if one is due. Never waits and never raises."""
        self._cycles_to_wait -= 1
        started = time.monotonic()
        if self._cycles_to_wait > 0 or started < self._rests_until:
            return
        if self._stopped or not self._sender.watched:
            return
        self._cycles_to_wait, self._rests_until = self._probe.every, math.inf
        sender = self._sender
        at = Stamped(
            run=sender.run, producer=sender.producer, time=sender.now(), stream=stream, cycle=cycle
        )
        try:
            copies = [layer.copy() for layer in self._layers]
            thread = threading.Thread(
                target=self._measure, args=(at, copies, started), name="phi-monitor probe"
            )
            thread.daemon = True
            thread.start()
            self._thread = thread
        except Exception as error:
            self._give_up(at, error)

    def close(self) -> None:
        """Give a measurement in progress a moment to finish, then end it after its layer."""
        self._at_exit.cancel()
        if self._thread:
            self._thread.join(_CLOSE_SECONDS)
        self._stopped = True
        if self._thread:
            self._thread.join()

    def _measure(self, at: Stamped, copies: list[Weights | str], started: float) -> None:
        try:
            rows = tuple(self._rows(copies))
        except Exception as error:
            self._give_up(at, error)
            return
        self._rests_until = started + (time.monotonic() - started) / self._probe.budget
        if not self._stopped:
            self._sender.send(Estimates(kind="probe", rows=rows, **at.stamp()))

    def _rows(self, copies: list[Weights | str]) -> Iterator[Estimate]:
        for layer, copy in zip(self._layers, copies, strict=True):
            if self._stopped:
                return
            yield from estimates_of(layer, copy)

    def _give_up(self, at: Stamped, error: Exception) -> None:
        message = f"the probe has stopped: {type(error).__name__}: {error}"
        self._sender.send(Event(kind="probe_off", message=message, **at.stamp()))
