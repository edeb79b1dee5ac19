"""Wraps PyTorch's attention kernels in the dispatcher, while anybody is watching.

That is below autograd, autocast and Dynamo, so none of them can tell, and the kernel's result goes
back untouched. The wrappers sit on the last dispatch key before the device's own, which is empty
for these ops: one registration serves CPU and CUDA, and replaces nothing that a thread may be in.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from monitor.producer import calls, readers, threads
from monitor.producer.readers import READERS, Projected, op_named, read_call, read_softmax

_KEY = "BackendSelect"
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_RETRY_SECONDS = 0.1


class Wrappers:
    """They are taken out when not needed, since each call of one costs up to 50 µs."""

    def __init__(self) -> None:
        self.calls = 0
        self.installed = False
        # One for good, since torch leaks a little for each.
        self._library: Any = torch.library.Library("aten", "IMPL")
        self._kept: list[Any] = []
        self._lock = threading.RLock()
        self._registered, self._refused = False, -math.inf

    def install(self) -> None:
        """Like `remove`, this goes on from wherever Ctrl-C left either."""
        if self.installed:
            return
        with self._lock:
            self._registered = True
            for op, kernel in _kernels():
                if not _is_wrapped(op):
                    self._library.impl(op, kernel, _KEY, with_keyset=True, allow_override=True)
            self.installed = True

    def remove(self) -> None:
        """Unless they are needed, or another thread may be on its way into one, and would crash."""
        if not self._registered or time.monotonic() < self._refused + _RETRY_SECONDS:
            return
        with self._lock:
            if any(watcher.listens or calls.thread.inside for watcher in calls.watchers):
                return
            if not threads.others_wait():
                self._refused = time.monotonic()
                return
            # A signal handler may have been called from inside one, which must outlive this.
            wrapped = (op for op, _ in _kernels() if _is_wrapped(op))
            self._kept = [torch.library.get_kernel(op, _KEY) for op in wrapped]
            self.installed = False
            self._library.m.reset()
            self._registered = False

    def renew_lock(self) -> None:
        self._lock = threading.RLock()


wrappers = Wrappers()
os.register_at_fork(after_in_child=wrappers.renew_lock)


@cache
def _kernels() -> list[tuple[Any, Callable[..., Any]]]:
    return [(op_named(name), _wrap(name)) for name in READERS]


def _is_wrapped(op: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _KEY)


def _wrap(name: str) -> Callable[..., Any]:
    reader, read = READERS[name], read_call(name)
    redispatch, thread = op_named(name)._handle.redispatch_boxed, calls.thread

    @calls.uncompiled
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        wrappers.calls += 1
        # Dynamo traces with fake tensors, which are a subclass.
        if thread.listener and type(args[0]) is Tensor:
            if reader is not Projected or not readers.shows_its_softmax(args[0]):
                return calls.overhear(partial(redispatch, keys & _BELOW), read, args, kwargs)
        elif not thread.inside and reader is not read_softmax:
            for watcher in tuple(calls.watchers):
                watcher.stray()
        return redispatch(keys & _BELOW, *args, **kwargs)

    return kernel
