"""Tells the user what attention is not being seen, why, and what to change."""

import re
import time
from collections.abc import Callable, Mapping, Sequence

from torch.fx import GraphModule
from torch.nn import Module

from monitor.labels import layer_numbers
from monitor.producer.callstack import frames
from monitor.producer.channel import Channel
from monitor.producer.sources.pytorch import backends, calls, private, threads
from monitor.producer.transfer import is_capturing_graph

_PATIENCE = 3.0
"""Seconds to wait before speaking, where a model with attention may yet run."""

_NUMBER = re.compile(r"\b\d+\b")

CUDA_GRAPH = (
    "attention inside a CUDA graph cannot be seen, since a replay runs no kernel wrapper; "
    'run the model without one (in torch.compile, a mode other than "reduce-overhead")'
)
AMBIGUOUS = (
    "a compiled model ran only some of its stacks, and compiled code does not say which; "
    "compile each layer (layer.compile()) in place of the whole model"
)
OUT_OF_MEMORY = "cycles for which the GPU has no memory to spare are passed over"
_MAPPED = "a model under torch.func.vmap cannot be seen; those calls are passed over"
_SPLIT = (
    "the model's heads are split among ranks, as by tensor parallelism, so each rank's readings "
    "are of its own heads alone and are not the whole model's Φ; `ranks: all` shows every part"
)
_REPLICA = "nn.DataParallel copies the model on every call; use DistributedDataParallel"
_OUTSIDE = (
    "attention ran outside any call of a module, as it does in a compiled function; "
    "put it in an nn.Module, and compile the model rather than the function that calls it"
)
_COMPILED = (
    "only a compiled function is running, and a model's calls inside one cannot be seen; "
    "compile the model rather than the function that calls it"
)


class Diagnostics:
    """Speaks at once where attention is surely being missed, and otherwise after a wait."""

    def __init__(self, channel: Channel, announce: Callable[[], None]) -> None:
        """`announce` makes a run of a launched process that has not yet called a model."""
        self.saw_attention = False
        self._channel, self._announce = channel, announce
        self._doubt: tuple[float, str] | None = None

    def tell(self, why: str) -> None:
        self._channel.tell("no_attention", why, about=why)

    def cannot_see(self, module: Module) -> bool:
        """Whether this call must be passed over. Where that loses attention, the user is told."""
        if private.is_tracing():
            return True
        if private.under_vmap():
            self.tell(_MAPPED)
        elif private.is_replica(module):
            self.tell(_REPLICA)
        elif is_capturing_graph():
            self.tell(CUDA_GRAPH)
        else:
            return False
        return True

    def left_out(self, causes: Mapping[str, Sequence[str]], *, others_shown: bool) -> None:
        """Name the layers that give no reading, which `causes` lists under the reason."""
        parts = [
            f"`{names[0]}` {cause}" + (f" (likewise {_listed(names[1:])})" if names[1:] else "")
            for cause, names in causes.items()
        ]
        text = ". ".join(parts)
        if others_shown:
            self._channel.tell(
                "left_out", f"some attention is left out: {text}", "info", about=text
            )
        else:
            self._channel.tell("no_attention", f"no self-attention can be read: {text}", about=text)

    def check_split(self, module: Module, heads: int) -> None:
        """Say if the layer `module`, which showed so many heads, has others on other ranks."""
        declared = getattr(vars(module).get("config"), "num_attention_heads", None)
        parts = (
            part for weight in module.parameters() for part in getattr(weight, "placements", ())
        )
        if any(part.is_shard() for part in parts) or (
            isinstance(declared, int) and declared > heads and not declared % heads
        ):
            self._channel.tell("partial_model", _SPLIT)

    def saw_nothing(
        self, module: Module, *, compiled: bool, has_attention: bool, sure: bool
    ) -> None:
        """A call of `module` showed no attention, and no layer of it gave a reason."""
        if self._channel.has_told("no_attention") or any(map(private.is_exporting, frames())):
            return
        if has_attention or (sure and not self.saw_attention):
            self.tell(_explain(module, compiled, has_attention))
        elif not self.saw_attention:
            self._suspect(_explain(module, compiled, False))

    def stray_kernel(self) -> None:
        """An attention kernel ran outside every watched call."""
        modules = (call.module for call in calls.running())
        if private.in_backward() or not all(isinstance(one, GraphModule) for one in modules):
            return
        if self._is_waiting():
            self._suspect(_OUTSIDE)
        elif self.saw_attention and any(map(private.is_dynamo, frames())):
            self._channel.tell("left_out", f"some attention is left out: {_OUTSIDE}", "info")

    def check_threads(self) -> None:
        """A compiled function may call nothing of ours at all, so another thread has to look."""
        if self._is_waiting() and threads.in_compiled_function():
            self._suspect(_COMPILED)

    def tell_pending(self) -> None:
        if self._doubt and not self.saw_attention and self._channel.sender:
            self.tell(self._doubt[1])

    def _is_waiting(self) -> bool:
        """Whether a monitor waits for a first reading, or a launcher for a run to appear."""
        return not self.saw_attention and (self._channel.watched or self._channel.sender is None)

    def _suspect(self, why: str) -> None:
        """A doubt is spoken only if it comes up again after the wait."""
        now = time.monotonic()
        since, why = self._doubt = self._doubt or (now, why)
        if now - since > _PATIENCE and not self._channel.has_told("no_attention"):
            self._announce()
            if self._channel.sender:
                self.tell(why)


def is_plain_call() -> bool:
    """Whether the model is being run for its values, and our tensors would disturb nothing."""
    return not (private.is_tracing() or private.under_vmap() or is_capturing_graph())


def hidden_by(model: Module, compiled: bool) -> str | None:
    """What about a whole model would keep its attention from the kernels' wrappers."""
    devices = {weight.device.type for weight in model.parameters()}
    if devices and not devices & {"cpu", "cuda"}:
        return f"it is on `{devices.pop()}`, and only CPU and CUDA kernels are wrapped"
    if unseen := backends.names_in(model) - {"sdpa", "eager"}:
        return f'it uses `{unseen.pop()}`; load it with attn_implementation="sdpa"'
    if compiled or any(map(private.is_compiled, model.modules())):
        return (
            "torch.compile has fused its softmax, or replays it as a CUDA graph; compute attention "
            "with F.scaled_dot_product_attention, and compile in the default mode"
        )
    return None


def _explain(model: Module, compiled: bool, has_attention: bool) -> str:
    cause = hidden_by(model, compiled) or (
        "only cross-attention ran, which is no part of Φ, or its `forward` is compiled or scripted"
        if has_attention
        else "it seems to have none; attach(model, probe=True) measures any network's layers"
    )
    return f"no self-attention was seen in {type(model).__name__}: {cause}"


def _listed(names: Sequence[str]) -> str:
    """Names that differ only in a number are given once."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(_NUMBER.sub("*", name), []).append(name)
    return ", ".join(
        f"`{pattern}` in layers {', '.join(layer_numbers(group))}" if group[1:] else f"`{group[0]}`"
        for pattern, group in alike.items()
    )
