"""What the process's other threads are doing."""

import sys
import threading
from types import FrameType

from monitor.producer import calls

_WAITS = {
    "threading": {"wait", "join", "_wait_for_tstate_lock"},
    "selectors": {"select"},
    "multiprocessing.connection": {"_recv"},
    "concurrent.futures.thread": {"_worker"},
    "zmq.sugar.poll": {"poll"},
}
_COMPILED, _COMPILING, _MODULE = "compile_wrapper", "_compile", "_wrapped_call_impl"


def _others() -> list[FrameType]:
    own = threading.get_ident()
    return [frame for ident, frame in sys._current_frames().items() if ident != own]


def in_compiled_function() -> bool:
    """Whether any is running code from `torch.compile` that no module's call has led to."""
    for innermost in _others():
        names = [frame.f_code.co_name for frame in calls.frames(innermost)][::-1]
        first = next((name for name in names if name in (_COMPILED, _MODULE)), None)
        if first == _COMPILED and _COMPILING not in names:
            return True
    return False


def others_wait() -> bool:
    """Whether each is known to be blocked, outside PyTorch's kernels and any watched model."""
    return all(
        frame.f_code.co_name in _WAITS.get(frame.f_globals.get("__name__", ""), ())
        and not calls.is_inside(frame)
        for frame in _others()
    )
