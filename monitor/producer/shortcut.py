"""Hears a decode step on the CPU without the kernels' wrappers, which cost as much as all the rest.

A wrapper moves every argument into Python and back, through code that the model's weights have
pushed out of the processor's caches. So for the length of a step, `F.scaled_dot_product_attention`
asks PyTorch which kernel it would run, runs that one, and keeps the row sums that PyTorch drops.
A call that PyTorch might treat in any other way is left to it, and to the wrappers from then on.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.compiler import is_dynamo_compiling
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
        self._fits, self._attempt = device.type == "cpu", attempt

    @property
    def is_open(self) -> bool:
        """Compiled code checks that the function is still PyTorch's, and would compile again."""
        dynamo = sys.modules.get("torch._dynamo.convert_frame")
        compiled = dynamo is not None and dynamo.output_codes.seen
        return self._fits and not compiled and functional.scaled_dot_product_attention is _SDPA

    @partial(calls.uncompiled, callees=False)
    def run(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        own = self._stand_in_for_sdpa
        # A busy thread keeps the wrappers in. It may also have come here first.
        if wrappers.installed or functional.scaled_dot_product_attention is not _SDPA:
            self._attempt(wrappers.install)
            return call(*args, **kwargs)
        try:
            functional.scaled_dot_product_attention = own
            return call(*args, **kwargs)
        finally:
            if functional.scaled_dot_product_attention is own:
                functional.scaled_dot_product_attention = _SDPA

    @calls.uncompiled
    def _stand_in_for_sdpa(self, *args: Any, **options: Any) -> Any:
        listener = None if is_dynamo_compiling() else calls.thread.listener
        if listener is None or listener.shortcut is not self or wrappers.installed:
            return _SDPA(*args, **options)
        if (given := _for_kernel(args, **options)) is None:
            self._fits = False
            self._attempt(wrappers.install)
            return _SDPA(*args, **options)
        output, lse = _KERNEL(*args, **given)
        caller = sys._getframe(1).f_code.co_name
        listener.hear(calls.Heard(_READ, args[:2], given, (None, lse), caller))
        return output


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
        (unknown or dropout_p or is_causal or len(args) != 3)
        or not (type(args[0]) is type(args[1]) is type(args[2]) is Tensor and args[0].is_cpu)
        or not (attn_mask is None or type(attn_mask) is Tensor)
        or (_len_torch_function_stack() or _len_torch_dispatch_stack())
        or (_is_any_autocast_enabled() or _are_functorch_transforms_active())
        or _CHOICE(*args, attn_mask, scale=scale, enable_gqa=enable_gqa) != _FLASH
    ):
        return None
    if attn_mask is None:
        return {"scale": scale}
    return {"scale": scale, "attn_mask": as_bias(attn_mask, args[0].dtype)}
