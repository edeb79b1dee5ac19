"""The recent rows of a sequence that is being generated.

A decode step normally sends its one new row. These are kept for when the monitor lacks the rows
before it: it has just joined, steps were thinned out, or beam search has switched to another beam.
"""

from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from monitor.records import Block

_ids = count()


def new_sequence() -> int:
    return next(_ids)


class History(NamedTuple):
    """Blocks that follow one another, and reach back one window at most."""

    blocks: tuple[Block, ...]

    @classmethod
    def after(cls, past: "History | None", block: Block, window: int, *, fork: bool) -> "History":
        """`past` and then `block`, or `block` alone if it does not follow. A fork gets a new id."""
        if past is None or not past.blocks[0].start < block.start <= past.last.end:
            return cls((replace(block, sequence=new_sequence()),))
        sequence = new_sequence() if fork else past.last.sequence
        # Assisted decoding takes tokens back, so the new rows may replace some.
        blocks = past.blocks
        while blocks[-1].start >= block.start:
            blocks = blocks[:-1]
        while blocks and blocks[0].end <= block.end - window:
            blocks = blocks[1:]
        return cls((*blocks, replace(block, sequence=sequence)))

    @property
    def last(self) -> Block:
        return self.blocks[-1]

    def fills(self, window: int) -> bool:
        """Whether no row of the window is missing."""
        return self.blocks[0].start <= max(0, self.last.end - window)

    def since(self, sent: Block | None, window: int) -> Block:
        """One block of all that a monitor needs, if the last rows it was sent are `sent`."""
        blocks, last = self.blocks, self.last
        for index in range(len(blocks) - 1, 0, -1):
            if blocks[index - 1] is sent and sent.sequence == last.sequence:
                return _join(blocks[index:], window)
        return _join(blocks, window)


def _join(blocks: tuple[Block, ...], window: int) -> Block:
    last = blocks[-1]
    if len(blocks) == 1:
        return last
    first_key = max(0, last.end - window)
    first_row = max(first_key, min(block.start for block in blocks))
    size = last.end - first_row
    rows = np.zeros((len(last.rows), size, last.end - first_key), np.float16)
    sink = np.zeros((len(last.rows), size), np.float16)
    tokens, groups = [""] * size, [""] * size
    for block in blocks:
        start, stop = max(block.start, first_row), min(block.end, last.end)
        if start >= stop:
            continue
        own, place = (
            slice(start - block.start, stop - block.start),
            slice(start - first_row, stop - first_row),
        )
        own_first = block.end - block.rows.shape[2]
        key = max(own_first, first_key)
        rows[:, place, key - first_key : stop - first_key] = block.rows[
            :, own, key - own_first : stop - own_first
        ]
        sink[:, place] = block.sink[:, own]
        if block.tokens:
            tokens[place] = block.tokens[own]
        if block.groups:
            groups[place] = block.groups[own]
    return replace(
        last,
        rows=rows,
        sink=sink,
        tokens=tuple(tokens) if last.tokens else None,
        groups=tuple(groups) if last.groups else None,
    )
