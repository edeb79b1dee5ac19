"""Judges each type in a process of its own, so that a crash or a hang costs only that type."""

import multiprocessing
import resource
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from scripts.sweeping.judge import judge
from scripts.sweeping.specimens import describe
from scripts.sweeping.verdicts import Result, Verdict

_MEMORY_BYTES = 6 << 30


def judge_all(model_types: list[str], jobs: int, seconds: int) -> Iterator[Result]:
    """In the order that they finish."""
    context = multiprocessing.get_context("fork")
    waiting = model_types[::-1]
    running: dict[Connection, tuple[str, BaseProcess]] = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            model_type = waiting.pop()
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(model_type, seconds, writer), daemon=True)
            process.start()
            writer.close()
            running[reader] = model_type, process
        for reader in wait(list(running)):
            yield _collect(reader, *running.pop(reader))


def _work(model_type: str, seconds: int, writer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.alarm(seconds)
    try:
        writer.send(judge(model_type))
    except Exception as error:
        writer.send(Result(model_type, Verdict.CRASHED, describe(error)))


def _collect(reader: Connection, model_type: str, process: BaseProcess) -> Result:
    with reader:
        try:
            return reader.recv()
        except EOFError:
            process.join()
            if process.exitcode == -signal.SIGALRM:
                return Result(model_type, Verdict.CRASHED, "it ran out of time")
            return Result(model_type, Verdict.CRASHED, f"it exited with {process.exitcode}")
        finally:
            process.join()
