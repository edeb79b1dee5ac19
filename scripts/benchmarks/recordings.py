"""What recording costs, and how reading scales, on GPT-2's own maps. Needs 2 GB of disk."""

import os
import pty
import re
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

import monitor
from monitor.config import Settings
from monitor.recording import Recording
from monitor.recording.write import writer_thread
from monitor.recording.write.recorder import Recorder
from monitor.records import Frame, Keyframe, Reading
from monitor.replay.source import ReplaySource
from scripts.benchmarks.harness import Row, seconds
from tests.support import PHI_MONITOR, decode_frames

GIGABYTE = 10**9
Cycle = tuple[Frame, Reading]

# A child inherits its parent's ru_maxrss, so it reports its own peak instead.
WITH_PEAK = """
import atexit, re, sys
from monitor.cli import main
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
main()
"""


UNTIL_KILLED = """
import itertools, sys, time
from monitor.config import Settings
from monitor.recording.write.recorder import Recorder
from tests.support import make_frame, make_reading, random_maps
recorder, maps = Recorder(sys.argv[1], Settings(), force=True, emit=print), random_maps(144, 64)
for cycle in itertools.count():
    recorder.write(make_frame(maps, cycle))
    recorder.write(make_reading(cycle, time=time.time()))
    print(flush=True)
    time.sleep(0.05)
"""


def gpt2_cycles() -> tuple[list[Cycle], list[Cycle]]:
    """Measured cycles of GPT-2 on prose: as decode rows, and as whole training windows."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    from monitor.consumer.engine import Engine
    from monitor.window import Assembler

    name, text = "openai-community/gpt2", Path("tests/data/prose.txt").read_text()
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[:, :320]
    with torch.no_grad():
        model = AutoModel.from_pretrained(name, attn_implementation="eager")
        maps = torch.cat(model(ids, output_attentions=True).attentions).flatten(0, 1).numpy()
    layers = tuple(f"h.{number}.attn" for number in range(12))
    frames = list(decode_frames(maps, 64, prompt=64, layers=layers, heads=(12,) * 12))
    readings = [each for each in Engine(Settings()).process(frames) if isinstance(each, Reading)]
    windows = list(map(Assembler().add, frames))
    return list(zip(frames, readings, strict=True))[:256], list(
        zip(windows, readings, strict=True)
    )[::32]


def repeated(cycles: list[Cycle], count: int) -> Iterator[Cycle]:
    for number in range(count):
        frame, reading = cycles[number % len(cycles)]
        place = {"cycle": number, "time": number / 20}
        yield replace(frame, seq=number, **place), replace(reading, **place)


def record(path: Path, cycles: Iterable[Cycle], **options: bool) -> Path:
    recorder = Recorder(path, Settings(), force=True, emit=print, **options)
    for frame, reading in cycles:
        recorder.write(Keyframe(frame, {}) if recorder.needs_keyframe(frame.key) else frame)
        recorder.write(reading)
    recorder.close()
    return path


def cost(what: str, path: Path, cycles: list[Cycle], count: int) -> Iterator[Row]:
    caller, whole = time.thread_time(), time.process_time()
    record(path, repeated(cycles, count))
    caller, whole = time.thread_time() - caller, time.process_time() - whole
    note = f"{1e3 * caller / count:.2f} ms of it on the consumer's thread"
    yield Row(f"CPU to record {what}", 1e3 * whole / count, "ms", note=note)
    yield Row(f"File growth for {what}", path.stat().st_size / count / 1e3, "kB")


def lost_to_sigkill(path: Path, cycles: int) -> float:
    """Seconds between the last reading in the file and the kill, which comes after `cycles`."""
    arguments = [sys.executable, "-c", UNTIL_KILLED, path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as writer:
        writer.stdout.read(cycles)
        killed = time.time()
        writer.kill()
    return killed - max(each.time for each in Recording([path], tell=lambda _: None).readings())


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak MiB of one command."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def tenfold(what: str, small: Path, large: Path, *arguments: object) -> Iterator[Row]:
    (short, little), (long, much) = (command(*arguments, path) for path in (small, large))
    note = f"{short:.2f} s and {long:.2f} s"
    yield Row(f"{what}: time", long / short, "×", at_most=11, note=note)
    note = f"{little:.0f} MiB and {much:.0f} MiB"
    yield Row(f"{what}: peak memory", much / little, "×", at_most=1.1, note=note)


def first_screen(path: Path) -> float:
    """Seconds from starting `replay` on a terminal until a reading is on the screen."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    start, shown = time.perf_counter(), b""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([*PHI_MONITOR, "replay", path], **streams) as replay:
        os.close(terminal)
        try:
            while not re.search(rb"raw 0\.\d", re.sub(rb"\x1b\[[\d;]*m", b"", shown)):
                shown += os.read(screen, 1 << 16)
            return time.perf_counter() - start
        finally:
            replay.kill()
            os.close(screen)


