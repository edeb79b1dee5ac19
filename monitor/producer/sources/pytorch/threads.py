"""What the process's other threads are doing."""

import sys
import threading
from types import FrameType

from monitor.producer.callstack import frames
from monitor.producer.sources.pytorch import calls, private

_WAITS = {
    "threading": {"wait", "join", "_wait_for_tstate_lock"},
    "selectors": {"select"},
    "multiprocessing.connection": {"_recv"},
    "concurrent.futures.thread": {"_worker"},
    "zmq.sugar.poll": {"poll"},
}


def _others() -> list[FrameType]:
    own = threading.get_ident()
    return [frame for ident, frame in sys._current_frames().items() if ident != own]


def in_compiled_function() -> bool:
    """Whether any is running code from `torch.compile` that no module's call has led to."""
    for innermost in _others():
        stack = list(frames(innermost))[::-1]
        entries = (f for f in stack if private.is_dynamo(f) or f.f_code is private.ENTRY_CODE)
        first = next(entries, None)
        if first and private.is_dynamo(first) and not any(map(private.is_compiling, stack)):
            return True
    return False


def others_wait() -> bool:
    """Whether each is known to be blocked, outside PyTorch's kernels and any watched model."""
    return all(
        frame.f_code.co_name in _WAITS.get(frame.f_globals.get("__name__", ""), ())
        and not calls.is_inside(frame)
        for frame in _others()
    )
