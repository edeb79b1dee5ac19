"""Times a program against itself, finely enough to show a difference of 1%.

That is less than a machine drifts, so two forks of one process take turns on one core, step by
step, with the same weights in memory. One fork never attaches. Each fork's heap falls differently,
which is worth a few tenths of a percent, so the duel is held several times.
"""

import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Pause = Callable[[], None]
Work = Callable[[Pause], object]
"""A program that pauses before each step, and once more after the last."""
Variant = Callable[[], AbstractContextManager[Any]]

_FORKS = multiprocessing.get_context("fork")


class Result(NamedTuple):
    step: float
    """The seconds of a plain step."""
    added: float
    """The median over groups of steps of the mean seconds that the variant adds to one."""
    error: float
    """The standard error of `added`, from the spread of the duels."""


def duel(work: Work, variant: Variant, *, duels: int, group: int) -> Result:
    """Wall times. The first group of steps warms up, and a group should span any uneven cost."""
    steps, added = [], []
    for _ in range(duels):
        plain, varied = zip(*list(_turns(work, variant))[group:], strict=True)
        starts = range(0, len(plain) - group + 1, group)
        sums = (sum(varied[i : i + group]) - sum(plain[i : i + group]) for i in starts)
        steps += plain
        added.append(statistics.median(sums) / group)
    error = statistics.stdev(added) / duels**0.5
    return Result(statistics.median(steps), statistics.mean(added), error)


def forked(work: Callable[[], T]) -> T:
    """The result of `work()` in a fork, so that this process is never attached to."""
    ours, theirs = _FORKS.Pipe()
    fork = _FORKS.Process(target=lambda: theirs.send(work()))
    fork.start()
    theirs.close()
    result: T = ours.recv()
    fork.join()
    return result


def _turns(work: Work, variant: Variant) -> Iterator[tuple[float, float]]:
    pipes, forks = [], []
    for side in (nullcontext, variant):
        ours, theirs = _FORKS.Pipe()
        forks.append(_FORKS.Process(target=_serve, args=(work, side, theirs)))
        forks[-1].start()
        theirs.close()
        pipes.append(ours)
        ours.recv()
    for order in itertools.cycle(((0, 1), (1, 0))):
        times = [None, None]
        for side in order:
            pipes[side].send(None)
            times[side] = pipes[side].recv()
        if times[0] is None or times[1] is None:
            break
        yield times[0], times[1]
    for fork in forks:
        fork.join()
        assert fork.exitcode == 0


def _serve(work: Work, variant: Variant, pipe: Connection) -> None:
    start = 0.0

    def pause() -> None:
        nonlocal start
        pipe.send(time.perf_counter() - start)
        pipe.recv()
        start = time.perf_counter()

    with variant():
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        work(pause)
    pipe.send(None)
