"""The measures over time, the live pane's share of a core, and `analyze` from start to finish."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import combinations, count, islice
from pathlib import Path

import antropy
import numpy as np
import psutil
import torch

from monitor import measures
from monitor.analysis.findings import analyse
from monitor.analysis.wording import verdict
from monitor.config import Settings
from monitor.consumer.dynamics import RECENT, SlowMeasures
from monitor.consumer.engine import Engine
from monitor.recording.write.recorder import Recorder
from scripts.benchmarks.harness import Row, seconds
from tests.analysis.runs import quietly, readings_of, subject_of
from tests.measures.processes import overlapping
from tests.support import make_frame, random_maps

_LATTICE = np.linalg.inv([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1]])


def run() -> Iterator[Row]:
    yield from _decomposition()
    yield from _complexity()
    yield from _false_marks()
    yield from _live()
    with tempfile.TemporaryDirectory() as folder:
        yield from _analyze(Path(folder))


def _plain_atoms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One pair as plain NumPy would have it: one covariance, and each determinant taken once."""
    covariance = np.cov([x[:-1], y[:-1], x[1:], y[1:]])

    def entropy(variables: list[int]) -> float:
        return np.linalg.slogdet(covariance[np.ix_(variables, variables)])[1] / 2

    pasts = [(each, entropy(each)) for each in ([0], [1], [0, 1])]
    futures = [(each, entropy(each)) for each in ([2], [3], [2, 3])]
    redundancy = np.empty((4, 4))
    redundancy[1:, 1:] = [[h + g - entropy(a + b) for b, g in futures] for a, h in pasts]
    redundancy[0, 1:] = redundancy[1:3, 1:].min(0)
    redundancy[:, 0] = redundancy[:, 1:3].min(1)
    return _LATTICE @ redundancy @ _LATTICE.T


def _decomposition() -> Iterator[Row]:
    series = overlapping((32, 1000))

    def plain() -> list[np.ndarray]:
        return [_plain_atoms(x, y) for x, y in combinations(series, 2)]

    atoms = np.transpose(list(measures.phiid_pairs(series).atoms.values()))
    np.testing.assert_allclose(atoms, np.reshape(plain(), (-1, 16)), atol=1e-9)
    ours, theirs = seconds(lambda: measures.phiid_pairs(series), repeat=51), seconds(plain)
    note = "the target is a twentieth of phyid's 1.7 s, which was not timed in this run"
    yield Row("ΦID, 496 pairs of 1,000 samples", 1e3 * ours, "ms", at_most=85, note=note)
    note = f"a NumPy loop over pairs takes {1e3 * theirs:.0f} ms, for the same atoms"
    yield Row("ΦID against a plain loop", theirs / ours, "×", at_least=20, note=note)
    discrete = seconds(lambda: measures.phiid_pairs(series, kind="discrete"))
    yield Row("Discrete ΦID, 496 pairs of 1,000 samples", 1e3 * discrete, "ms")
    large = overlapping((144, 10_000))
    took = seconds(lambda: measures.phiid_pairs(large), repeat=3)
    yield Row("ΦID, 10,296 pairs of 10,000 samples", 1e3 * took, "ms")
    parts = overlapping((64, 1000))
    took = seconds(lambda: measures.emergence_criteria(parts, parts.mean(0)))
    yield Row("Ψ, Δ and Γ, 64 series of 1,000 samples", 1e3 * took, "ms")


def _complexity() -> Iterator[Row]:
    for samples, repeat in ((1000, 51), (100_000, 3)):
        series = np.random.default_rng(0).normal(size=samples)

        def peer(series: np.ndarray = series) -> float:
            return antropy.lziv_complexity((series > np.median(series)).astype(int), normalize=True)

        np.testing.assert_allclose(measures.lempel_ziv(series).value, peer())
        ours = seconds(lambda series=series: measures.lempel_ziv(series), repeat=repeat)
        theirs = seconds(peer, repeat=repeat)
        note = f"{1e3 * ours:.3g} ms against {1e3 * theirs:.3g} ms, compiling not counted"
        yield Row(f"Lempel–Ziv against antropy, {samples:,} samples", theirs / ours, "×", note=note)


def _false_marks() -> Iterator[Row]:
    """How often the report marks a value of six independent series as outside its baseline."""
    cases = {
        "white noise": (1, None),
        "sliding windows": (32, None),
        "sliding windows, with a gap every 32": (32, torch.arange(256) // 32),
    }
    for what, (window, segments) in cases.items():
        subjects = (subject_of(overlapping((6, 256), window, s), segments) for s in range(30))
        marks = [verdict(row) for each in subjects for row in analyse(each, quietly).measures]
        share = 100 * (1 - marks.count("within") / len(marks))
        yield Row(f"False marks, {what}", share, "%", note=f"of {len(marks)} values")


def _live() -> Iterator[Row]:
    """The pane on readings of GPT-2's shape, beside a thread that measures Φ without a pause."""
    engine, maps = Engine(Settings(device="cpu")), random_maps(144, 64)
    frames = (make_frame(maps, cycle) for cycle in count())
    readings = readings_of(0.5 + 0.05 * overlapping((12, 12, 20_000)))

    def cycle() -> float:
        frame = next(frames)
        return seconds(lambda: engine.process([frame]), repeat=1, warm_up=False)

    alone, beside, tables = [cycle() for _ in range(400)], [], []
    with closing(SlowMeasures(lambda _: tables.append(time.perf_counter()))) as slow:
        for reading in islice(readings, RECENT):
            slow.write(reading)
        began, others = time.perf_counter(), time.process_time() - time.thread_time()
        while len(tables) < 3:
            beside.append(cycle())
            slow.write(next(readings))
        others = time.process_time() - time.thread_time() - others
        share = others / (time.perf_counter() - began)
    yield Row("Slow pane, share of a core", 100 * share, "%", at_most=3, note="144 heads")
    yield Row("Slow pane, time between tables", float(np.diff(tables).mean()), "s")
    for percentile in (50, 99):
        with_pane, without = (1e3 * np.percentile(each, percentile) for each in (beside, alone))
        note = f"{without:.3g} ms without it"
        yield Row(f"A reading beside the slow pane, p{percentile}", with_pane, "ms", note=note)


def _analyze(folder: Path) -> Iterator[Row]:
    for cycles in (500, 100_000):
        path = folder / f"{cycles}.mcap"
        heads = (0.5 + 0.05 * overlapping((12, 12, cycles))).astype(np.float32)
        with closing(Recorder(path, Settings(), readings_only=True, emit=print)) as recorder:
            for reading in readings_of(heads):
                recorder.write(reading)
        yield _timed(f"{cycles:,} readings of 144 heads", path)
    table = folder / "series.csv"
    np.savetxt(table, overlapping((8, 500_000)).T, "%.5f", ",")
    yield _timed("a CSV of 500,000 rows by 8", table)


def _timed(what: str, path: Path) -> Row:
    """The whole command, imports included."""
    command = [sys.executable, "-m", "monitor", "analyze", path, "-o", path.with_suffix(".html")]
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    assert child.returncode == 0
    note = f"with the page; at most {peak / 1e6:.0f} MB"
    return Row(f"`analyze`, {what}", time.perf_counter() - began, "s", note=note)
