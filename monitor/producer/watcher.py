"""Decides which calls to capture, and keeps every failure of capture away from the host."""

import math
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from torch.nn import Module
from torch.utils.data import get_worker_info

from monitor.config import Settings
from monitor.errors import MonitorError
from monitor.producer import blind
from monitor.producer.budget import Budget
from monitor.producer.calls import Call, Listener
from monitor.producer.capture import CallCapture
from monitor.producer.channel import Channel
from monitor.producer.cycle import Cycle, Knowledge
from monitor.producer.decoding import Decodings, StepCapture
from monitor.producer.kernels import wrappers
from monitor.producer.layout import is_compiled, original
from monitor.producer.reporter import Reporter
from monitor.producer.streams import Entry, Moment
from monitor.producer.subject import Subject
from monitor.producer.tokens import Groups, Spelling
from monitor.producer.toll import Toll

_DRAIN_SECONDS = 0.2
_LULL = 16
"""So many needless calls of the wrappers cost as much as taking them out and putting them back."""


class Probe(Protocol):
    def after_cycle(self, stream: str, cycle: int, step: int | None) -> None: ...

    def close(self) -> None: ...


class Watcher:
    """One attachment: to `model`, or with None to every model of the process."""

    def __init__(
        self,
        model: Module | None,
        settings: Settings,
        spelling: Spelling | None,
        groups: Groups | None,
    ) -> None:
        self.settings = settings
        self.channel = Channel(settings)
        self.probe: Probe | None = None
        self.only = None if model is None else Subject(model, spelling, groups)
        self._labels = spelling, groups
        self._subjects: weakref.WeakKeyDictionary[Module, Subject] = weakref.WeakKeyDictionary()
        self._knowledge: Knowledge = weakref.WeakKeyDictionary()
        self.trails: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
        self.budget = Budget(settings.budget, time.perf_counter())
        self.reporter = Reporter(self.channel, self.budget, settings.linger, self.fail)
        self.toll = Toll()
        self.decodings = Decodings(self.attempt)
        self._starting = threading.Lock()
        self._started = self.failed = self._thinned = self._was_watched = False
        self._wrappers_needed_until = math.inf
        self._latest: Entry | None = None
        self._step: int | None = None
        self.lookout = blind.Lookout(self.channel, self._announce)

    @property
    def listens(self) -> bool:
        recent = wrappers.calls < self._wrappers_needed_until
        return recent and self.channel.watched and not self.failed

    def claims(self, module: Module) -> bool:
        if self.only is None:
            # A lone layer of torch's own, such as a loss or a transform, is no model.
            return bool(module._modules) or not type(module).__module__.startswith("torch")
        if type(module).__hash__ is None:  # A dataclass, which no model can contain.
            return False
        if module in self.only.layout:
            return True
        return is_compiled(module) and any(part is self.only.model() for part in module.modules())

    def begin(self, call: Call) -> Listener | None:
        try:
            if not self._started:
                self._start(call.module)
            if (sender := self.channel.sender) and sender.watched:
                self.channel.greet()
                if not self.failed:
                    return self._begin(call, sender.joins)
            else:
                self._was_watched = False
            wrappers.remove()
        except Exception as error:
            self.fail(error)
        return None

    def passed(self, module: Module) -> None:
        self.attempt(self._pass, module, optional=False)

    def attempt(self, work: Callable[..., object], *args: Any, optional: bool = True) -> None:
        """Do some of capture's work, which costs the budget its time and the host nothing else."""
        try:
            if self.failed:
                return
            if self._was_watched:
                self.budget.charge(work, *args, optional=optional)
            else:
                work(*args)
        except Exception as error:
            self.fail(error)

    def stray(self) -> None:
        self.attempt(self.lookout.stray, optional=False)

    def log(self, step: Any, values: dict[str, Any]) -> None:
        self._step = step if isinstance(step, int) else self._step
        has_room = not self.reporter.courier.full or self.settings.lossless
        if self.channel.watched and (entry := self._latest) and has_room:
            self.attempt(self.reporter.scalars, entry, step, values, optional=False)

    def fail(self, error: Exception) -> None:
        """Switch capture off. The run stays listed, so that a monitor can be told why."""
        if self.failed:
            return
        self.failed = True
        cause = str(error) if isinstance(error, MonitorError) else repr(error)
        with suppress(Exception):  # The sender may be what failed.
            message = f"capture is off, and the model runs on. {cause}"
            self.channel.tell("capture_off", message, "error")

    def close(self) -> None:
        self.lookout.close(speak=not self.failed)
        self.reporter.close(None if self.settings.lossless else _DRAIN_SECONDS)
        self._started = self.failed = True
        if self.probe:
            self.probe.close()
        self.channel.close()

    def _start(self, module: Module) -> None:
        """Data loaders and launchers call modules too, but never show up as runs, nor wait."""
        if self.channel.sender is None and (get_worker_info() or not list(module.parameters())):
            return
        with self._starting:
            if not self._started:
                try:
                    self.channel.open()
                    if self.channel.sender:
                        self.channel.sender.wait_for_launcher()
                finally:
                    self._started = True

    def _announce(self) -> None:
        if self.channel.sender is None and not get_worker_info():
            with self._starting:
                self.attempt(self.channel.open)

    def _subject(self, module: Module) -> tuple[Subject, Module]:
        """The model that a claimed module belongs to, and the module less any compiled wrapper."""
        module = original(module)
        if self.only:
            model = self.only.model()
            return self.only, module if model is None or module in self.only.layout else model
        subject = self._subjects.get(module)
        if subject is None:
            subject = self._subjects[module] = Subject(module, *self._labels)
        return subject, module

    def _begin(self, call: Call, joins: int) -> Listener | None:
        start = time.perf_counter()
        if not self._was_watched:
            self._was_watched, self._thinned, self.toll = True, False, Toll()
            self.budget.resume(start)
        subject, module = self._subject(call.module)
        entry, listener = subject.entry(module), None
        wait = -entry.calls % self.settings.every
        if (wait and wait >= entry.window) or not self._affords(entry, start):
            self._thinned = True
        elif not self.lookout.cannot_see(call.module):
            if not subject.label:  # This happens once, so it is kept out of the budget.
                subject.prepare()
                start = time.perf_counter()
            moment = Moment(entry, entry.calls, entry.missed, not wait, self._thinned, joins)
            listener = self._capture(subject, call, module, moment)
        self._set_wrappers(listener)
        self.budget.spend(time.perf_counter() - start, optional=bool(listener))
        return listener

    def _set_wrappers(self, listener: Listener | None) -> None:
        if listener and not listener.shortcut:
            self._wrappers_needed_until = math.inf
            wrappers.install()
            return
        if listener:  # Many more steps will take the shortcut, so no lull is waited for.
            self._wrappers_needed_until = 0
        wrappers.remove()

    def _capture(self, subject: Subject, call: Call, module: Module, moment: Moment) -> Listener:
        compiled, call = is_compiled(call.module), Call(module, call.args, call.kwargs)
        assert subject.label
        if not compiled and (step := self.decodings.continued(moment.entry, call)):
            return StepCapture(self, subject.label, moment, *step)
        cycle = Cycle(call, subject.layout, self._knowledge, self.settings)
        return CallCapture(self, subject.label, moment, subject, cycle, compiled)

    def _pass(self, module: Module) -> None:
        subject, module = self._subject(module)
        self.count(subject.entry(module), taken=False)

    def _affords(self, entry: Entry, now: float) -> bool:
        courier = self.reporter.courier
        allowed = self.budget.allows(now, entry.window)
        if self.settings.lossless and courier.full:
            courier.drain()
        return self.settings.lossless or (allowed and not courier.full)

    def count(self, entry: Entry, *, taken: bool) -> None:
        entry.calls += 1
        entry.missed += not taken
        if taken:
            self._wrappers_needed_until = min(self._wrappers_needed_until, wrappers.calls + _LULL)
        if entry.attends or not self.lookout.heard:
            self._latest = entry
        if not self._was_watched:
            return
        self.budget.spend(self.toll.collect(), optional=taken)
        if entry.attends and (sender := self.channel.sender):
            sender.calls += 1
            if not taken:
                self.budget.count(False)
        if self.probe:
            stream, cycle = self.reporter.places(entry, entry.calls, entry.calls - entry.sent)[0]
            self.probe.after_cycle(stream, cycle, self._step)
