"""What a model's module tree says of its attention: names, stacks, and what is cross-attention."""

import re
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from torch.nn import Embedding, Module

from monitor.producer.sources.pytorch.private import COMPILED_CHILD, children

_ATTENTION = re.compile(r"attention|attn|mha", re.IGNORECASE)
_CROSS = re.compile(r"cross_?att|enc_?dec_?att|(^|\.)(encoder|src|multihead|x)_?attn($|\.)", re.I)
_LISTED = re.compile(r"(?:(?P<stack>.*?)\.)??\d+(?P<part>\..*|$)")
_CODER = re.compile(r"(?P<stack>.*(?:en|de)coder[^.]*)\.")


class Site(NamedTuple):
    """A module of the model, as a place where attention may run."""

    name: str
    stack: "weakref.ref[Module]"
    """The list of layers that it belongs to, or else the encoder, decoder or model around it."""
    part: str | None
    """Its path within its layer, which is empty for the layer itself. None outside any list."""
    attention: bool
    """Its class is named as attention."""
    cross: bool


class Layout:
    """The sites of one model, which it does not keep alive."""

    def __init__(self, model: "weakref.ref[Module]") -> None:
        self._model = model
        self._survey()

    def __contains__(self, module: Module) -> bool:
        return self._sites.get(module) is not None

    def site(self, module: Module) -> Site | None:
        if module not in self._sites:
            self._survey()  # The model may have changed, as when adapters are added.
        return self._sites.setdefault(module, None)

    def inner(self, module: Module) -> Sequence[Site]:
        """The attention modules inside `module`, in order."""
        return self._inner.get(module, ())

    def has_attention(self, module: Module) -> bool:
        """Whether the names of `module` or its parts promise attention."""
        return module in self._inner or id(module) in self.leaves

    def is_last_layer(self, module: Module) -> bool:
        """Whether no attention is to be expected of later layers in its list."""
        return module in self._last

    def refresh(self) -> bool:
        """Look again if layers have been removed, moved or replaced, and say whether they have."""
        changed = any(_child_ids(owner()) != before for owner, before in self._structure)
        if changed:
            self._survey()
        return changed

    def _survey(self) -> None:
        model = self._model()
        modules = dict(model.named_modules()) if model is not None else {}
        sites = {name: _site(name, modules) for name in modules}
        named = [name for name, site in sites.items() if site.attention]
        parents = {ancestor for name in named for ancestor in ancestors(name)}
        leaves = [name for name in named if name not in parents]
        inner: weakref.WeakKeyDictionary[Module, list[Site]] = weakref.WeakKeyDictionary()
        for leaf in leaves:
            for ancestor in modules.keys() & ancestors(leaf):
                inner.setdefault(modules[ancestor], []).append(sites[leaf])
        # Layers with attention come after the others, so that the last of them wins.
        by_attention = sorted(sites, key=lambda name: name in parents or sites[name].attention)
        last = {(sites[name].stack, sites[name].part): modules[name] for name in by_attention}
        self._inner, self._last = inner, weakref.WeakSet(last.values())
        outer = (name for name in modules if name in parents and sites[name].part is None)
        self._structure = [
            (weakref.ref(modules[name]), _child_ids(modules[name])) for name in outer
        ]
        self.leaves = frozenset(id(modules[name]) for name in leaves)
        """The ids of the attention modules that have no other inside."""
        tables = (id(one) for one in modules.values() if isinstance(one, Embedding))
        self.noted = self.leaves.union(tables)
        """The ids of the modules whose calls a cycle takes note of."""
        self._sites: weakref.WeakKeyDictionary[Module, Site | None] = weakref.WeakKeyDictionary(
            {module: sites[name] for name, module in modules.items()}
        )


def _child_ids(module: Module | None) -> list[int]:
    return [] if module is None else list(map(id, children(module).values()))


def ancestors(name: str) -> list[str]:
    parts = name.split(".") if name else []
    return [".".join(parts[:depth]) for depth in range(len(parts))]


def _site(name: str, modules: dict[str, Module]) -> Site:
    module, listed = modules[name], _LISTED.match(name)
    kind, match = type(module).__name__, listed or _CODER.match(name)
    declared = vars(module).get("is_cross_attention") is True
    return Site(
        name=name.replace(COMPILED_CHILD, "").replace("..", ".").strip(".") or kind,
        stack=weakref.ref(modules.get((match and match["stack"]) or "", modules[""])),
        part=listed["part"] if listed else None,
        attention=bool(_ATTENTION.search(kind)),
        cross=declared or bool(_CROSS.search(name) or _CROSS.search(kind)),
    )
