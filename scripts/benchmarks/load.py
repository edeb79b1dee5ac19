"""Producers in processes of their own, against one `phi-monitor watch --json`, on this machine."""

import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monitor.config import Settings
from monitor.records import Block, Frame
from monitor.transport.zmq.sender import Sender
from scripts.benchmarks.harness import Row
from tests.support import PHI_MONITOR, random_maps

SECONDS = 6
TINY = (2, 8)
GPT2 = (144, 64)
LATENCY_BOUND = 2 * Settings().max_latency

Record = dict[str, Any]


class Plan(NamedTuple):
    """What each producer sends. With no `rate`, it sends as fast as the consumer measures."""

    shape: tuple[int, int]
    cycles: int
    rate: float | None = None


def frame_of(sender: Sender, cycle: int, rows: np.ndarray) -> Frame:
    heads, tokens, _ = rows.shape
    return Frame(
        run=sender.run,
        stream="decoder",
        cycle=cycle,
        time=sender.now(),
        producer=sender.producer,
        blocks=(Block(rows=rows, sink=rows[:, :, 0], end=tokens),),
        layers=("layer0",),
        heads=(heads,),
        window=tokens,
        scalars={"sent": time.time()},
    )


def produce(name: str, folder: str, plan: Plan, everyone: Any) -> None:
    maps = [random_maps(*plan.shape, seed=seed).astype(np.float16) for seed in range(8)]
    with Sender(name, Settings(runtime_dir=folder, lossless=plan.rate is None)) as sender:
        while not sender.watched:
            time.sleep(0.05)
        everyone.wait()
        start = sender.now()
        for cycle in range(plan.cycles):
            if plan.rate and (early := start + cycle / plan.rate - sender.now()) > 0:
                time.sleep(early)
            sender.send(frame_of(sender, cycle, maps[cycle % len(maps)]))


@contextmanager
def watching(folder: str, *names: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [*PHI_MONITOR, "watch", "--json", "--device", "cpu", *names]
    environment = os.environ | {"PHI_MONITOR_RUNTIME_DIR": folder}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as watch:
        try:
            yield watch
        finally:
            watch.kill()


@contextmanager
def loaded(plan: Plan, producers: int = 1) -> Iterator[tuple[int, Iterator[Record]]]:
    """The consumer's process id, and its records, each with the time that it was `printed`."""
    names = [f"run{index}" for index in range(producers)]
    context = multiprocessing.get_context("fork")
    everyone = context.Barrier(producers)
    with tempfile.TemporaryDirectory(prefix="phi-") as folder, ExitStack() as stack:
        for name in names:
            worker = context.Process(target=produce, args=(name, folder, plan, everyone))
            worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        watch = stack.enter_context(watching(folder, *names))
        yield watch.pid, (json.loads(line) | {"printed": time.time()} for line in watch.stdout)


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def capacity(shape: tuple[int, int], cycles: int) -> float:
    """The readings a second that the consumer can keep up."""
    with loaded(Plan(shape, cycles)) as (_, records):
        times = [record["printed"] for record in records if record["type"] == "reading"]
    settled = times[len(times) // 5 :]
    return (len(settled) - 1) / (settled[-1] - settled[0])


def trial(what: str, shape: tuple[int, int], rate: float, producers: int) -> Iterator[Row]:
    """`rate` frames a second in all, shared evenly among the producers."""
    plan = Plan(shape, round(SECONDS * rate / producers), rate / producers)
    with loaded(plan, producers) as (_, lines):
        records = list(lines)
    readings = [record for record in records if record["type"] == "reading"]
    totals: Counter[str] = Counter()
    for record in records:
        if record["type"] == "status" and record["state"] == "ended":
            totals.update({name: record[name] for name in ("received", "dropped", "skipped")})
    sent = plan.cycles * producers
    latencies = [reading["printed"] - reading["scalars"]["sent"] for reading in readings]
    span = np.ptp([reading["scalars"]["sent"] for reading in readings])
    yield Row(
        f"{what}: latency, p99",
        float(np.percentile(latencies, 99)),
        "s",
        at_most=LATENCY_BOUND,
        note=f"{sent / span:,.0f} frames a second sent, of {rate:,.0f} planned",
    )
    yield Row(
        f"{what}: unaccounted for",
        abs(sent - totals["received"] - totals["dropped"]),
        "frames",
        at_most=0,
        note=f"{sent:,} sent, " + ", ".join(f"{n:,} {name}" for name, n in totals.items()),
    )
    if producers > 1:
        served = Counter(reading["run"] for reading in readings)
        counts = [served[f"run{index}"] for index in range(producers)]
        note = f"{min(counts):,} and {max(counts):,} readings"
        yield Row(
            f"{what}: least served / most served", min(counts) / max(counts), "", None, 0.8, note
        )


def stalled(senders: int) -> Iterator[Row]:
    """What a monitor under SIGSTOP costs this process, as the host of several models."""
    rows = np.zeros((*GPT2, GPT2[1]), np.float16)
    with tempfile.TemporaryDirectory(prefix="phi-") as folder, watching(folder, "host") as watch:
        hosts = [Sender("host", Settings(runtime_dir=folder)) for _ in range(senders)]
        while not all(host.watched for host in hosts):
            time.sleep(0.05)
        watch.send_signal(signal.SIGSTOP)
        before = resident_mib(os.getpid())
        for cycle in range(2000):
            hosts[0].send(frame_of(hosts[0], cycle, rows))
        growth = resident_mib(os.getpid()) - before
        start = time.perf_counter()
        for host in hosts:
            host.close()
        delay = time.perf_counter() - start
    yield Row("Stopped monitor: the host's growth over 2.4 GB of frames", growth, "MiB", 40)
    yield Row(f"Stopped monitor: closing {senders} producers in one process", delay, "s", 1)


def run() -> Iterator[Row]:
    tiny, gpt2 = capacity(TINY, 2000), capacity(GPT2, 300)
    yield Row("One consumer, 2 heads × 8 tokens", tiny, "readings/s")
    yield Row("One consumer, 144 heads × 64 tokens", gpt2, "readings/s")
    yield from trial("32 producers, half the consumer's capacity", TINY, tiny / 2, 32)
    yield from trial("32 producers, 3× its capacity", TINY, 3 * tiny, 32)
    yield from trial("One producer, 10× its capacity, 2 × 8", TINY, 10 * tiny, 1)
    yield from trial("One producer, 10× its capacity, 144 × 64", GPT2, 10 * gpt2, 1)
    yield from stalled(senders=3)
