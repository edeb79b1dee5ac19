"""Sorts the attention heard during one call of a model into stacks."""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from monitor.config import Settings
from monitor.producer import calls
from monitor.producer.attention import Attention
from monitor.producer.calls import Call, Heard
from monitor.producer.context import Context, generation
from monitor.producer.layout import Layout, Site, reads_another_sequence
from monitor.producer.outline import Sketch
from monitor.producer.spans import looks_ahead, readable
from monitor.producer.stack import Known, Stack

Knowledge = weakref.WeakKeyDictionary[Module, list[Known]]
"""For each list of layers, its stacks: several, if it changes the number of tokens on the way."""


class Cycle:
    """One outermost call, while it is captured."""

    def __init__(
        self, call: Call, layout: Layout, knowledge: Knowledge, settings: Settings
    ) -> None:
        self.call = call
        self._layout, self._knowledge, self._settings = layout, knowledge, settings
        self._stacks: dict[tuple[weakref.ref[Module], int], Stack] = {}
        self._visits: Counter[Module] = Counter()
        self.sketch = Sketch()
        self.empty = False
        """Attention ran, but on no token."""

    @property
    def stacks(self) -> list[Stack]:
        return list(self._stacks.values())

    @property
    def ambiguous(self) -> bool:
        """Whether compiled code left out layers, so that call order no longer tells the stacks."""
        for module, visits in self._visits.items():
            sites = self._sites(module)
            if visits % len(sites) and len({(site.stack, site.cross) for site in sites}) > 1:
                return True
        return False

    def add(self, heard: Heard) -> None:
        attention = heard.attention()
        if not attention or attention.device.type not in ("cpu", "cuda"):
            return
        if not attention.size:
            self.empty = True
            return
        self.sketch.note(heard, attention)
        call = next((call for call in calls.running() if self._sites(call.module)), self.call)
        sites = self._sites(call.module)
        site = sites[self._visits[call.module] % len(sites)]
        self._visits[call.module] += 1
        if site.cross or reads_another_sequence(call.args, call.kwargs):
            return
        if _is_packed(attention, call):
            attention = attention.unpacked()
        key = site.stack, attention.queries
        stack = self._stacks.get(key) or self._open(site, attention, call.module)
        if stack and stack.admits(attention):
            self._stacks[key] = stack
            reach = vars(call.module).get("sliding_window")
            stack.add(site.name, attention, reach)
            self.sketch.place(heard, site.name, reach)

    def _sites(self, module: Module) -> Sequence[Site]:
        sites = self._layout.sites(module)
        if len(sites) > 1 and self.call.kwargs.get("encoder_outputs") is not None:
            return [site for site in sites if "encoder" not in site.name.split(".")] or sites
        return sites

    def _open(self, site: Site, attention: Attention, module: Module) -> Stack | None:
        container = site.stack()
        assert container is not None
        stacks = self._knowledge.setdefault(container, [])
        place = sum(stack == site.stack for stack, _ in self._stacks)
        if place and attention.keys != attention.queries:
            return None  # Cross-attention, or the decode steps of a generate() inside this call.
        if place == len(stacks):
            stacks.append(Known())
        known, running = stacks[place], [*calls.running(), self.call]
        causal, answer = self._is_causal(attention, module, known)
        context = Context(running, causal)
        if attention.keys != attention.queries:
            follows = attention.queries == 1 or attention.causal or known.causal
            if attention.keys < attention.queries or not (follows or context.cache is not None):
                return None
        stack = Stack(attention, known, causal, context, generation(), self._settings)
        stack.looks_ahead = answer
        return stack

    def _is_causal(
        self, attention: Attention, module: Module, known: Known
    ) -> tuple[bool, Tensor | None]:
        """The answer, or a guess and the mask's own word, which is still on the GPU."""
        declared: Any = vars(module).get("is_causal")
        if attention.causal or declared is True or attention.keys > attention.queries:
            return True, None
        if attention.queries == 1:
            return declared is not False and known.causal is not False, None
        if attention.bias is None:
            return False, None
        ahead = looks_ahead(attention, min(self._settings.sequence, attention.batch - 1))
        if readable(attention.device):
            return not ahead, None
        return (declared is not False if known.causal is None else known.causal), ahead


def _is_packed(attention: Attention, call: Call) -> bool:
    """In a masked decode step, transformers passes the heads of a group as if they were tokens."""
    if attention.queries == 1 or attention.queries != vars(call.module).get("num_key_value_groups"):
        return False
    states = call.args[0] if call.args else call.kwargs.get("hidden_states")
    return isinstance(states, Tensor) and states.shape[1] == 1
