"""Hears a decode step on the CPU without the kernels' wrappers, which are a third of its cost.

A wrapper moves every argument into Python and back, through code that the model's weights have
pushed out of the processor's caches. So for the length of a step, transformers calls a stand-in
for sdpa. It asks PyTorch which kernel it would run, runs that one, and keeps the row sums that
PyTorch drops. A call that PyTorch might treat in any other way is left to it, and to the wrappers.

Only the one module of transformers that calls sdpa sees the stand-in. In `torch.nn.functional`, it
would mislead TorchScript and any mode that asks `func is F.scaled_dot_product_attention`.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.nn import functional
from torch.nn.attention import SDPBackend

from monitor.producer import calls
from monitor.producer.attention import as_bias
from monitor.producer.kernels import wrappers
from monitor.producer.readers import CPU_FLASH, read_call

_SDPA, _CHOICE = torch._C._nn.scaled_dot_product_attention, torch._fused_sdp_choice
_KERNEL, _READ = getattr(torch, CPU_FLASH), read_call(CPU_FLASH)
_FLASH = SDPBackend.FLASH_ATTENTION.value


class Shortcut:
    """For the steps on one cache. `attempt` keeps our failures from the host."""

    def __init__(self, device: torch.device, attempt: Callable[..., None]) -> None:
        self.seconds = 0.0
        """The stand-in's own time, which the budget has yet to be charged."""
        self._attempt = attempt
        self._fits = device.type == "cpu" and "torch._dynamo" in sys.modules
        if self._fits:
            handler = torch._dynamo.callback.callback_handler
            if _before_compiling not in handler.start_callbacks:
                handler.register_start_callback(_before_compiling)

    @property
    def is_open(self) -> bool:
        """Not once anything is compiled, since its guards would see the stand-in and recompile."""
        return self._fits and not torch._dynamo.convert_frame.input_codes.seen

    def close(self) -> None:
        """The wrappers hear the rest of this step, and all later ones."""
        self._fits = False
        self._attempt(wrappers.install)

    @partial(calls.uncompiled, callees=False)
    def run(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        caller = _callers_globals()
        if caller.get("torch") is not torch:  # As when another thread is in such a step.
            self.close()
        if wrappers.installed:  # A busy thread, or another watched model, keeps them in.
            return call(*args, **kwargs)
        try:
            caller["torch"] = _TORCH
            return call(*args, **kwargs)
        finally:
            caller["torch"] = torch


def _callers_globals() -> dict[str, Any]:
    """Those of the module of transformers that calls sdpa, or none if it is not loaded."""
    return getattr(sys.modules.get("transformers.integrations.sdpa_attention"), "__dict__", {})


def _before_compiling(_: object) -> None:
    """Compiling is lazy, so it may begin in the middle of a step."""
    caller = _callers_globals()
    if caller.get("torch") is _TORCH:
        wrappers.install()
        caller["torch"] = torch


@calls.uncompiled
def _stand_in_for_sdpa(*args: Any, **options: Any) -> Any:
    start, listener = perf_counter(), calls.thread.listener
    if listener and (shortcut := listener.shortcut) and not wrappers.installed:
        if given := _for_kernel(args, **options):
            shortcut.seconds += perf_counter() - start
            output, lse = _KERNEL(*args, **given)
            caller = sys._getframe(1).f_code.co_name
            listener.hear(calls.Heard(_READ, args[:2], given, (None, lse), caller))
            return output
        shortcut.close()
    return functional.scaled_dot_product_attention(*args, **options)


def _for_kernel(
    args: tuple[Any, ...],
    /,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    **unknown: Any,
) -> dict[str, Any] | None:
    """The options with which PyTorch would hand `args` straight to the kernel, if it would."""
    if (
        functional.scaled_dot_product_attention is not _SDPA
        or (unknown or dropout_p or is_causal or len(args) != 3)
        or not (type(args[0]) is type(args[1]) is type(args[2]) is Tensor and args[0].is_cpu)
        or not (attn_mask is None or _is_plain_mask(attn_mask, args[0]))
        or (_len_torch_function_stack() or _len_torch_dispatch_stack())
        or (_is_any_autocast_enabled() or _are_functorch_transforms_active())
        or _CHOICE(*args, attn_mask, scale=scale, enable_gqa=enable_gqa) != _FLASH
    ):
        return None
    if attn_mask is None:
        return {"scale": scale}
    return {"scale": scale, "attn_mask": as_bias(attn_mask, args[0].dtype)}


def _is_plain_mask(mask: Any, query: Tensor) -> bool:
    return type(mask) is Tensor and mask.dtype in (torch.bool, query.dtype)


class _Except:
    """A module, but for some of its attributes."""

    def __init__(self, module: object, **own: object) -> None:
        vars(self).update(own, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


_FUNCTIONAL = _Except(functional, scaled_dot_product_attention=_stand_in_for_sdpa)
_TORCH = _Except(torch, nn=_Except(torch.nn, functional=_FUNCTIONAL))
