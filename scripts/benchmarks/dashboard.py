"""The dashboard in a pseudo-terminal, in a process of its own, with a million cycles of history.

The readings are synthetic, so that the figures are the dashboard's alone. A redraw's cost is the
process's CPU time from one poll to the next: all panes, Textual and the escape sequences.
"""

import multiprocessing
import os
import pty
import resource
import select
import signal
import statistics
import sys
import termios
import time
from collections.abc import Iterator
from itertools import pairwise
from multiprocessing.connection import Connection

import numpy as np

from monitor.config import Settings
from monitor.records import (
    Block,
    Detail,
    Level,
    Reading,
    Record,
    Status,
    StreamKey,
    Transition,
)
from monitor.signals import SIGNALS
from monitor.source import Source
from scripts.benchmarks.harness import Row

WINDOW = 64
LEVELS = list(Level)


class Synthetic(Source):
    """Takes orders from the benchmark, and answers with the CPU time at each redraw since."""

    def __init__(self, orders: Connection) -> None:
        super().__init__(Settings())
        self.orders = orders
        self.backlog, self.rate, self.runs, self.shape = 0, 0.0, 1, (12, 12)
        self.sent, self.due, self.polled = 0, 0.0, time.monotonic()
        self.clocks: list[float] = []
        rng = np.random.default_rng(0)
        self.noise = rng.random(1 << 16, np.float32)
        maps = np.tril(rng.random((WINDOW, WINDOW)) ** 16) + np.eye(WINDOW, k=-1)
        self.window = (maps / maps.sum(1, keepdims=True).clip(1)).astype(np.float16)

    def poll(self, timeout: float = 0.0) -> list[Record]:
        if not self.backlog and self.orders.poll():
            vars(self).update(self.orders.recv())
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.orders.send((self.clocks, time.process_time(), memory))
            self.clocks = []
        now = time.monotonic()
        if self.backlog:
            count = min(self.backlog, 10_000)
            self.backlog -= count
        elif now - self.polled < 0.05:
            return []
        else:
            self.due += self.rate * min(now - self.polled, 0.2)
            count, self.due = int(self.due), self.due % 1
            self.clocks.append(time.process_time())
        self.polled = now
        records = [record for _ in range(count) for record in self.next_cycle()]
        return [*records, Status(run="run0", state="live", rate=self.rate)] if count else []

    def next_cycle(self) -> Iterator[Record]:
        cycle = self.sent = self.sent + 1
        rank, jitter = cycle // 1000 % 4, cycle * 7919 % 101 / 1010
        stamp = {"run": f"run{cycle % self.runs}", "stream": "decoder", "time": cycle / 1000}
        phi = 0.15 + 0.2 * rank + jitter
        yield Reading(
            **stamp,
            cycle=cycle,
            tokens=WINDOW,
            nats=phi,
            phi=phi + jitter / 2,
            phi_ema=phi,
            dphi_dt=jitter - 0.05,
            level=LEVELS[rank],
            ei=phi,
            entropy=1 - phi,
            scalars={"loss": 2 - phi},
        )
        if not cycle % 1000:
            before, after = LEVELS[rank - 1], LEVELS[rank]
            yield Transition(**stamp, cycle=cycle, before=before, after=after, phi_ema=phi)

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None = None
    ) -> dict[int, Detail]:
        layers, heads = self.shape
        names = tuple(f"h.{layer}" for layer in range(layers))
        words = tuple(f" w{index}" for index in range(WINDOW))
        side = np.arange(WINDOW) < WINDOW // 2

        def detail(cycle: int) -> Detail:
            values = self.noise[cycle % 997 :][: layers * heads]
            return Detail(
                layers=names,
                heads=(heads,) * layers,
                per_head=dict.fromkeys(SIGNALS, values),
                per_layer=values[:layers],
                start=cycle,
                side=side,
                binding=values[:WINDOW],
                tokens=words,
            )

        return {cycle: detail(cycle) for cycle in range(first, last + 1)}

    def maps(self, key: StreamKey, cycle: int, request: str | None = None) -> Block:
        heads = self.shape[0] * self.shape[1]
        rows = np.broadcast_to(np.roll(self.window, cycle, 1), (heads, WINDOW, WINDOW))
        return Block(rows=rows, sink=rows[:, :, 0], end=cycle + WINDOW)


