"""Rows to a window. A window is a whole `Block`: as many rows as keys."""

from collections import deque
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from monitor.limits import MAX_FRAME_BYTES
from monitor.lru import remember
from monitor.records import Block, Frame

_FEWEST_REQUESTS, _MOST_REQUESTS = 8, 256


def most_requests(frame: Frame) -> int:
    """How many requests of this frame's shape a stream keeps windows for."""
    size = 2 * len(frame.blocks) * sum(frame.heads) * frame.window**2
    return min(max(MAX_FRAME_BYTES // max(1, size), _FEWEST_REQUESTS), _MOST_REQUESTS)


class Assembler:
    """Widens the frames of one stream to whole windows, from the rows that came before.

    Rows are joined only if they are of the same request and sequence, and none of the request's
    frames was lost between them. Otherwise the window starts again from the new rows alone.
    Positions cannot show such a loss: the lost frame may have overwritten rows in place.
    """

    def __init__(self) -> None:
        self._last: dict[str | None, Frame] = {}

    def continues(self, frame: Frame) -> bool:
        """Whether the frame that this one follows was the last of its request to be added."""
        last = self._last.get(frame.request)
        return last is not None and frame.follows == last.seq and frame.heads == last.heads

    def add(self, frame: Frame) -> Frame:
        """`frame` with whole blocks. Their arrays are never written again, so keep them freely."""
        before = self._last[frame.request].blocks if self.continues(frame) else ()
        held = {block.sequence: block for block in before}
        blocks = tuple(_extend(held.get(new.sequence), new, frame.window) for new in frame.blocks)
        whole = replace(frame, blocks=blocks)
        remember(self._last, frame.request, whole, most_requests(frame))
        return whole

    def end(self, request: str) -> None:
        """Let go of a request's windows."""
        self._last.pop(request, None)


def assemble(frames: Iterable[Frame]) -> Frame | None:
    """The last of one request's `frames`, widened with the rows of the others."""
    needed = deque[Frame]()
    for frame in frames:
        if all(block.whole for block in frame.blocks):
            needed.clear()
        needed.append(frame)
        # Twice the window leaves room for rows that assisted decoding took back.
        if len(needed) > 2 * frame.window:
            needed.popleft()
    assembler, whole = Assembler(), None
    for frame in needed:
        whole = assembler.add(frame)
    return whole


def shrink(frame: Frame, window: int | None) -> Frame:
    """A frame of whole blocks cut down to `window`: a decoder's last tokens, an encoder's first."""
    if window is None or window >= frame.window:
        return frame
    blocks = tuple(
        _crop(block, max(0, block.size - window), block.size)
        if frame.causal
        else _crop(block, 0, min(window, block.size))
        for block in frame.blocks
    )
    return replace(frame, blocks=blocks, window=window)


def _crop(block: Block, first: int, stop: int) -> Block:
    return replace(
        block,
        rows=block.rows[:, first:stop, first:stop],
        sink=block.sink[:, first:stop],
        end=block.start + stop,
        tokens=block.tokens and block.tokens[first:stop],
        groups=block.groups and block.groups[first:stop],
    )


def _extend(held: Block | None, new: Block, window: int) -> Block:
    if new.whole:
        return new
    # New rows may start inside the held window: assisted decoding takes tokens back.
    if held is None or not held.start < new.start <= held.end:
        return replace(new, rows=new.rows[:, :, -new.size :])
    stop = new.start - held.start
    old = _crop(held, max(0, stop - (window - new.size)), stop)
    size = old.size + new.size
    keys = min(size, new.rows.shape[2])  # A sliding cache may hold fewer keys than the window.
    rows = np.zeros((len(new.rows), size, size), np.float16)
    rows[:, : old.size, : old.size] = old.rows
    rows[:, old.size :, size - keys :] = new.rows[:, :, -keys:]
    return replace(
        new,
        rows=rows,
        sink=np.concatenate([old.sink, new.sink], axis=1),
        tokens=_join(old.tokens, old.size, new.tokens, new.size),
        groups=_join(old.groups, old.size, new.groups, new.size),
    )


def _join(
    old: tuple[str, ...] | None, old_size: int, new: tuple[str, ...] | None, new_size: int
) -> tuple[str, ...] | None:
    if not old and not new:
        return None
    return (old or ("",) * old_size) + (new or ("",) * new_size)
