"""Sorts the kernels that run during one call of a model into stacks of self-attention."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, groupby, takewhile
from typing import Any

from torch import OutOfMemoryError, Tensor
from torch.nn import Module

from monitor.producer.session import Session
from monitor.producer.sources.pytorch import (
    caches,
    calls,
    decode,
    diagnostics,
    private,
    self_attention,
    spans,
)
from monitor.producer.sources.pytorch.attention import (
    Attention,
    Fused,
    UnreadableError,
    is_cheap_to_read,
)
from monitor.producer.sources.pytorch.calls import KernelCall, ModuleCall
from monitor.producer.sources.pytorch.decode import DecodePlan, PlannedLayer
from monitor.producer.sources.pytorch.inputs import Inputs
from monitor.producer.sources.pytorch.layout import Layout, Site, ancestors
from monitor.producer.sources.pytorch.self_attention import LayerInfo
from monitor.producer.sources.pytorch.sequences import SHARED_CACHE
from monitor.producer.sources.pytorch.stack import Stack, StackInfo
from monitor.producer.transfer import is_capturing_graph

_REPEATED = (
    "runs more than once in one call of the model, and only its first pass is shown; to see each, "
    "attach to the inner model"
)
_NO_CACHE = "has a cache where the rest of its stack has none, or the reverse"
_UNSEEN = (
    "runs neither sdpa nor a softmax over its keys: it is linear attention, which has no map, or "
    "has a kernel of its own, in which case use F.scaled_dot_product_attention"
)


class ListInfo:
    """What earlier cycles have shown of one list of layers."""

    def __init__(self) -> None:
        self.stacks: defaultdict[int, StackInfo] = defaultdict(StackInfo)
        """Several, if the list changes the number of tokens on the way."""
        self.layers: defaultdict[str, LayerInfo] = defaultdict(LayerInfo)


LayerLists = weakref.WeakKeyDictionary[Module, ListInfo]


class Cycle:
    """One outermost call, while it is captured."""

    def __init__(
        self,
        outer: Sequence[ModuleCall],
        layout: Layout,
        lists: LayerLists,
        session: Session,
        plan: DecodePlan,
    ) -> None:
        """`outer` is the call, and any method around it that calls the layers one by one."""
        self.outer, self.noted = outer, layout.noted
        self.embedded: list[Any] = []
        self.entered: list[Module] = []
        self.stacks: dict[tuple[object, int, int], Stack] = {}
        self.plan = plan
        """Filled in as layers prove fit for the fast route."""
        self.ran_empty = False
        """Attention ran on a batch of no sequences."""
        self.abandoned: str | None = None
        """Why nothing of this cycle can be shown."""
        self.first_layers: list[tuple[Module, int]] = []
        """Each stack's, with its number of heads."""
        self._layout, self._lists, self._session = layout, lists, session
        self.planned = dict(plan)
        self._deferred: list[tuple[PlannedLayer, KernelCall]] = []
        self._entered_at_kernel = 0
        self.refused: dict[Site, str] = {}
        self._seen: set[str] = set()
        self._visits: Counter[Module] = Counter()
        self._uses: Counter[str] = Counter()
        self._last: dict[object, tuple[str, int, int] | None] = {}
        """Each list's last layer, with its queries and keys. None once the list has begun again."""

    @private.uncompiled
    def kernel_returned(self, call: KernelCall) -> None:
        entered, before = self.entered, self._entered_at_kernel
        layer = self.planned.get(id(entered[-1])) if len(entered) > before else None
        if layer and layer.read is call.read and layer.caller is call.caller:
            self._entered_at_kernel = len(entered)
            self._deferred.append((layer, call))
        else:
            private.outside_dynamo(self._session.guard, private.unobserved, self._read, call)

    def read_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for (reach, *_), group in groupby(deferred, decode.likeness):
            layers = [(layer.site, call) for layer, call in group if not layer.site.cross]
            if not layers:
                continue
            first = decode.one_query(layers[0][1])
            stack = self._stack(layers[0][0], first, None)
            for _, run in groupby(layers, lambda one, wants=stack.wants: wants(one[0].name)):  # type: ignore[misc]
                sites, kernel_calls = zip(*run, strict=True)
                names = [site.name for site in sites]
                stack.add(names, first, decode.Layers(kernel_calls, first), reach)
            self._uses.update(site.name for site, _ in layers)
            self._last[sites[-1].stack] = names[-1], 1, first.keys

    @property
    def ambiguous(self) -> bool:
        """Whether compiled code left out layers, so that call order no longer tells the stacks."""
        for module, visits in self._visits.items():
            sites = self._inner_sites(module)
            if visits % len(sites) and len({(site.stack, site.cross) for site in sites}) > 1:
                return True
        return False

    def left_out(self) -> dict[Site, str]:
        """The attention modules that ran and are not shown, each with the reason."""
        if self.planned:  # The step that made the plan has named those that showed no kernel.
            return self.refused
        sites = (site for site in map(self._layout.site, self.entered) if site and not site.cross)
        # A module may be named as attention, and yet be a helper of one that has been seen.
        unseen = (
            site for site in sites if self._seen.isdisjoint([site.name, *ancestors(site.name)])
        )
        return dict.fromkeys(unseen, _UNSEEN) | self.refused

    def ids_of(self, stack: Stack) -> Tensor | None:
        """A stack's token ids. A decoder's are never those that an encoder was given."""
        encoders = [one for one in self.stacks.values() if stack.causal and not one.causal]
        taken = [ids for one in encoders if (ids := self.ids_of(one)) is not None]
        return stack.inputs.ids((stack.batch, stack.queries), self.embedded, taken)

    def info_of(self, site: Site) -> ListInfo:
        container = site.stack()
        assert container is not None
        if container not in self._lists:
            self._lists[container] = ListInfo()
        return self._lists[container]

    def _read(self, kernel: KernelCall) -> None:
        if private.in_backward() or self.abandoned:
            return
        # Inductor checks that its pool holds only the graph's outputs, even as it warms up.
        if is_capturing_graph() or any(map(private.runs_cuda_graphs, calls.inner_frames())):
            self.abandoned = diagnostics.CUDA_GRAPH
            return
        if (call := self._innermost_call()) is None:
            return
        site, hidden = self._site(call.module)
        try:
            attention = kernel.attention()
            if attention is None or attention.device.type not in ("cpu", "cuda"):
                return
            if not attention.size:
                self.ran_empty = True
            elif hidden:
                if attention := self_attention.by_shape(attention, call):
                    self._visits[call.module] += 1
                    self._add(site, attention, call, None)
            else:
                own = not site.cross and self_attention.on_own_tokens(
                    attention, call, named=site.attention, alone=not self._layout.leaves
                )
                self._add(site._replace(cross=not own), own or attention, call, kernel)
        except OutOfMemoryError:
            self.abandoned = diagnostics.OUT_OF_MEMORY
        except UnreadableError as error:
            self._seen.add(site.name)
            if not site.cross:
                self.refused.setdefault(site, str(error))

    def _innermost_call(self) -> ModuleCall | None:
        """That of the model's own module. None if it has called on another model, as hooks do."""
        for call in calls.running():
            if self._layout.site(call.module):
                return call
            inner = private.original(call.module)
            if not self._layout.site(inner) and self._is_foreign(inner):
                return None
        return self.outer[0]

    def _is_foreign(self, module: Module) -> bool:
        """A module that has weights, and is no mere wrapper of the model's own."""
        has_weights = next(module.parameters(), None) is not None
        return has_weights and not any(part in self._layout for part in module.modules())

    def _site(self, module: Module) -> tuple[Site, bool]:
        """Where a kernel ran, and whether that is a module inside `module` that was not called.

        Compiled code and PyTorch's fast paths run attention modules without calling them.
        """
        if inner := self._inner_sites(module):
            stack = list(calls.inner_frames())
            by_hand = sum(frame.f_code.co_name == "forward" for frame in stack) == 1
            if not by_hand or _is_torch_own(module) or any(map(private.is_dynamo, stack)):
                return inner[self._visits[module] % len(inner)], True
        site = self._layout.site(module)
        assert site
        return site, False

    def _inner_sites(self, module: Module) -> Sequence[Site]:
        sites = self._layout.inner(module)
        if len(sites) > 1 and "encoder_outputs" in self.outer[0].arguments:
            return [site for site in sites if "encoder" not in site.name.split(".")] or sites
        return sites

    def _add(
        self, site: Site, attention: Attention, call: ModuleCall, kernel: KernelCall | None
    ) -> None:
        """`kernel` is None where the layer's own call was not seen."""
        if site.attention or not site.cross:
            self._seen.add(site.name)
        cache, keys = caches.find_cache(call.arguments.values()), attention.keys
        reach = vars(call.module).get("sliding_window")
        if not site.cross:
            self.read_deferred()
            info = self.info_of(site).layers[site.name]
            attention.keys = self_attention.own_keys(attention, call, cache, info)
            self_attention.add_given_mask(attention, call)
            if (name := self._name(site, attention, call)) is None:
                return
            self._stack(site, attention, call).add([name], attention, attention, reach)
            if name != site.name:
                self.plan.pop(id(call.module), None)
                return
        if kernel and isinstance(attention, Fused) and attention.queries == 1 and cache is not None:
            plain = attention.keys == keys > 1 and caches.holds(cache, attention.key)
            fits = (plain or site.cross) and kernel.args[1] is attention.key
            if fits and not any(map(private.is_dynamo, calls.inner_frames())):
                self.plan[id(call.module)] = PlannedLayer(site, reach, kernel.read, kernel.caller)

    def _name(self, site: Site, attention: Attention, call: ModuleCall) -> str | None:
        """One layer may attend many times, and its later uses are numbered."""
        here, last = (site.name, attention.queries, attention.keys), self._last.get(site.stack, ())
        if site.name in self._uses and "cu_seqlens" in call.arguments:
            return None  # It attends to each document in turn, and the first is shown.
        if last is None or (site.name in self._uses and here != last):
            self._last[site.stack] = None
            raise UnreadableError(_REPEATED)
        self._last[site.stack] = here
        self._uses[site.name] += 1
        return site.name if (uses := self._uses[site.name]) == 1 else f"{site.name}#{uses}"

    def _stack(self, site: Site, attention: Attention, call: ModuleCall | None) -> Stack:
        """The stack that a layer belongs to. `call` is None on the fast route."""
        key, cached = (
            (site.stack, attention.batch, attention.queries),
            attention.keys > attention.queries,
        )
        if stack := self.stacks.get(key):
            if stack.cached != cached and stack.inputs.cache is None:
                raise UnreadableError(_NO_CACHE)
            return stack
        info = self.info_of(site).stacks[sum(other[0] == site.stack for other in self.stacks)]
        running = list(chain(calls.running() if call else (), self.outer))
        causal, direction = (True, None) if cached else self._is_causal(attention, running, info)
        inputs = Inputs(running, causal)
        if cached and inputs.bounds is not None:
            raise UnreadableError(SHARED_CACHE)
        layer = takewhile(lambda one: self._is_listed(one.module), running)
        windows = self_attention.windows_per_sequence(attention, layer)
        if inputs.images and not attention.batch % inputs.images:
            windows = attention.batch // inputs.images
        stack = Stack(attention, info, causal, inputs, self._session.settings, windows)
        if call and info.causal is None:
            self.first_layers.append((call.module, attention.heads))
        stack.direction, self.stacks[key] = direction, stack
        return stack

    def _is_listed(self, module: Module) -> bool:
        site = self._layout.site(module)
        return site is not None and site.part is not None

    def _is_causal(
        self, attention: Attention, running: Sequence[ModuleCall], info: StackInfo
    ) -> tuple[bool, Tensor | None]:
        """Whether a stack is causal. On a GPU that is a guess, and a tensor holds the answer."""
        # A prefix language model reads its prompt both ways, and then decodes from it.
        if attention.causal or (
            caches.find_cache(running[0].arguments.values()) is not None
            and (caches.current_generation().active or Inputs(running, True).asks_for_cache)
        ):
            return True, None
        declared: Any = vars(running[0].module).get("is_causal")
        guess = declared is not False if info.causal is None else info.causal
        if attention.queries == 1 or attention.bias is None:
            return guess and attention.queries == 1, None
        sample = min(self._session.settings.sequence, attention.batch - 1)
        direction = spans.direction(attention, sample)
        if not is_cheap_to_read(attention.device):
            return guess, direction
        return guess if direction == spans.UNCLEAR else bool(direction), None


def _is_torch_own(module: Module) -> bool:
    return type(module).__module__.startswith("torch")
