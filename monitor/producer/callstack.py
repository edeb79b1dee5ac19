"""Reads running functions and their variables, without keeping those alive."""

import inspect
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any


def frames(innermost: FrameType | None = None) -> Iterator[FrameType]:
    """A Python stack, by default the caller's, innermost first."""
    frame: FrameType | None = innermost or sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def variables(frame: FrameType, names: Collection[str] | None = None) -> dict[str, Any]:
    """Those of `names` that the frame has, or all."""
    code = frame.f_code
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    declared = code.co_varnames + code.co_cellvars
    if is_function and names is not None and not any(name in declared for name in names):
        return {}
    snapshot = frame.f_locals
    found = {name: snapshot[name] for name in names or list(snapshot) if name in snapshot}
    # Before Python 3.13 the frame keeps that snapshot, and with it a whole step's tensors. The
    # three references are the frame's, ours and the argument: a fourth is the program's `locals()`.
    if is_function and type(snapshot) is dict and sys.getrefcount(snapshot) <= 3:
        for name in declared:
            snapshot.pop(name, None)
    return found
