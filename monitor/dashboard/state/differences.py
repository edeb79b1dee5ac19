"""How one recorded run differs from another, worked out while the screen is already in use."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.records import Event, StreamKey


class HeadDifferences(NamedTuple):
    """One stream against its partner in another run."""

    change: NDArray[np.float32]
    """[heads]: this stream less the other, in units of each head's noise."""
    beyond: NDArray[np.bool_]
    """[heads]: whether that is beyond noise."""
    signals: tuple[str, ...]
    """[heads]: the signal that differs most."""


class Differences(NamedTuple):
    streams: dict[StreamKey, HeadDifferences]
    verdicts: list[Event]
    """For the log: where each pair parts, or why it cannot be compared."""


def in_background(compare: Callable[[], Differences]) -> Future[Differences]:
    """An executor would make quitting wait for a long comparison, so this has its own thread."""
    future = Future[Differences]()

    def work() -> None:
        try:
            future.set_result(compare())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="phi-diff", daemon=True).start()
    return future
