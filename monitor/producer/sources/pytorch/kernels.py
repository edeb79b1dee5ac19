"""Wraps PyTorch's attention kernels in the dispatcher, while anybody is watching.

That is below autograd, autocast and Dynamo, so none of them can tell, and the kernel's result goes
back untouched. The wrappers sit on a dispatch key that is empty for these ops: one registration
serves CPU and CUDA, and replaces nothing that a thread may be in.
"""

import math
import os
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from monitor.producer.callstack import frames
from monitor.producer.sources.pytorch import calls, private, readers, threads
from monitor.producer.sources.pytorch.private import BELOW_WRAPPERS, Op, outside_dynamo

_RETRY_SECONDS = 0.1
_COST_SAMPLES = 5
_COST_EVERY = 32


class Wrappers:
    """The kernels' wrappers. Each call of one costs about 50 µs, so idle ones are removed."""

    def __init__(self) -> None:
        self.calls = 0
        self.installed = False
        self._wrappers = {op: self._wrapper(op) for op in readers.READERS}
        self._lock = threading.RLock()
        self._registered, self._refused = False, -math.inf

    def install(self) -> None:
        """Register the wrappers. After Ctrl-C here or in `remove`, either can be run again."""
        if self.installed:
            return
        with self._lock:
            self._registered = True
            for op, wrapper in self._wrappers.items():
                if not op.is_wrapped():
                    op.wrap(wrapper)
            self.installed = True

    def remove(self) -> None:
        """Take the wrappers out, unless they are needed or a thread could be inside one."""
        if not self._registered or time.monotonic() < self._refused + _RETRY_SECONDS:
            return
        with self._lock:
            if any(watcher.needs_wrappers for watcher in calls.watchers):
                return
            # A signal handler may have been called from inside a call or a wrapper.
            code = self._wrappers[private.SOFTMAX].__code__
            if calls.thread.noted is not None or any(f.f_code is code for f in frames()):
                return
            if not threads.others_wait():
                self._refused = time.monotonic()
                return
            self.installed = False
            private.unwrap_all()
            self._registered = False

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def _wrapper(self, op: Op) -> Callable[..., Any]:
        read, redispatch, thread = readers.reader(op), op.redispatch, calls.thread
        is_softmax = op in (private.SOFTMAX, private.SOFTMAX_OUT)
        is_fast_path = op is private.FAST_PATH

        @private.uncompiled
        def wrapper(keys: Any, *args: Any, **kwargs: Any) -> Any:
            self.calls += 1
            # Dynamo traces with fake tensors, which are a subclass.
            if thread.listener and type(args[0]) is Tensor:
                if not (is_fast_path and outside_dynamo(readers.shows_its_softmax, args[0])):
                    kernel = partial(redispatch, keys & BELOW_WRAPPERS)
                    return calls.observe(kernel, read, args, kwargs)
            elif thread.noted is None and not is_softmax:
                for watcher in tuple(calls.watchers):
                    outside_dynamo(watcher.stray_kernel)
            return redispatch(keys & BELOW_WRAPPERS, *args, **kwargs)

        return wrapper


wrappers = Wrappers()
os.register_at_fork(after_in_child=wrappers.renew_lock)


class WrapperCost:
    """Estimates the time that the wrappers take, which cannot be measured from inside them.

    It is tens of times more where a model's weights leave the processor's caches cold. So now and
    then, as a call ends and the caches are as its layers found them, one empty kernel is timed.
    """

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=_COST_SAMPLES)
        self._seconds, self._turn, self._counted = 0.0, 0, wrappers.calls

    def sample(self) -> None:
        self._turn += 1
        if self._turn > _COST_SAMPLES and self._turn % _COST_EVERY:
            return
        logits = torch.zeros(1, dtype=torch.float32, device="cpu")
        private.without_wrappers(private.softmax, logits, 0, False)  # Warms up all else.
        start = time.perf_counter()
        private.softmax(logits, 0, False)
        self._samples.append(time.perf_counter() - start)
        self._seconds = statistics.median_low(self._samples)

    def collect(self) -> float:
        """The seconds that the wrappers have taken since this was last asked."""
        count, self._counted = wrappers.calls - self._counted, wrappers.calls
        return count * self._seconds
