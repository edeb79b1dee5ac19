"""Requests, and the recent rows of their sequences.

A decode step normally sends its one new row. The rows before it are kept for when the monitor lacks
them: it has just joined, steps were left out, or beam search has switched to another beam.
"""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from monitor.records import Block

_sequence_ids = count()


class Request:
    """One generation in one stream. A source makes it, and tells the session when it has ended."""

    def __init__(self, name: str | None = None) -> None:
        self.id = name
        """Without a name it gets an id once it is seen to grow, and never if it does not."""
        self.stream: str | None = None
        """Where its frames have gone, if any have."""
        self.has_holes = False
        """Thinning has left steps out of its window, which gives no reading until it is full."""
        self._histories: dict[int, History] = {}
        self._layers: tuple[str, ...] = ()
        self._sent: dict[int, Block] = {}
        self._sent_under: tuple[str | None, int] | None = None

    def extend(
        self,
        blocks: Mapping[int, Block],
        parents: Mapping[int, int],
        layers: tuple[str, ...],
        window: int,
    ) -> None:
        """Add each sequence's new rows to those of its parent. One with no parent starts anew."""
        before = self._histories if layers == self._layers else {}
        self._layers, self._histories = layers, dict(before)
        for key, block in blocks.items():
            past = before.get(parents[key]) if key in parents else None
            self._histories[key] = History.after(past, block, window, fork=parents.get(key) != key)

    def fills(self, key: int, window: int) -> bool:
        """Whether no row of a sequence's window is missing."""
        blocks = self._histories[key].blocks
        return blocks[0].start <= max(0, blocks[-1].end - window)

    def unsent(self, keys: Sequence[int], window: int, joins: int) -> tuple[Block, ...]:
        """The rows that monitors lack of these sequences, which then count as sent."""
        sent = self._sent if self._sent_under == (self.id, joins) else {}
        self._sent = {key: self._histories[key].last for key in keys}
        self._sent_under = self.id, joins
        return tuple(self._histories[key].since(sent.get(key), window) for key in keys)


class History(NamedTuple):
    """Blocks that follow one another, and reach back one window at most."""

    blocks: tuple[Block, ...]

    @classmethod
    def after(cls, past: "History | None", block: Block, window: int, *, fork: bool) -> "History":
        """`past` and then `block`, or `block` alone if it does not follow. A fork gets a new id."""
        if past is None or not past.blocks[0].start < block.start <= past.last.end:
            return cls((replace(block, sequence=next(_sequence_ids)),))
        sequence = next(_sequence_ids) if fork else past.last.sequence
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

    def since(self, sent: Block | None, window: int) -> Block:
        """One block of all that a monitor needs, if the last rows it was sent are `sent`."""
        blocks, last = self.blocks, self.last
        for index in range(len(blocks) - 1, 0, -1):
            if blocks[index - 1] is sent and sent.sequence == last.sequence:
                return _join(blocks[index:], window)
        return _join(blocks, window)


def _join(blocks: tuple[Block, ...], window: int) -> Block:
    """The blocks as one. Where they overlap, the later rows are kept."""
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
