"""What an attached program pays for a monitor that is absent, stopped or killed.

The program is a process of its own, with default settings and frames of GPT-2's size. The fault
comes once it has run for a while, and its speed and memory are compared before and after.
"""

import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

from scripts.benchmarks.harness import Row
from scripts.benchmarks.load import watching

HOST = """
import psutil, sys, time, torch, monitor

layer = torch.nn.TransformerEncoderLayer(384, 12, dropout=0, batch_first=True)
model, x = torch.nn.TransformerEncoder(layer, 12), torch.randn(1, 64, 384)
handle = monitor.attach(model, name="host", runtime_dir=sys.argv[1])
handle.wait(float(sys.argv[2]))
for seconds in (3, 10, 30):
    start, steps = time.monotonic(), 0
    while time.monotonic() < start + seconds:
        model(x)
        steps += 1
    memory = psutil.Process().memory_info().rss / 2**20
    print((time.monotonic() - start) / steps, memory, flush=True)
"""


def suffer(folder: str, monitor: subprocess.Popen[bytes] | None, fault: int) -> list[float]:
    """The ratio of step times, the MiB gained, and the seconds from the last step to the exit."""
    command = [sys.executable, "-c", HOST, folder, "60" if monitor else "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        assert host.stdout
        host.stdout.readline()
        step, memory = map(float, host.stdout.readline().split())
        if monitor:
            monitor.send_signal(fault)
        later_step, later_memory = map(float, host.stdout.readline().split())
        start = time.monotonic()
    assert host.returncode == 0
    return [later_step / step, later_memory - memory, time.monotonic() - start]


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="phi-") as folder:
        results = {"Absent": suffer(folder, None, 0)}
        for name, fault in ("Stopped", signal.SIGSTOP), ("Killed", signal.SIGKILL):
            with watching(folder, "host") as monitor:
                assert monitor.stdout
                threading.Thread(target=monitor.stdout.read, daemon=True).start()
                results[name] = suffer(folder, monitor, fault)
    for name, (ratio, growth, leaving) in results.items():
        yield Row(f"{name} monitor: a step's time, against before", ratio, "×", 1.05)
        yield Row(f"{name} monitor: growth in 30 s", growth, "MiB", 40)
        if name != "Absent":
            delay = leaving - results["Absent"][2]
            yield Row(f"{name} monitor: the exit, later than with none", delay, "s", 1)
