"""Listens to one call of a model, and hands what it heard to the reporter."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from monitor.producer import blind, calls
from monitor.producer.calls import Heard
from monitor.producer.courier import Parcel
from monitor.producer.cycle import Cycle
from monitor.producer.shortcut import Shortcut
from monitor.producer.stack import Stack, Taken
from monitor.producer.streams import Moment
from monitor.producer.subject import Subject
from monitor.producer.tokens import Labeller

if TYPE_CHECKING:
    from monitor.producer.watcher import Watcher


@dataclass
class Capture(ABC):
    watcher: "Watcher"
    label: Labeller
    moment: Moment
    shortcut: Shortcut | None = field(default=None, init=False)

    @abstractmethod
    def _report(self, output: Any) -> bool:
        """Whether the call could be read."""

    def end(self, output: Any) -> None:
        self.watcher.attempt(self._end, output)

    def _end(self, output: Any) -> None:
        def report() -> bool:
            self.watcher.toll.sample()
            return self._report(output)

        self.watcher.count(self.moment.entry, taken=calls.unobserved(report))

    def _send(self, stacks: list[Stack], output: Any) -> list[Taken]:
        watcher, entry, parcel, sent = self.watcher, self.moment.entry, Parcel(), []
        for stack in stacks:
            if taken := stack.finish(parcel, training=entry.training):
                # A cache's histories go when it does. Without one, each thread has a sequence.
                owner = stack.context.cache_identity(output)
                owner = threading.current_thread() if owner is None else owner
                taken.trail = watcher.trails.setdefault(owner, {})
                sent.append(taken)
        if sent:
            entry.attends = True
            watcher.budget.count(self.moment.due)
            watcher.reporter.frames(parcel, sent, self.moment, self.label)
        else:
            self._selected_nothing(stacks[0])
        return sent

    def _selected_nothing(self, stack: Stack) -> None:
        settings = self.watcher.settings
        cause = (
            f"`layers` is {list(settings.layers or ())}, but the stack has {stack.depth}"
            if stack.shown
            else f"`sequence` is {settings.sequence}, but a batch has {stack.batch}"
        )
        self.watcher.channel.tell("nothing_selected", f"a cycle was passed over: {cause}")


@dataclass
class CallCapture(Capture):
    """Any call. Each layer's window is taken as its kernel returns."""

    subject: Subject
    cycle: Cycle
    compiled: bool

    def hear(self, heard: Heard) -> None:
        if not calls.in_backward():
            self.watcher.attempt(calls.unobserved, self.cycle.add, heard)

    def _report(self, output: Any) -> bool:
        stacks = self.cycle.stacks
        if not stacks or self.cycle.ambiguous:
            self._saw_nothing()
            return True
        self.watcher.lookout.heard = True
        if self._send(stacks, output) and len(stacks) == 1:
            outline = self.cycle.sketch.outline(stacks[0], self.cycle.call)
            self.watcher.decodings.learn(self.moment.entry, stacks[0], outline)
        return True

    def _saw_nothing(self) -> None:
        watcher, module = self.watcher, self.cycle.call.module
        has_attention = self.subject.layout.has_attention(module)
        if self.cycle.ambiguous:
            watcher.lookout.tell(blind.AMBIGUOUS)
        elif not self.cycle.empty and (has_attention or not watcher.probe):
            sure = watcher.only is not None and watcher.only.model() is module
            watcher.lookout.silent(
                module, compiled=self.compiled, has_attention=has_attention, sure=sure
            )
