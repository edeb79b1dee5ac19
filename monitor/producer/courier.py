"""Brings a cycle's tensors to the CPU and delivers them in order, with no wait for the GPU.

What is on the CPU already is delivered at once, on the caller's thread: handing it to another
Python thread would cost the host more.
"""

import queue
import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_MOST_PARCELS = 64
_MOST_BYTES = 256 << 20


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Parcel:
    """Copies that are on their way to pinned memory, starting with those of `parts`."""

    def __init__(self, *parts: "Parcel") -> None:
        self.nbytes = 0
        self.arrivals: list[torch.cuda.Event] = []
        for part in parts:
            self.nbytes += part.nbytes
            self.arrivals += part.arrivals

    def add(self, value: T) -> T:
        """`value`, or for a GPU tensor a CPU tensor that holds it once the parcel has arrived."""
        if not isinstance(value, Tensor) or not value.is_cuda:
            return value
        side = _side_stream(value.device)
        side.wait_stream(torch.cuda.current_stream(value.device))
        with torch.cuda.stream(side):
            copy = value.to("cpu", non_blocking=True)
            self.arrivals.append(side.record_event(torch.cuda.Event(blocking=True)))
        value.record_stream(side)
        self.nbytes += value.nbytes
        return copy  # type: ignore[return-value]


class Courier:
    """Runs each delivery once its parcel has arrived, and never two at a time."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Parcel, Callable[[], None]] | None]
        self._waiting = queue.SimpleQueue()
        # Ctrl-C in a condition's own `with`, which is Python code, would leave it locked.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._delivering = threading.RLock()
        self._parcels = self._bytes = 0
        self._thread: threading.Thread | None = None

    @property
    def full(self) -> bool:
        return self._parcels >= _MOST_PARCELS or self._bytes >= _MOST_BYTES

    def post(self, parcel: Parcel, deliver: Callable[[], None]) -> None:
        """`deliver` must not raise."""
        if not parcel.arrivals and not self._parcels:
            with self._delivering:
                deliver()
            return
        with self._lock:
            self._parcels += 1
            self._bytes += parcel.nbytes
            self._waiting.put((parcel, deliver))
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._serve, name="phi-monitor courier", daemon=True
                )
                self._thread.start()

    def drain(self, seconds: float | None = None) -> None:
        with self._lock:
            self._changed.wait_for(lambda: not self._parcels, seconds)

    def close(self, seconds: float | None) -> None:
        self.drain(seconds)
        self._waiting.put(None)

    def _serve(self) -> None:
        while job := self._waiting.get():
            parcel, deliver = job
            try:
                for arrival in parcel.arrivals:
                    arrival.synchronize()
                with self._delivering:
                    deliver()
            except RuntimeError:
                pass  # The device has failed, which the host's own next call will report.
            with self._lock:
                self._parcels -= 1
                self._bytes -= parcel.nbytes
                self._changed.notify_all()
