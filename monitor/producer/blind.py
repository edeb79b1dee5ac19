"""Tells the user why no attention is being seen, and what to change."""

import threading
import time
from collections.abc import Callable

import torch
from torch._C import _functorch
from torch.nn import Module

from monitor.producer import calls, threads
from monitor.producer.channel import Channel
from monitor.producer.layout import back_ends, is_compiled

_PATIENCE = 3.0
"""Seconds to wait before speaking, where a model with attention may yet run."""
_PATROL_SECONDS = 0.5

_CAPTURING_GRAPH = (
    "attention inside a CUDA graph cannot be seen, since a replay runs no kernel wrapper; "
    'run the model without one (in torch.compile, a mode other than "reduce-overhead")'
)
AMBIGUOUS = (
    "a compiled model ran only some of its stacks, and compiled code does not say which; "
    "compile each layer (layer.compile()) in place of the whole model"
)
_MAPPED = "a model under torch.func.vmap cannot be seen; those calls are passed over"
_REPLICA = "nn.DataParallel copies the model on every call; use DistributedDataParallel"
_OUTSIDE = (
    "attention ran outside any call of a module, as it does in a compiled function; "
    "put it in an nn.Module, and compile the model rather than the function that calls it"
)
_COMPILED = (
    "only a compiled function is running, and a model's calls inside one cannot be seen; "
    "compile the model rather than the function that calls it"
)


class Lookout:
    """Speaks at once where attention is surely being missed, and otherwise after a wait."""

    def __init__(self, channel: Channel, announce: Callable[[], None]) -> None:
        """`announce` makes a run of a launched process that has not yet called a model."""
        self.heard = False
        """Whether any attention has been captured."""
        self._channel, self._announce = channel, announce
        self._doubt: tuple[float, str] | None = None
        self._closed = threading.Event()
        self._patrol = threading.Thread(target=self._look, name="phi-monitor lookout", daemon=True)

    def start(self) -> None:
        """Look out from a thread too, since a compiled function may call nothing of ours at all."""
        self._patrol.start()

    def tell(self, why: str) -> None:
        self._channel.tell("no_attention", why)

    def cannot_see(self, module: Module) -> bool:
        """Whether this call must be passed over. Where that loses attention, the user is told."""
        transforms = {level.key() for level in _functorch.get_interpreter_stack() or ()}
        if _is_tracing() or _functorch.TransformType.Functionalize in transforms:
            return True
        if _functorch.TransformType.Vmap in transforms:
            self.tell(_MAPPED)
        elif vars(module).get("_is_replica"):
            self.tell(_REPLICA)
        elif torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.tell(_CAPTURING_GRAPH)
        else:
            return False
        return True

    def silent(self, module: Module, *, compiled: bool, has_attention: bool, sure: bool) -> None:
        """A call of `module` showed no attention."""
        if self._channel.has_told("no_attention"):
            return
        if has_attention or (sure and not self.heard):
            self.tell(_explain(module, compiled, has_attention))
        elif not self.heard:
            self._suspect(_explain(module, compiled, False))

    def stray(self) -> None:
        """An attention kernel ran outside every watched call."""
        if self.heard or not self._is_wanted() or calls.in_backward():
            return
        if next(calls.running(), None) is None:
            self._suspect(_OUTSIDE)

    def close(self, *, speak: bool) -> None:
        self._closed.set()
        if self._patrol.is_alive():
            self._patrol.join(_PATROL_SECONDS)
        if speak and self._doubt and not self.heard and self._channel.sender:
            self.tell(self._doubt[1])

    def _look(self) -> None:
        while not self._closed.wait(_PATROL_SECONDS) and not self.heard:
            if self._is_wanted() and threads.in_compiled_function():
                self._suspect(_COMPILED)
            self._channel.greet()

    def _is_wanted(self) -> bool:
        """Whether a monitor is watching, or as a launcher may be waiting for a run to appear."""
        return self._channel.watched or self._channel.sender is None

    def _suspect(self, why: str) -> None:
        """A doubt is spoken only if it comes up again after the wait."""
        now = time.monotonic()
        since, why = self._doubt = self._doubt or (now, why)
        if now - since > _PATIENCE and not self._channel.has_told("no_attention"):
            self._announce()
            if self._channel.sender:
                self.tell(why)


def _is_tracing() -> bool:
    """Whether the model is being run for its graph or its shapes, rather than for its values."""
    fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return bool(torch._C._get_tracing_state() or torch.compiler.is_exporting() or fake)


def _explain(model: Module, compiled: bool, has_attention: bool) -> str:
    devices = {weight.device.type for weight in model.parameters()}
    if devices and not devices & {"cpu", "cuda"}:
        cause = f"it is on `{devices.pop()}`, and only CPU and CUDA kernels are wrapped"
    elif unseen := back_ends(model) - {"sdpa", "eager"}:
        cause = f'it uses `{unseen.pop()}`; load it with attn_implementation="sdpa"'
    elif compiled or any(map(is_compiled, model.modules())):
        cause = (
            "torch.compile has fused its softmax, or replays it as a CUDA graph; compute attention "
            "with F.scaled_dot_product_attention, and compile in the default mode"
        )
    elif has_attention:
        cause = (
            "it has only cross-attention, a kernel of its own (flash-attn, flex_attention, Triton) "
            "or a compiled forward; use F.scaled_dot_product_attention"
        )
    else:
        cause = "it seems to have none; attach(model, probe=True) measures any network's layers"
    return f"no self-attention was seen in {type(model).__name__}: {cause}"
