"""A watched model, and a cycle of it that is under way."""

import weakref
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch.nn import Module

from monitor.producer.sources.pytorch import backends
from monitor.producer.sources.pytorch.cycle import Cycle
from monitor.producer.sources.pytorch.layout import Layout
from monitor.producer.sources.pytorch.surprisal import LogitsFinder
from monitor.producer.streams import CallSeries, CallSnapshot
from monitor.producer.tokens import Groups, Labeller, TokenDecoder, find_decoder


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
class OpenCycle:
    """A cycle that is under way: one call of a model, or one of each layer in its list."""

    watched: WatchedModel
    series: CallSeries
    snapshot: CallSnapshot | None = None
    """None unless the session wants it."""
    capture: Cycle | None = None
    compiled: bool = False
    learning: bool = False
    """The model is in training mode, with gradients."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those that it was given by name."""
    numbers: dict[str, Any] = field(default_factory=dict)
    """Its step, loss and learning rate, until a frame has taken them."""
    evaluating: bool = False
    """The program trains, though not in this call."""
    layers: set[int] = field(default_factory=set)