def show(terminal: str, orders: Connection) -> None:
    from monitor.dashboard import run_dashboard

    descriptor = os.open(terminal, os.O_RDWR)
    for standard in range(3):
        os.dup2(descriptor, standard)
    os.environ.update(TERM="xterm-256color", COLORTERM="truecolor")
    sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115  multiprocessing closed the original.
    run_dashboard(Synthetic(orders))


class Session:
    """The other end of the terminal."""

    def __init__(self) -> None:
        self.terminal, self.inner = pty.openpty()
        termios.tcsetwinsize(self.terminal, (24, 80))
        spawn = multiprocessing.get_context("spawn")
        self.orders, theirs = spawn.Pipe()
        self.process = spawn.Process(target=show, args=(os.ttyname(self.inner), theirs))
        self.process.start()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        os.close(self.terminal)
        os.close(self.inner)

    def read(self, seconds: float, until: bytes | None = None) -> None:
        deadline, seen = time.monotonic() + seconds, b""
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.terminal], [], [], left)[0]:
                seen = seen[-64:] + os.read(self.terminal, 1 << 16)
                if until and until in seen:
                    return
        if until or not self.process.is_alive():
            raise RuntimeError(f"the dashboard did not answer: {seen!r}")

    def order(self, **changes: object) -> tuple[list[float], float, int]:
        """Returns, once any backlog is in, the clocks since the last order, CPU time and memory."""
        self.orders.send(changes)
        while not self.orders.poll():
            self.read(0.01)
        return self.orders.recv()

    def resize(self, columns: int, rows: int) -> None:
        termios.tcsetwinsize(self.terminal, (rows, columns))
        os.kill(self.process.pid, signal.SIGWINCH)

    def redraw(self, what: str, **changes: object) -> Row:
        self.order(**changes)
        self.read(1)
        self.order()
        self.read(3)
        costs = [1000 * (after - before) for before, after in pairwise(self.order()[0])]
        note = f"median of {len(costs)}; the worst took {max(costs):.1f} ms"
        return Row(f"Redraw, {what}", statistics.median(costs), "ms", at_most=16, note=note)

    def keys(self, what: str) -> Row:
        waits = []
        for index in range(60):
            self.read(0.03 + 0.007 * (index % 11))  # So that keys meet every phase of the tick.
            key, answer = (b"\x1b[F", b"FOLLOWING") if index % 2 else (b"\x1b[D", b"PAUSED")
            start = time.perf_counter()
            os.write(self.terminal, key)
            self.read(10, answer)
            waits.append(1000 * (time.perf_counter() - start))
        note = (
            f"median {statistics.median(waits):.0f} ms; from the key to its bytes on the terminal"
        )
        return Row(f"Slowest of 60 keys, {what}", max(waits), "ms", at_most=50, note=note)

    def idle(self) -> Row:
        self.order(rate=0)
        self.read(1)
        cpu, start = self.order()[1], time.monotonic()
        self.read(5)
        share = (self.order()[1] - cpu) / (time.monotonic() - start)
        return Row("Idle screen, 200×60", 100 * share, "% of a core", at_most=2)


def run() -> Iterator[Row]:
    session = Session()
    try:
        yield session.redraw("1,000 cycles, 80×24", backlog=1000, rate=20)
        session.order(backlog=1_000_000)
        for columns, rows in (80, 24), (120, 36), (200, 60):
            session.resize(columns, rows)
            yield session.redraw(f"a million cycles, {columns}×{rows}")
        yield session.redraw("a million cycles, 200×60, 80 × 64 heads", shape=(80, 64))
        session.order(shape=(12, 12), rate=1000)
        yield session.keys("1,000 readings a second, 200×60")
        yield session.idle()

        session.order(backlog=400_000)
        before = session.order(backlog=1_000_000)[2]
        after = session.order()[2]
        note = f"{after / (1 << 20 if sys.platform == 'darwin' else 1 << 10):,.0f} MB at the peak"
        yield Row("Memory, 2.4 against 1.4 million cycles", after / before, "×", 1.05, note=note)

        os.write(session.terminal, b"a")
        yield session.redraw("overview of 200 runs at 5 readings a second", runs=200, rate=1000)
    finally:
        session.close()
