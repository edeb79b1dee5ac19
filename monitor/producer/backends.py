"""Reaches transformers' flash and flex back ends, whose kernels are not in the dispatcher."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from monitor.producer import calls
from monitor.producer.attention import Bias, Fused, additive, as_bias
from monitor.producer.layout import back_ends, is_compiled

_wrapped: set[str] = set()


def install(model: Module) -> None:
    """Wrap the back ends that `model` uses, unless that would recompile it."""
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling is None or any(map(is_compiled, model.modules())):
        return
    functions = modeling.ALL_ATTENTION_FUNCTIONS
    for name in back_ends(model) - _wrapped:
        reader = read_flex if name == "flex_attention" else read_flash if "flash" in name else None
        if reader and name in functions:
            functions[name] = _wrap(functions[name], reader)
            _wrapped.add(name)


def read_flex(module: Module, query: Tensor, key: Tensor, mask: Any, options: Any) -> Fused | None:
    if options.get("position_bias") is not None:
        return None

    def bias(sample: int, rows: Tensor, columns: Tensor) -> Tensor:
        rows, columns = torch.broadcast_tensors(rows, columns)
        head = torch.zeros_like(rows)
        return as_bias(mask.mask_mod(head + sample, head, rows, columns).expand_as(rows))[None]

    if hasattr(mask, "mask_mod"):
        return _fused(query, key, options, bias)
    return _fused(query, key, options, additive(mask, len(query), query.shape[2], key.shape[2]))


def read_flash(module: Module, query: Tensor, key: Tensor, mask: Any, options: Any) -> Fused | None:
    """Flash takes a [B, S] padding mask, and the rest of its mask as options."""
    positions, reach = options.get("position_ids"), options.get("sliding_window")
    unplaced = positions is None and options.get("cu_seq_lens_q") is not None
    if unplaced or options.get("cache") is not None or isinstance(reach, tuple):
        return None
    key = key if mask is None else key[:, :, : mask.shape[1]]  # A static cache is longer.
    offset = key.shape[2] - query.shape[2]
    causal = module.is_causal if options.get("is_causal") is None else options["is_causal"]
    packed = mask is None and not offset and positions is not None and positions.shape[:-1] == (1,)

    def bias(sample: int, rows: Tensor, columns: Tensor) -> Tensor:
        distance = rows + offset - columns
        allowed = distance >= 0 if causal else torch.ones_like(distance, dtype=torch.bool)
        if reach:
            allowed &= distance.abs() < reach
        if mask is not None:
            allowed &= mask[sample, columns].bool()
        if packed:  # Documents share a row, and each one's positions start again.
            allowed &= positions[0, rows] - positions[0, columns] == distance
        return as_bias(allowed)[None]

    return _fused(query, key, options, bias)


def _fused(query: Tensor, key: Tensor, options: Any, bias: Bias | None) -> Fused:
    scale, softcap, sinks = map(options.get, ("scaling", "softcap", "s_aux"))
    return Fused(query, key, scale=scale, bias=bias, softcap=softcap, sinks=sinks)


def _wrap(function: Callable[..., Any], reader: Callable[..., Fused | None]) -> Callable[..., Any]:
    def read(args: tuple[Any, ...], options: Any, _: Any) -> Fused | None:
        module, query, key, _, mask = args[:5]
        return reader(module, query, key, mask, options)

    @wraps(function)
    def attend(
        module: Module,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any,
        *args: Any,
        **options: Any,
    ) -> Any:
        args = module, query, key, value, attention_mask, *args
        if is_dynamo_compiling() or calls.thread.listener is None:
            return function(*args, **options)
        return calls.overhear(function, read, args, options)

    return attend
