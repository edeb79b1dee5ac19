"""What the process's other threads are doing."""

import sys
import threading
from types import FrameType

_WAITS = {
    "threading": {"wait", "join", "_wait_for_tstate_lock"},
    "selectors": {"select"},
    "multiprocessing.connection": {"_recv"},
    "concurrent.futures.thread": {"_worker"},
    "zmq.sugar.poll": {"poll"},
}


def others() -> list[FrameType]:
    """The innermost frame of each."""
    own = threading.get_ident()
    return [frame for ident, frame in sys._current_frames().items() if ident != own]


def others_wait() -> bool:
    """Whether each is known to be blocked, and so not inside one of PyTorch's kernels."""
    return all(
        frame.f_code.co_name in _WAITS.get(frame.f_globals.get("__name__", ""), ())
        for frame in others()
    )
