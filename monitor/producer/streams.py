"""Turns what was taken from each stack into the frames of a named stream."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from torch import Tensor

from monitor.producer.history import History
from monitor.producer.stack import Known, Sample, Taken
from monitor.producer.tokens import Labeller
from monitor.records import Block


@dataclass(eq=False)
class Entry:
    """The outermost calls of one module in one mode. The host's thread keeps the counts."""

    training: bool
    calls: int = 0
    missed: int = 0
    """The calls that were not captured."""
    sent: int = 0
    """The captured calls whose frames have left, and which the streams have therefore counted."""
    attends: bool = False
    repeats: bool = True
    """Its decode steps all take the same way through the model, as far as is known."""
    window: int = 0
    """While it generates with a cache, the calls in a row that one window needs."""
    streams: "list[Stream]" = field(default_factory=list)
    """Those of its last captured call."""


class Moment(NamedTuple):
    """What was so when a call began."""

    entry: Entry
    calls: int
    missed: int
    due: bool
    """False for a step that is captured only to fill a later window."""
    thinned: bool
    """Calls have been left out by choice, rather than for want of a monitor."""
    joins: int


class Trail(NamedTuple):
    """The histories of a batch, by row, and when they were last extended."""

    histories: dict[int, History]
    newest: dict[int, Tensor]
    """The fingerprint of each row's last key."""
    missed: int

    def past(self, row: int, sample: Sample, block: Block) -> History | None:
        """The history of `row`, if `block` can be shown to continue it."""
        past = self.histories.get(row)
        if past and block.start == past.last.end:
            return past if sample.follows(self.newest.get(row), block.size) else None
        # Only a known length shows that tokens were taken back, and not that the cache is full.
        return None if sample.length is None else past


class Stream:
    """One stack in one mode."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cycle = -1
        self._missed: weakref.WeakKeyDictionary[Entry, int] = weakref.WeakKeyDictionary()
        self._sent: dict[int, Block] = {}
        self._joins = 0
        self._previous: tuple[int, int, list[int]] = (0, 0, [])

    def cycle_at(self, entry: Entry, missed: int) -> int:
        """The stream's latest cycle, counting the calls that nobody captured."""
        return self.cycle + max(0, missed - self._missed.get(entry, 0))

    def advance(self, moment: Moment) -> None:
        self.cycle = self.cycle_at(moment.entry, moment.missed) + 1
        self._missed[moment.entry] = moment.missed

    def blocks(self, taken: Taken, moment: Moment, label: Labeller) -> tuple[list[Block], bool]:
        """What to send, and whether the sequences are growing."""
        new = {
            row: label(block, _ids(sample, block))
            for row, sample in taken.samples.items()
            if (block := sample.block(taken.heads, taken.window, taken.causal))
        }
        shown = [row for row in taken.shown if row in new]
        if not shown:
            return [], False
        histories = self._extend(taken, moment, new)
        longer = self._is_one_longer(taken, moment, new[shown[0]], taken.samples[shown[0]])
        growing = taken.generating or longer
        if not moment.due:
            return [], growing
        if taken.cached and moment.thinned and not histories[shown[0]].fills(taken.window):
            return [], growing
        sent = self._sent if self._joins == moment.joins else {}
        blocks = [histories[row].since(sent.get(row), taken.window) for row in shown]
        self._sent = {row: histories[row].last for row in shown} if taken.causal else {}
        self._joins = moment.joins
        return blocks, growing

    def _extend(self, taken: Taken, moment: Moment, new: dict[int, Block]) -> dict[int, History]:
        trail = taken.trail.pop(self, None)
        if not taken.cached or trail is None or trail.missed != moment.missed:
            trail = Trail({}, {}, moment.missed)
        extended = Trail({}, {}, moment.missed)
        for row, block in new.items():
            sample = taken.samples[row]
            parent = row if taken.parents is None else int(taken.parents[row])
            past = trail.past(parent, sample, block)
            extended.histories[row] = History.after(past, block, taken.window, fork=parent != row)
            if sample.fingerprints is not None:
                extended.newest[row] = sample.fingerprints[-1]
        if taken.generating or (taken.causal and not moment.entry.training):
            taken.trail[self] = extended
        return extended.histories

    def _is_one_longer(self, taken: Taken, moment: Moment, block: Block, sample: Sample) -> bool:
        """Whether this call is the last with a token added, as in generation without a cache."""
        (cycle, end, before), ids = self._previous, _ids(sample, block) or []
        self._previous = self.cycle, block.end, ids
        if moment.entry.training or not taken.causal or block.end - end != self.cycle - cycle:
            return False
        shared = ids[: max(0, len(ids) - (block.end - end))]
        return end > 0 and shared == before[len(before) - len(shared) :]


class Streams:
    """Names streams: `decoder`, `decoder2` for another stack, `decoder/eval` for another mode."""

    def __init__(self, prefix: Callable[[], str]) -> None:
        self._prefix = prefix
        self._stacks: weakref.WeakKeyDictionary[Known, dict[Any, Stream]]
        self._stacks = weakref.WeakKeyDictionary()
        self._names: set[str] = set()

    def of(self, stack: Known, causal: bool, training: bool) -> Stream:
        streams = self._stacks.setdefault(stack, {})
        key = causal, training
        if key not in streams:
            if other := streams.get((causal, not training)):
                name = f"{other.name}/{'train' if training else 'eval'}"
            else:
                name = self._unused(self._prefix() + ("decoder" if causal else "encoder"))
            streams[key] = Stream(name)
        return streams[key]

    def _unused(self, kind: str) -> str:
        names = (f"{kind}{number}" if number > 1 else kind for number in count(1))
        self._names.add(name := next(name for name in names if name not in self._names))
        return name


def _ids(sample: Sample, block: Block) -> list[int] | None:
    ids = sample.ids.tolist() if isinstance(sample.ids, Tensor) else sample.ids
    return None if ids is None else ids[-block.size :]
