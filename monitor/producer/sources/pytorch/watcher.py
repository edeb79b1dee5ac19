"""The source that `attach` makes: follows a model's calls, and hands their rows to the session."""

import math
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import is_grad_enabled
from torch.nn import Module
from torch.utils.data import get_worker_info

from monitor.producer.session import Session
from monitor.producer.sources.pytorch import backends, caches, calls, diagnostics, private
from monitor.producer.sources.pytorch.calls import ModuleCall
from monitor.producer.sources.pytorch.cycle import Cycle, LayerLists
from monitor.producer.sources.pytorch.inputs import Inputs
from monitor.producer.sources.pytorch.kernels import WrapperCost, wrappers
from monitor.producer.sources.pytorch.reporter import Reporter
from monitor.producer.sources.pytorch.watched import OpenCycle, WatchedModel
from monitor.producer.streams import CallSeries
from monitor.producer.tokens import Groups, TokenDecoder
from monitor.producer.training.progress import TrainingProgress

_UPKEEP_SECONDS = 0.5
_MOST_IDLE_CALLS = 16
"""So many needless calls of the wrappers cost as much as taking them out and putting them back."""


class Watcher:
    """One attachment: to `model`, or with None to every model of the process."""

    def __init__(
        self,
        session: Session,
        model: Module | None,
        decode: TokenDecoder | None,
        groups: Groups | None,
    ) -> None:
        self.session = session
        self._watch = partial(WatchedModel, decode=decode, groups=groups)
        self.only = None if model is None else self._watch(model)
        self._models: weakref.WeakKeyDictionary[Module, WatchedModel] = weakref.WeakKeyDictionary()
        self._lists: LayerLists = weakref.WeakKeyDictionary()
        self._open: dict[tuple[int, CallSeries], OpenCycle] = {}
        """By thread, the cycles whose remaining layers have yet to be called."""
        self.progress = TrainingProgress(session)
        self._diagnostics = diagnostics.Diagnostics(session.channel, self._announce)
        self._reporter = Reporter(session, self._diagnostics, self.only)
        self._cost, self._wrappers_needed_until = WrapperCost(), math.inf
        self._starting, self._started = threading.Lock(), False
        self._closed = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, name="phi-monitor", daemon=True)
        wrappers.install()
        calls.install()
        # An attachment to one model comes before one to all.
        calls.watchers.insert(0 if self.only else len(calls.watchers), self)
        self._upkeep.start()

    @property
    def needs_wrappers(self) -> bool:
        recent = wrappers.calls < self._wrappers_needed_until
        return recent and self.session.channel.watched and not self.session.failed

    def claims(self, module: Module) -> bool:
        try:
            return self._is_watched(module)
        except Exception as error:
            self.session.fail(error)
            return False

    def _is_watched(self, module: Module) -> bool:
        if type(module).__hash__ is None:  # A dataclass, which no model can contain.
            return False
        if self.only is None:
            # A lone layer of torch's own, such as a loss or a transform, is no model.
            return bool(private.children(module)) or not type(module).__module__.startswith("torch")
        if module in self.only.layout:
            return True
        model = self.only.model()
        return private.is_compiled(module) and any(part is model for part in module.modules())

    def begin(self, call: ModuleCall) -> tuple[Cycle | None, Callable[[Any], None]]:
        try:
            start = time.perf_counter()
            if not self._started:
                self._start(call.module)
                start = time.perf_counter()
            cycle, is_last = self._begin(call, start)
        except Exception as error:
            self.session.fail(error)
            return None, lambda output: None
        return cycle.capture, partial(self._end if is_last else self._keep_open, cycle)

    def stray_kernel(self) -> None:
        self.session.guard(self._diagnostics.stray_kernel, optional=False)

    def end_open_cycles(self) -> None:
        """This thread has moved on, so layers that it has not called were skipped."""
        for key in [key for key in tuple(self._open) if key[0] == threading.get_ident()]:
            self._end(self._open.pop(key), None)

    def detach(self) -> None:
        calls.watchers.remove(self)
        self.progress.close()

    def close(self) -> None:
        self.detach()
        self._started = True
        self._closed.set()
        if self._upkeep.is_alive():
            self._upkeep.join(_UPKEEP_SECONDS)
        self.end_open_cycles()
        self.session.guard(self._diagnostics.tell_pending)
        self._reporter.sequences.finish_all()
        self.session.close()
        wrappers.remove()
        if not calls.watchers:
            backends.remove()

    def _keep_up(self) -> None:
        """What must happen even while the host calls no model."""
        while not self._closed.wait(_UPKEEP_SECONDS):
            self._diagnostics.check_threads()
            self.session.channel.greet()
            self._reporter.sequences.finish_orphans()

    def _start(self, module: Module) -> None:
        """Data loaders and launchers call modules too, but never show up as runs, nor wait."""
        channel = self.session.channel
        if channel.sender is None and (get_worker_info() or not list(module.parameters())):
            return
        with self._starting:
            if not self._started:
                try:
                    channel.open()
                    if channel.sender:
                        channel.sender.wait_for_launcher()
                finally:
                    self._started = True

    def _announce(self) -> None:
        if self.session.channel.sender is None and not get_worker_info():
            with self._starting:
                self.session.guard(self.session.channel.open)

    def _model_of(self, module: Module) -> tuple[WatchedModel, Module]:
        """The model that a claimed module belongs to, and the module less any compiled wrapper."""
        module = private.original(module)
        if self.only:
            model = self.only.model()
            return self.only, module if model is None or module in self.only.layout else model
        watched = self._models.get(module)
        if watched is None or watched.model() is None:
            watched = self._watch(module)
            if not any(site.part is not None for site in watched.layout.inner(module)):
                # It has no list of attention layers, and may be one layer that its model calls.
                owners = (call.module for call in calls.enclosing_methods())
                owner = next((one for one in owners if module in one.modules()), module)
                watched = self._models.setdefault(owner, self._watch(owner))
            self._models[module] = watched
        return watched, module

    def _begin(self, call: ModuleCall, start: float) -> tuple[OpenCycle, bool]:
        """The cycle that a call belongs to, and whether it will end with that call."""
        compiled = private.is_compiled(call.module)
        watched, module = self._model_of(call.module)
        series, listed = watched.series(module)
        cycle = self._open.pop((threading.get_ident(), series), None)
        if cycle and id(module) in cycle.layers:
            self._end(cycle, None)
        call = ModuleCall(module, call.args, call.kwargs) if module is not call.module else call
        if cycle is None or id(module) in cycle.layers:
            self._reporter.sequences.finish_orphans()
            cycle = OpenCycle(watched, series, self.session.begin(series), compiled=compiled)
            cycle.arguments, cycle.learning = call.kwargs, series.training and is_grad_enabled()
            if cycle.snapshot and not self._diagnostics.cannot_see(module):
                if watched.label is None:  # This happens once, so it is kept out of the budget.
                    watched.prepare()
                    start = time.perf_counter()
                cycle.capture = self._capture(cycle, call, listed)
        elif cycle.capture:
            cycle.capture.outer = [call, *cycle.capture.outer[1:]]
        cycle.layers.add(id(module))
        if cycle.capture:
            self._wrappers_needed_until = math.inf
            wrappers.install()
        else:
            wrappers.remove()
        if self.session.channel.watched:
            self.session.budget.spend(time.perf_counter() - start, optional=bool(cycle.capture))
        return cycle, not listed or watched.layout.is_last_layer(module)

    def _capture(self, cycle: OpenCycle, call: ModuleCall, listed: bool) -> Cycle:
        layout, outer, plan, plans = cycle.watched.layout, [call], {}, self._reporter.plans
        if layout.refresh():
            plans.clear()
            for info in (one for known in self._lists.values() for one in known.stacks.values()):
                info.selected = {}
        if listed:
            outer += [one for one in calls.enclosing_methods() if one.module in layout][:1]
        elif plans and (cache := caches.find_cache(call.arguments.values())) is not None:
            series, batch, kept = plans.pop(cache, (None, 0, {}))
            if series is cycle.series and Inputs(outer, True).is_step(batch):
                plan = kept
        return Cycle(outer, layout, self._lists, self.session, plan)

    def _keep_open(self, cycle: OpenCycle, output: Any) -> None:
        self._open[threading.get_ident(), cycle.series] = cycle

    def _end(self, cycle: OpenCycle, output: Any) -> None:
        session, capture = self.session, cycle.capture
        session.guard(self._follow_training, cycle, output, optional=bool(capture))
        if capture:
            session.guard(private.unobserved, self._report, cycle, capture, output)
            idle_from = wrappers.calls + _MOST_IDLE_CALLS
            self._wrappers_needed_until = min(self._wrappers_needed_until, idle_from)
        seconds = self._cost.collect()
        if session.channel.watched:
            session.budget.spend(seconds, optional=bool(capture))
        session.end(cycle.series, captured=bool(capture and not capture.abandoned))
        if cycle.numbers and not cycle.series.window:
            session.log(cycle.numbers, cycle.series)

    def _follow_training(self, cycle: OpenCycle, output: Any) -> None:
        session, capture = self.session, cycle.capture
        self.progress.count_call()
        # A criterion or a transform is called like a model, but has no stream to put numbers on.
        has_stream = cycle.series.attends or session.probe or (capture and capture.stacks)
        if has_stream and (capture or (session.channel.watched and diagnostics.is_plain_call())):
            cycle.numbers = self.progress.numbers(
                cycle.series, cycle.arguments, output, captured=bool(capture)
            )
            cycle.evaluating = self.progress.is_evaluating

    def _report(self, cycle: OpenCycle, capture: Cycle, output: Any) -> None:
        self._cost.sample()
        self._reporter.report(cycle, capture, output)
