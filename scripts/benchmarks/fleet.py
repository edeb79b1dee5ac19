"""200 runs in the overview of the real dashboard, headless, through a real broker on loopback.

One process publishes every run, a connection each. Its readings are synthetic, so that the
figures are those of MQTT and the dashboard alone. Their `time` is the machine's monotonic clock.
"""

import asyncio
import itertools
import math
import multiprocessing
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from monitor.config import Settings, load_settings
from monitor.dashboard.app import Dashboard
from monitor.dashboard.state.scene import Scene
from monitor.outputs.mqtt.output import MqttOutput
from monitor.records import Reading, Record, Status, Transition
from monitor.transport.mqtt.source import MqttSource
from scripts.benchmarks.harness import Row
from tests.dashboard.support import Driver
from tests.support import make_reading, wait_for
from tests.transport.mqtt.brokers import BrokerProcess

CYCLE_SECONDS = 0.1
STEADY_SECONDS = 15


def serve(url: str, runs: int) -> None:
    """Ten cycles a second of every run, each changing level about every two seconds."""
    output = MqttOutput(load_settings(overrides={"mqtt.url": url}), print)
    levels, changes, start = {}, defaultdict(itertools.count), time.monotonic()
    for cycle in itertools.count():
        for index in range(runs):
            run, phi = f"run-{index:03}", 0.5 + 0.4 * math.sin(cycle / 20 + index)
            reading = make_reading(
                cycle, phi, run=run, time=time.monotonic(), scalars={"loss": 1.0}
            )
            output.write(reading)
            before, levels[run] = levels.get(run, reading.level), reading.level
            if before != reading.level:
                change = {"before": before, "after": reading.level, "step": next(changes[run])}
                output.write(Transition(**reading.stamp(), **change, phi_ema=phi))
            if cycle % 2:
                output.write(Status(run=run, state="live", received=cycle, rate=10.0))
        time.sleep(max(0, start + (cycle + 1) * CYCLE_SECONDS - time.monotonic()))


class Counted(MqttSource):
    """Notes what the dashboard takes, and when."""

    def __init__(self, url: str) -> None:
        super().__init__(url, Settings())
        self.readings = 0
        self.delays: list[float] = []
        self.steps: dict[str, list[int]] = defaultdict(list)
        self.states: dict[str, str] = {}

    def poll(self, timeout: float = 0.0) -> list[Record]:
        records = super().poll(timeout)
        for record in records:
            self.readings += isinstance(record, Reading)
            if isinstance(record, Transition):
                self.delays.append(time.monotonic() - record.time)
                self.steps[record.run].append(record.step)
            elif isinstance(record, Status) and record.run:
                self.states[record.run] = record.state
        return records

    def count(self, state: str) -> int:
        return list(self.states.values()).count(state)

    def faults(self) -> int:
        """Transitions that were missing, doubled or out of order: each run numbers its own."""
        pairs = [pair for steps in self.steps.values() for pair in itertools.pairwise(steps)]
        return sum(later != earlier + 1 for earlier, later in pairs)


def cpu(*processes: psutil.Process) -> np.ndarray:
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


async def watch(url: str, runs: int, node: psutil.Process) -> AsyncIterator[tuple]:
    start = time.monotonic()
    with closing(Counted(url)) as source:
        scene = Scene(source)
        async with Dashboard(scene).run_test(size=(200, 60)) as pilot:
            screen = Driver(pilot)
            await screen.until(lambda: len(scene.store.tracks) == source.count("live") == runs)
            await screen.see(f"{runs} by name", "overview")
            yield "joining, until all are in the overview", time.monotonic() - start, "s"

            source.readings, source.delays = 0, []
            before, start = cpu(psutil.Process(), node), time.monotonic()
            await asyncio.sleep(STEADY_SECONDS)
            span = time.monotonic() - start
            used = 100 * (cpu(psutil.Process(), node) - before) / span
            delay = 1000 * np.quantile(source.delays, 0.99)
            yield "readings shown", source.readings / span, "a second"
            yield f"p99 delay of {len(source.delays):,} transitions", delay, "ms"
            yield "transitions lost, doubled or out of order", source.faults(), "", 0
            yield "the watcher's CPU", used[0], "% of a core"
            yield "the watcher's memory", psutil.Process().memory_info().rss / 1e6, "MB"
            yield "the publisher's CPU", used[1], "% of a core"

            start = time.monotonic()
            node.kill()
            await screen.until(lambda: source.count("stalled") == runs)
            yield "from killing the consumer until all say so", time.monotonic() - start, "s"


async def rows(runs: int, kind: str) -> list[Row]:
    with ExitStack() as stack:
        broker = BrokerProcess(Path(stack.enter_context(tempfile.TemporaryDirectory())), kind=kind)
        stack.callback(broker.start().kill)
        node = multiprocessing.get_context("spawn").Process(target=serve, args=(broker.url, runs))
        node.start()
        stack.callback(node.join)
        stack.callback(node.kill)
        with closing(Counted(broker.url)) as early:
            wait_for(lambda: early.poll(0.1) and early.count("live") == runs)
        figures = [figure async for figure in watch(broker.url, runs, psutil.Process(node.pid))]
    return [Row(f"{runs} runs: {what}", *rest, note=kind) for what, *rest in figures]


def run() -> Iterator[Row]:
    kind = "mosquitto" if shutil.which("mosquitto") else "amqtt"
    for runs in (20, 200):
        yield from asyncio.run(rows(runs, kind))
