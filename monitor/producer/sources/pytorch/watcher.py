"""The source that `attach` makes: follows a model's calls, and hands their rows to the session."""

import math
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from torch import OutOfMemoryError, is_grad_enabled
from torch.nn import Module
from torch.utils.data import get_worker_info

from monitor.producer.channel import stream_prefix
from monitor.producer.session import Session
from monitor.producer.sources.pytorch import backends, caches, calls, diagnostics, private
from monitor.producer.sources.pytorch.calls import ModuleCall
from monitor.producer.sources.pytorch.cycle import Cycle, LayerLists
from monitor.producer.sources.pytorch.decode import DecodePlan
from monitor.producer.sources.pytorch.inputs import Inputs
from monitor.producer.sources.pytorch.kernels import WrapperCost, wrappers
from monitor.producer.sources.pytorch.layout import Layout
from monitor.producer.sources.pytorch.sequences import Sequences
from monitor.producer.sources.pytorch.stack import Stack
from monitor.producer.sources.pytorch.surprisal import LogitsFinder
from monitor.producer.streams import CallSeries, CallSnapshot
from monitor.producer.tokens import Groups, Labeller, TokenDecoder, find_decoder
from monitor.producer.training.progress import TrainingProgress
from monitor.producer.transfer import PendingCopy

_UPKEEP_SECONDS = 0.5
_MOST_IDLE_CALLS = 16
"""So many needless calls of the wrappers cost as much as taking them out and putting them back."""


class WatchedModel:
    """What is known of one model, which it does not keep alive."""

    def __init__(self, model: Module, decode: TokenDecoder | None, groups: Groups | None) -> None:
        self.model = weakref.ref(model)
        self.label: Labeller | None = None
        self._decode, self._groups = decode, groups
        self._series: dict[tuple[object, bool], CallSeries] = {}

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.model)

    def prepare(self) -> None:
        """Get ready for capture, which takes a moment."""
        model = self.model()
        assert model is not None
        backends.install(model)
        self.logits_in = LogitsFinder(model)
        if self._decode is None:
            configs = (vars(module).get("config") for module in model.modules())
            name = next(filter(None, (getattr(one, "name_or_path", "") for one in configs)), "")
            self._decode = find_decoder(name, max(self.logits_in.vocabularies, default=0))
        self.label = Labeller(self._decode, self._groups)

    def series(self, module: Module) -> tuple[CallSeries, bool]:
        """The calls that one of `module` counts among, and whether it is one layer of a list."""
        site = None if module is self.model() else self.layout.site(module)
        listed = site is not None and site.part is not None
        key = (site.stack, site.part) if site and listed else site, bool(module.training)
        if key not in self._series:
            self._series[key] = CallSeries("model" if key[1] else "model/eval", training=key[1])
        return self._series[key], listed


