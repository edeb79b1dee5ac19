"""A model that is being watched."""

import weakref

from torch.nn import Module

from monitor.producer import backends
from monitor.producer.layout import Layout
from monitor.producer.streams import Entry
from monitor.producer.tokens import Groups, Labeller, Spelling, find_spelling


class Subject:
    """What is known of one model, which it does not keep alive. Each part is found when needed."""

    def __init__(self, model: Module, spelling: Spelling | None, groups: Groups | None) -> None:
        self.model = weakref.ref(model)
        self._spelling, self._groups = spelling, groups
        self._layout: Layout | None = None
        self.label: Labeller | None = None
        self._entries: weakref.WeakKeyDictionary[Module, tuple[Entry, Entry]]
        self._entries = weakref.WeakKeyDictionary()

    @property
    def layout(self) -> Layout:
        self._layout = self._layout or Layout(self.model)
        return self._layout

    def prepare(self) -> None:
        """Get ready for capture, which takes a moment."""
        if (model := self.model()) is not None:
            backends.install(model)
            self._spelling = self._spelling or find_spelling(model)
        self.label = Labeller(self._spelling, self._groups)

    def entry(self, module: Module) -> Entry:
        """The calls of the model, or of a part that is called by itself, in its present mode."""
        entries = self._entries.get(module)
        if entries is None:
            entries = self._entries[module] = Entry(training=False), Entry(training=True)
        return entries[bool(module.training)]