def access(what: str, path: Path) -> Iterator[Row]:
    ((key, extent),) = monitor.open(path).extents.items()
    source = ReplaySource(monitor.open(path))
    places = iter(np.random.default_rng(0).integers(extent.last, size=8).tolist())

    def seek() -> None:
        source.seek(key, cycle := next(places))
        source.poll()
        source.details(key, cycle, cycle)
        source.maps(key, cycle)

    note = f"{path.stat().st_size / GIGABYTE:.2f} GB, {extent.readings:,} cycles"
    yield Row(f"Open {what}", seconds(lambda: monitor.open(path)), "s", at_most=0.3, note=note)
    yield Row(f"Seek in {what}", seconds(seek), "s", at_most=0.3, note="with details and maps")


def run() -> Iterator[Row]:
    decoding, training = gpt2_cycles()
    with tempfile.TemporaryDirectory() as folder:
        small, large, out = (Path(folder, name) for name in ("small.mcap", "large.mcap", "out"))
        lost = max(lost_to_sigkill(small, cycles) for cycles in range(20, 30, 2))
        yield Row("Lost to SIGKILL", lost, "s", at_most=1, note="the worst of five, at 20 frames/s")
        record(small, repeated(decoding, 512))
        for what, *arguments in (
            ("`replay --recompute`", "replay", "--recompute"),
            ("`export --maps`", "export", "--maps", "-o", out.with_suffix(".npz")),
        ):
            took, peak = command(*arguments, small)
            yield Row(f"{what}, 512 cycles of GPT-2", took, "s", note=f"{peak:.0f} MiB at most")
        out.with_suffix(".npz").unlink()
        yield from cost("a decoded token of GPT-2", small, decoding, 4_500)
        yield from cost("a training step of GPT-2", large, training, 1_850)
        yield from access("1 GB of training", large)
        large.unlink()
        record(large, repeated(decoding, 45_000))
        yield from access("1 GB of decoding", large)
        screens = sorted(first_screen(large) for _ in range(3))
        yield Row("First screen of `replay`, 1 GB", screens[1], "s", at_most=1)
        for name, *flags in (
            ("replay", "--json"),
            ("info", "--verify"),
            ("export", "--force", "-o", out.with_suffix(".csv")),
            ("export", "--force", "-o", out.with_suffix(".jsonl")),
            ("export", "--force", "-o", out.with_suffix(".npz")),
        ):
            what = f"`{name}` {getattr(flags[-1], 'suffix', flags[-1])}, 1 GB against 0.1 GB"
            yield from tenfold(what, small, large, name, *flags)
        os.truncate(large, large.stat().st_size * 9 // 10)
        opening = seconds(lambda: Recording([large], tell=lambda problem: None), repeat=3)
        yield Row("Open 0.9 GB that was cut short", opening, "s")
        large.unlink()
        # The most chunks for its size: a slow run, of which each sync finds a few readings.
        with patch.object(writer_thread, "CHUNK_BYTES", (1 << 20, 1 << 20, 2_500)):
            record(large, repeated(decoding, 225_000), readings_only=True)
        yield from access("1 GB of readings only", large)
