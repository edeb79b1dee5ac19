"""Hands a captured cycle to the session, and says what of it could not be shown."""

import weakref
from functools import partial
from typing import Any

from torch import OutOfMemoryError

from monitor.producer.channel import stream_prefix
from monitor.producer.session import Session
from monitor.producer.sources.pytorch import caches, diagnostics
from monitor.producer.sources.pytorch.cycle import Cycle
from monitor.producer.sources.pytorch.decode import DecodePlan
from monitor.producer.sources.pytorch.inputs import Inputs
from monitor.producer.sources.pytorch.sequences import Sequences
from monitor.producer.sources.pytorch.stack import Stack
from monitor.producer.sources.pytorch.watched import OpenCycle, WatchedModel
from monitor.producer.streams import CallSeries
from monitor.producer.transfer import PendingCopy


class Reporter:
    """Finishes the cycles of one attachment."""

    def __init__(
        self, session: Session, explainer: diagnostics.Diagnostics, only: WatchedModel | None
    ) -> None:
        self._session, self._diagnostics, self._only = session, explainer, only
        self.sequences = Sequences(session)
        self.plans: weakref.WeakKeyDictionary[Any, tuple[CallSeries, int, DecodePlan]]
        self.plans = weakref.WeakKeyDictionary()
        """By cache: how its last step ran, and at what batch size."""

    def report(self, cycle: OpenCycle, capture: Cycle, output: Any) -> None:
        try:
            if not capture.abandoned:
                capture.read_deferred()
                self._send(cycle, capture, output)
        except OutOfMemoryError:
            capture.abandoned = diagnostics.OUT_OF_MEMORY
        if capture.abandoned:
            self._diagnostics.tell(capture.abandoned)

    def _send(self, cycle: OpenCycle, capture: Cycle, output: Any) -> None:
        call, label = cycle.snapshot, cycle.watched.label
        if not (call and label):
            return
        if capture.ambiguous:
            self._diagnostics.tell(diagnostics.AMBIGUOUS)
            return
        if capture.first_layers and stream_prefix():
            for layer in capture.first_layers:
                self._diagnostics.check_split(*layer)
        stacks, copy, taken = list(capture.stacks.values()), PendingCopy(), []
        has_one_decoder = sum(stack.causal for stack in stacks) == 1
        logits = cycle.watched.logits_in(output) if has_one_decoder else None
        for stack in stacks:
            if windows := stack.finish(
                copy, logits, capture.ids_of(stack), training=cycle.learning
            ):
                taken.append((windows, self.sequences.owners(_cache_of(stack, output))))
        self._diagnostics.saw_attention |= bool(stacks)
        self._explain(cycle, capture, stacks, shown=bool(taken))
        if taken:
            new_rows = partial(self.sequences.new_rows, evaluating=cycle.evaluating)
            self._session.send(
                call, lambda: [new_rows(*one, call, label) for one in taken], copy, cycle.numbers
            )
            cycle.numbers = {}
        if (
            len(stacks) == 1
            and capture.plan
            and (capture.planned or _outer_call_shows_inputs(capture))
        ):
            self.plans[stacks[0].inputs.cache] = cycle.series, stacks[0].batch, capture.plan

    def _explain(
        self, cycle: OpenCycle, capture: Cycle, stacks: list[Stack], *, shown: bool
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
            if has_attention or not self._session.probe:
                sure = self._only is not None and self._only.model() is module
                self._diagnostics.saw_nothing(
                    module, compiled=cycle.compiled, has_attention=has_attention, sure=sure
                )
        elif causes and not capture.ran_empty:
            self._diagnostics.left_out(causes, others_shown=bool(stacks))
        if stacks and not shown:
            settings, stack = self._session.settings, stacks[0]
            cause = (
                f"`layers` is {list(settings.layers or ())}, but the stack has {len(stack.names)}, "
                f"from `{stack.names[0]}` to `{stack.names[-1]}`"
                if stack.shown
                else f"`sequence` is {settings.sequence}, but a batch has {stack.sequences}"
            )
            self._session.channel.tell("nothing_selected", f"a cycle was passed over: {cause}")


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
