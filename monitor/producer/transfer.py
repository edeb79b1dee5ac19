"""Brings a cycle's tensors to the CPU and delivers them in order, with no wait for the GPU.

What is on the CPU already is delivered at once, on the caller's thread: handing it to another
Python thread would cost the host more.
"""

import queue
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

_MOST_WAITING = 64
_MOST_BYTES = 256 << 20


@cache
def _side_stream(device: Any) -> Any:
    return sys.modules["torch"].cuda.Stream(device)


def is_capturing_graph() -> bool:
    """Whether this thread is recording a CUDA graph, which any work of ours would join."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


class PendingCopy:
    """Tensors that are on their way from a GPU to pinned memory."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.arrivals: list[Any] = []
        """A CUDA event for each."""
        self._pinned: list[Any] = []

    def add(self, value: Any) -> Any:
        """`value`, or for a CUDA tensor a CPU tensor that will hold it once it has arrived."""
        if not getattr(value, "is_cuda", False):
            return value
        cuda, side = sys.modules["torch"].cuda, _side_stream(value.device)
        side.wait_stream(cuda.current_stream(value.device))
        with cuda.stream(side):
            copy = value.to("cpu", non_blocking=True)
            self.arrivals.append(side.record_event(cuda.Event(blocking=True)))
        value.record_stream(side)
        self.nbytes += value.nbytes
        self._pinned.append(copy)
        return copy

    def wait(self) -> None:
        """The tensors then leave pinned memory, which a forked worker would abort on freeing."""
        for arrival in self.arrivals:
            arrival.synchronize()
        while self._pinned:
            with sys.modules["torch"].inference_mode():
                (copy := self._pinned.pop()).set_(copy.clone())


class DeliveryQueue:
    """Runs each delivery once its copy has arrived, and never two at a time."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[PendingCopy, Callable[[], None]] | None]
        self._waiting = queue.SimpleQueue()
        # Ctrl-C in a condition's own `with`, which is Python code, would leave it locked.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._delivering = threading.RLock()
        self._count = self._bytes = 0
        self._thread: threading.Thread | None = None

    @property
    def full(self) -> bool:
        return self._count >= _MOST_WAITING or self._bytes >= _MOST_BYTES

    def post(self, copy: PendingCopy, deliver: Callable[[], None]) -> None:
        """`deliver` must not raise."""
        if not copy.arrivals and not self._count:
            with self._delivering:
                deliver()
            return
        with self._lock:
            self._count += 1
            self._bytes += copy.nbytes
            self._waiting.put((copy, deliver))
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._serve, name="phi-monitor transfer", daemon=True
                )
                self._thread.start()

    def drain(self, seconds: float | None = None) -> None:
        with self._lock:
            self._changed.wait_for(lambda: not self._count, seconds)

    def close(self, seconds: float | None) -> None:
        self.drain(seconds)
        self._waiting.put(None)

    def _serve(self) -> None:
        while job := self._waiting.get():
            copy, deliver = job
            try:
                copy.wait()
                with self._delivering:
                    deliver()
            except RuntimeError:
                pass  # The device has failed, which the host's own next call will report.
            with self._lock:
                self._count -= 1
                self._bytes -= copy.nbytes
                self._changed.notify_all()
