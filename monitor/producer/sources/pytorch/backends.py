"""Reaches transformers' flash and flex back ends, whose kernels are not in the dispatcher."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from monitor.producer.sources.pytorch import calls, private
from monitor.producer.sources.pytorch.attention import (
    Bias,
    Fused,
    UnreadableError,
    additive,
    as_bias,
)

_originals: dict[str, Callable[..., Any]] = {}
_USE_SDPA = 'load the model with attn_implementation="sdpa"'


def names_in(model: Module) -> set[str]:
    """The attention implementations that a Hugging Face model was loaded with."""
    configs = (vars(module).get("config") for module in model.modules())
    names = (getattr(config, "_attn_implementation", None) for config in configs)
    return {name for name in names if isinstance(name, str)}


def install(model: Module) -> None:
    """Wrap the back ends that `model` uses, unless that would recompile it."""
    if (functions := _registry()) is None or any(map(private.is_compiled, model.modules())):
        return
    for name in names_in(model) - _originals.keys():
        reader = read_flex if name == "flex_attention" else read_flash if "flash" in name else None
        if reader and name in functions:
            _originals[name] = functions[name]
            functions[name] = _wrap(functions[name], reader)


def remove() -> None:
    while _originals:
        name, function = _originals.popitem()
        if getattr(_registry()[name], "__wrapped__", None) is function:
            _registry()[name] = function


def _registry() -> Any:
    return getattr(sys.modules.get("transformers.modeling_utils"), "ALL_ATTENTION_FUNCTIONS", None)


def read_flex(module: Module, query: Tensor, key: Tensor, mask: Any, options: Any) -> Fused:
    if options.get("position_bias") is not None:
        raise UnreadableError(f"uses flex attention with a position bias; {_USE_SDPA}")

    def bias(sample: int, rows: Tensor, columns: Tensor) -> Tensor:
        rows, columns = torch.broadcast_tensors(rows, columns)
        head = torch.zeros_like(rows)
        return as_bias(mask.mask_mod(head + sample, head, rows, columns).expand_as(rows))[None]

    if hasattr(mask, "mask_mod"):
        return _fused(query, key, options, bias)
    return _fused(query, key, options, additive(mask, len(query), query.shape[2], key.shape[2]))


def read_flash(module: Module, query: Tensor, key: Tensor, mask: Any, options: Any) -> Fused:
    """Flash takes a [B, S] padding mask, and the rest of its mask as options."""
    positions, reach = options.get("position_ids"), options.get("sliding_window")
    bounds = options.get("cu_seq_lens_q")
    if options.get("cache") is not None or isinstance(reach, tuple):
        raise UnreadableError(f"uses flash with a paged cache or an uneven window; {_USE_SDPA}")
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
        if bounds is not None and mask is None:  # Documents share a row.
            own, read = (torch.bucketize(at, bounds, right=True) for at in (rows, columns))
            allowed &= own == read
        elif packed:  # They do, and each one's positions start again.
            allowed &= positions[0, rows] - positions[0, columns] == distance
        return as_bias(allowed)[None]

    return _fused(query, key, options, bias)


def _fused(query: Tensor, key: Tensor, options: Any, bias: Bias | None) -> Fused:
    scale, softcap, sinks = map(options.get, ("scaling", "softcap", "s_aux"))
    return Fused(query, key, scale=scale, bias=bias, softcap=softcap, sinks=sinks)


def _wrap(function: Callable[..., Any], reader: Callable[..., Fused]) -> Callable[..., Any]:
    def read(args: tuple[Any, ...], options: Any, _: Any) -> Fused:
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
        return calls.observe(function, read, args, options)

    return attend
