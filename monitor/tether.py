"""Runs one of phi-monitor's own child processes, so that it ends when its parent does."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec

from monitor.errors import MonitorError

T = TypeVar("T")


def child_command(module: str, job: msgspec.Struct) -> list[str]:
    """The command that runs `module`, which hands its work to `run_child`."""
    # -P keeps a `monitor.py` in the current folder from standing in for this package.
    return [sys.executable, "-P", "-m", module, msgspec.json.encode(job).decode()]


def run_child(work: Callable[[T], None], job_type: type[T]) -> None:
    """Do the job in this process's one argument, until it is done or the parent has gone."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is a normal way to end it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(msgspec.json.decode(sys.argv[1], type=job_type))
    except MonitorError as error:
        sys.exit(f"Error: {error}")


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent holds this pipe open, and never writes to it.
    os.kill(os.getpid(), signal.SIGTERM)
