"""Estimates what the kernels' wrappers cost, which cannot be timed from inside them.

It is tens of times more where a model's weights leave the processor's caches cold. So now and then,
as a call of the model ends and the caches are as its layers found them, one empty kernel is timed.
"""

import statistics
import time
from collections import deque

import torch

from monitor.producer.kernels import wrappers

_SAMPLES = 5
_EVERY = 32
_WRAPPERS = torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect)


class Toll:
    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._seconds, self._turn, self._counted = 0.0, 0, wrappers.calls

    def sample(self) -> None:
        if not wrappers.installed:
            return
        self._turn += 1
        if self._turn > _SAMPLES and self._turn % _EVERY:
            return
        logits = torch.zeros(1, dtype=torch.float32, device="cpu")
        with torch._C._ExcludeDispatchKeyGuard(_WRAPPERS):  # All but the wrapper is warmed up.
            torch._softmax(logits, 0, False)
        start = time.perf_counter()
        torch._softmax(logits, 0, False)
        self._samples.append(time.perf_counter() - start)
        self._seconds = statistics.median_low(self._samples)

    def collect(self) -> float:
        """The seconds that the wrappers have taken since this was last asked."""
        calls, self._counted = wrappers.calls - self._counted, wrappers.calls
        return calls * self._seconds
