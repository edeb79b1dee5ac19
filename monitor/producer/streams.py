"""Counts a model's calls, captured or not, and numbers each stream's cycles by them."""

import math
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

RECENT_CALLS = 16
"""Within so many calls, each of the requests that take turns is expected to have had one."""


@dataclass(eq=False)
class CallSeries:
    """Calls that feed the same streams, such as those of one model in training mode."""

    name: str
    """The stream that its scalars go to until it has sent a frame."""
    training: bool = False
    calls: int = 0
    missed: int = 0
    """The calls that were not captured."""
    sent: int = 0
    """The captured calls whose frames have left, and which the streams have therefore counted."""
    attends: bool = False
    """Whether any call has shown attention."""
    window: int = 0
    """While it generates with a cache, the calls in a row that one window needs."""
    allowed_at: float = -math.inf
    """When the budget last allowed one of its calls."""
    thinned_at: float = -math.inf
    """The last call that `every` or `budget` left out."""
    requests: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT_CALLS))
    """The ids of the request objects of its last captured calls."""
    streams: "list[StreamCounter]" = field(default_factory=list)
    """Those of its last captured call."""


class CallSnapshot(NamedTuple):
    """A call that is to be captured, with the counts as they stood when it began."""

    series: CallSeries
    calls: int
    missed: int
    due: bool
    """False for a decode step that is captured only to fill a later window."""
    thinned: bool
    """Recent calls were left out by `every` or `budget`, rather than for want of a monitor."""
    joins: int
    """The monitors that have joined so far. Each new one needs a whole window."""


class StreamCounter:
    """The cycles of one stream."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cycle = -1
        self.empty = 0
        """The cycles that had no real token."""
        self._missed: weakref.WeakKeyDictionary[CallSeries, int] = weakref.WeakKeyDictionary()

    def cycle_at(self, series: CallSeries, missed: int) -> int:
        """The latest cycle, counting the calls that nobody captured."""
        return self.cycle + max(0, missed - self._missed.get(series, 0))

    def advance(self, call: CallSnapshot) -> None:
        self.cycle = self.cycle_at(call.series, call.missed) + 1
        self._missed[call.series] = call.missed
