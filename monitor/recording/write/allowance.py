"""How much of the disk a recording may take, and what it leaves out to stay within that."""

import math
import time
from enum import IntEnum
from typing import NamedTuple

DEFAULT_BYTES = 10 * 10**9
DEFAULT_SHARE = 0.25
"""Of the space that would be free without the recording."""
MOST_SHARE = 0.75
"""Whatever size is asked for."""
LEAST_BYTES = 100_000
HOLD_SECONDS = 600.0
"""How long freed space is left alone. Rotating checkpoints free it and then need it again."""

# Shares of the limit. Readings and heads' values get over half, which is days of training.
_ALL_MAPS = 0.2
_HALVING = 0.01
_SOME_MAPS = 0.4
_HEADS = 0.9
_CLOSING_BYTES = 32_000
"""Enough for a last event, a page of index and the summary's fixed part."""


class Usage(NamedTuple):
    """A recording's bytes, over all its parts."""

    total: int = 0
    maps: int = 0


class Keeping(IntEnum):
    """What goes into the recording, from least to most."""

    READINGS = 0
    HEADS = 1
    SOME_MAPS = 2
    ALL_MAPS = 3


class Plan(NamedTuple):
    keeping: Keeping
    one_in: int = 1
    """With `SOME_MAPS`: the maps of one cycle in this many are kept, and those around events."""


class Allowance:
    """A fixed `bound`, and below it a `limit` that falls while something else fills the disk."""

    def __init__(self, free: int, used: int, max_bytes: int | None) -> None:
        available = max(1, free + used)
        self._share = min(max((max_bytes or 0) / available, DEFAULT_SHARE), MOST_SHARE)
        asked = max_bytes or DEFAULT_BYTES
        self.bound = self.limit = min(asked, math.ceil(self._share * available))
        self._held_until = 0.0

    @property
    def tolerance(self) -> int:
        """How far off a `Usage` may be without changing the plan by more than a step."""
        return max(int(_HALVING * self.limit), _CLOSING_BYTES // 8)

    def observe(self, free: int, used: int) -> None:
        """Take note of the disk's free space, at a moment when the recording has `used` bytes."""
        limit, now = min(self.bound, int(self._share * (free + used))), time.monotonic()
        if limit <= self.limit or now >= self._held_until:
            self.limit, self._held_until = limit, now + HOLD_SECONDS

    def fits(self, total: int) -> bool:
        """Whether a recording of this size can still be finished within the bound."""
        return total + _CLOSING_BYTES <= self.bound

    def plan(self, usage: Usage) -> Plan:
        limit = max(1, self.limit)
        if usage.total + _CLOSING_BYTES >= _HEADS * limit:
            return Plan(Keeping.READINGS)
        if usage.maps >= _SOME_MAPS * limit:
            return Plan(Keeping.HEADS)
        if usage.maps >= _ALL_MAPS * limit:
            halvings = 1 + int((usage.maps / limit - _ALL_MAPS) / _HALVING)
            return Plan(Keeping.SOME_MAPS, 2**halvings)
        return Plan(Keeping.ALL_MAPS)

    def explain(self, keeping: Keeping, total: int) -> str:
        """What the user is told when the plan changes."""
        state = f"the recording has taken {size_text(total)}"
        if self.limit < _HEADS * self.bound:
            state = f"something else is filling the disk, and {state}"
        else:
            state += f" of its {size_text(self.bound)} (--max-size)"
        return f"{state}; from here it keeps {_KEPT[keeping]}"


_KEPT = {
    Keeping.ALL_MAPS: "every reading and map",
    Keeping.SOME_MAPS: (
        "every reading, but maps only around transitions and events and ever more sparsely between"
    ),
    Keeping.HEADS: "readings only, with each head's values but no maps",
    Keeping.READINGS: "readings only, without maps or each head's values",
}


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"
