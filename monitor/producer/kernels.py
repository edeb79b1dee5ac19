"""Wraps PyTorch's attention kernels in the dispatcher, while anybody is watching.

That is below autograd, autocast and Dynamo, so none of them can tell, and the kernel's result goes
back untouched. The wrappers sit on the last dispatch key before the device's own, which is empty
for these ops: one registration serves CPU and CUDA, and replaces nothing that a thread may be in.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from monitor.producer import calls, threads
from monitor.producer.attention import Attention
from monitor.producer.readers import READERS, Arguments, Reader, bind, read_softmax

_KEY = "BackendSelect"
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_RETRY_SECONDS = 1.0


class Wrappers:
    """A wrapper costs 20 µs a call in a model too large for the processor's caches."""

    def __init__(self) -> None:
        self._library: torch.library.Library | None = None
        self._lock = threading.Lock()
        self._refused = -math.inf

    @property
    def installed(self) -> bool:
        return self._library is not None

    def install(self) -> None:
        if self._library:
            return
        with self._lock:
            if not self._library:
                self._library = torch.library.Library("aten", "IMPL")
                for op, kernel in _kernels():
                    self._library.impl(op, kernel, _KEY, with_keyset=True)

    def remove(self) -> None:
        """Take the wrappers out, unless they are needed or another thread may be on its way in."""
        if not self._library or time.monotonic() < self._refused + _RETRY_SECONDS:
            return
        with self._lock:
            if any(watcher.listens for watcher in calls.watchers) or not threads.others_wait():
                self._refused = time.monotonic()
                return
            library, self._library = self._library, None
            if library:
                library._destroy()  # type: ignore[no-untyped-call]


wrappers = Wrappers()


@cache
def _kernels() -> list[tuple[Any, Callable[..., Any]]]:
    ops = (getattr(torch.ops.aten, name).default for name in READERS)
    return [(op, _wrap(op, reader)) for op, reader in zip(ops, READERS.values(), strict=True)]


def _wrap(op: Any, reader: Reader) -> Callable[..., Any]:
    named = bind(op)
    redispatch, thread = op._handle.redispatch_boxed, calls.thread

    def read(args: tuple[Any, ...], kwargs: Arguments, result: Any) -> Attention | None:
        return reader(named(args, kwargs), result)

    @calls.uncompiled
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        # Dynamo traces with fake tensors, which are a subclass.
        if thread.listener and type(args[0]) is Tensor:
            return calls.overhear(partial(redispatch, keys & _BELOW), read, args, kwargs)
        if not thread.inside and reader is not read_softmax:
            for watcher in tuple(calls.watchers):
                watcher.stray()
        return redispatch(keys & _BELOW, *args, **kwargs)

    return kernel