@dataclass
class _OpenCycle:
    """A cycle that is under way: one call of a model, or one of each layer in its list."""

    watched: WatchedModel
    series: CallSeries
    call: CallSnapshot | None = None
    capture: Cycle | None = None
    compiled: bool = False
    learning: bool = False
    """The model is in training mode, with gradients."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those that it was given by name."""
    layers: set[int] = field(default_factory=set)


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
        self._plans: weakref.WeakKeyDictionary[Any, tuple[CallSeries, int, DecodePlan]]
        self._plans = weakref.WeakKeyDictionary()
        self._open: dict[tuple[int, CallSeries], _OpenCycle] = {}
        """By thread, the cycles whose remaining layers have yet to be called."""
        self.progress = TrainingProgress(session)
        self._sequences = Sequences(session)
        self._diagnostics = diagnostics.Diagnostics(session.channel, self._announce)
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
        self._sequences.finish_all()
        self.session.close()
        wrappers.remove()
        if not calls.watchers:
            backends.remove()

    def _keep_up(self) -> None:
        """What must happen even while the host calls no model."""
        while not self._closed.wait(_UPKEEP_SECONDS):
            self._diagnostics.check_threads()
            self.session.channel.greet()
            self._sequences.finish_orphans()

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

    def _begin(self, call: ModuleCall, start: float) -> tuple[_OpenCycle, bool]:
        """The cycle that a call belongs to, and whether it will end with that call."""
        compiled = private.is_compiled(call.module)
        watched, module = self._model_of(call.module)
        series, listed = watched.series(module)
        cycle = self._open.pop((threading.get_ident(), series), None)
        if cycle and id(module) in cycle.layers:
            self._end(cycle, None)
        call = ModuleCall(module, call.args, call.kwargs) if module is not call.module else call
        if cycle is None or id(module) in cycle.layers:
            self._sequences.finish_orphans()
            cycle = _OpenCycle(watched, series, self.session.begin(series), compiled=compiled)
            cycle.arguments, cycle.learning = call.kwargs, series.training and is_grad_enabled()
            if cycle.call and not self._diagnostics.cannot_see(module):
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

    def _capture(self, cycle: _OpenCycle, call: ModuleCall, listed: bool) -> Cycle:
        layout, outer, plan = cycle.watched.layout, [call], {}
        if layout.refresh():
            self._plans.clear()
            for info in (one for known in self._lists.values() for one in known.stacks.values()):
                info.selected = {}
        if listed:
            outer += [one for one in calls.enclosing_methods() if one.module in layout][:1]
        elif self._plans and (cache := caches.find_cache(call.arguments.values())) is not None:
            series, batch, kept = self._plans.pop(cache, (None, 0, {}))
            if series is cycle.series and Inputs(outer, True).is_step(batch):
                plan = kept
        return Cycle(outer, layout, self._lists, self.session, plan)

    def _keep_open(self, cycle: _OpenCycle, output: Any) -> None:
        self._open[threading.get_ident(), cycle.series] = cycle

    def _end(self, cycle: _OpenCycle, output: Any) -> None:
        session, captured = self.session, cycle.capture is not None
        numbers: dict[str, Any] = {}
        session.guard(self._follow_training, cycle, output, numbers, optional=captured)
        if captured:
            evaluating = self.progress.is_evaluating
            session.guard(private.unobserved, self._report, cycle, output, numbers, evaluating)
            self._wrappers_needed_until = min(
                self._wrappers_needed_until, wrappers.calls + _MOST_IDLE_CALLS
            )
        seconds = self._cost.collect()
        if session.channel.watched:
            session.budget.spend(seconds, optional=captured)
        session.end(cycle.series, captured=bool(cycle.capture and not cycle.capture.abandoned))
        if numbers and not cycle.series.window:
            session.log(numbers, cycle.series)

    def _follow_training(self, cycle: _OpenCycle, output: Any, numbers: dict[str, Any]) -> None:
        captured = cycle.capture is not None
        if captured or not self.session.channel.watched or self._diagnostics.is_plain_call():
            numbers |= self.progress.cycle_ended(
                cycle.series, cycle.arguments, output, captured=captured
            )

    def _report(
        self, cycle: _OpenCycle, output: Any, numbers: dict[str, Any], evaluating: bool
    ) -> None:
        """Takes the `numbers` away if it sends them."""
        capture = cycle.capture
        assert capture
        self._cost.sample()
        try:
            if not capture.abandoned:
                capture.read_deferred()
                self._send(cycle, capture, output, numbers, evaluating)
        except OutOfMemoryError:
            capture.abandoned = diagnostics.OUT_OF_MEMORY
        if capture.abandoned:
            self._diagnostics.tell(capture.abandoned)

    def _send(
        self,
        cycle: _OpenCycle,
        capture: Cycle,
        output: Any,
        numbers: dict[str, Any],
        evaluating: bool,
    ) -> None:
        call, label = cycle.call, cycle.watched.label
        if not (call and label):
            return
        if capture.ambiguous:
            self._diagnostics.tell(diagnostics.AMBIGUOUS)
            return
        for layer in capture.first_layers if stream_prefix() else ():
            self._diagnostics.check_split(*layer)
        stacks, copy, taken = list(capture.stacks.values()), PendingCopy(), []
        has_one_decoder = sum(stack.causal for stack in stacks) == 1
        logits = cycle.watched.logits_in(output) if has_one_decoder else None
        for stack in stacks:
            if windows := stack.finish(
                copy, logits, capture.ids_of(stack), training=cycle.learning
            ):
                taken.append((windows, self._sequences.owners(_cache_of(stack, output))))
        self._diagnostics.saw_attention |= bool(stacks)
        self._explain(cycle, capture, stacks, shown=bool(taken))
        if taken:
            new_rows = partial(self._sequences.new_rows, evaluating=evaluating)
            self.session.send(
                call, lambda: [new_rows(*one, call, label) for one in taken], copy, numbers
            )
            numbers.clear()
        if (
            len(stacks) == 1
            and capture.plan
            and (capture.planned or _outer_call_shows_inputs(capture))
        ):
            self._plans[stacks[0].inputs.cache] = cycle.series, stacks[0].batch, capture.plan

    def _explain(
        self, cycle: _OpenCycle, capture: Cycle, stacks: list[Stack], *, shown: bool
    ) -> None:
        """Say once whatever of this cycle gives no reading."""
        module, left_out = capture.outer[0].module, capture.left_out()
        causes: dict[str, list[str]] = {}
        for site, cause in left_out.items():
            info = capture.info_of(site).layers[site.name]
            if not info.reported:
                causes.setdefault(cause, []).append(site.name)
            info.reported = True
        unexplained = not (stacks or capture.ran_empty or capture.refused)
        if unexplained and (not left_out or diagnostics.hidden_by(module, cycle.compiled)):
            has_attention = cycle.watched.layout.has_attention(module)
            if has_attention or not self.session.probe:
                sure = self.only is not None and self.only.model() is module
                self._diagnostics.saw_nothing(
                    module, compiled=cycle.compiled, has_attention=has_attention, sure=sure
                )
        elif causes and not capture.ran_empty:
            self._diagnostics.left_out(causes, others_shown=bool(stacks))
        if stacks and not shown:
            settings, stack = self.session.settings, stacks[0]
            cause = (
                f"`layers` is {list(settings.layers or ())}, but the stack has {len(stack.names)}, "
                f"from `{stack.names[0]}` to `{stack.names[-1]}`"
                if stack.shown
                else f"`sequence` is {settings.sequence}, but a batch has {stack.sequences}"
            )
            self.session.channel.tell("nothing_selected", f"a cycle was passed over: {cause}")


def _cache_of(stack: Stack, output: Any) -> Any:
    """A compiled model shows a new cache only in its output."""
    cache = stack.inputs.cache
    if cache is None and isinstance(output, dict):
        cache = caches.find_cache(output.values())
    return cache


def _outer_call_shows_inputs(capture: Cycle) -> bool:
    """Whether the outermost call shows all that the inner ones do, as the fast route needs."""
    (stack,) = capture.stacks.values()
    inner, outer, shape = stack.inputs, Inputs(capture.outer, True), (stack.batch, 1)
    has_ids = outer.ids(shape) is not None or inner.ids(shape) is None
    return inner.cache is not None and outer.cache is inner.cache and has_ids
