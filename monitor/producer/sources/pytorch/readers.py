"""Reads the attention out of one call of each of PyTorch's kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from monitor.producer.sources.pytorch import calls, private
from monitor.producer.sources.pytorch.attention import (
    Attention,
    Bias,
    Fused,
    Softmax,
    Span,
    UnreadableError,
    additive,
    as_bias,
)

Arguments = dict[str, Any]

_VALUES = ("v", "value", "values", "value_states", "value_layer", "xv")
_NESTED = "is given nested tensors, whose attention cannot be read; pad the batch and pass a mask"


def read_fused(arguments: Arguments, result: tuple[Tensor, ...]) -> Fused:
    query, key, lse = arguments["query"], arguments["key"], result[1]
    if query.is_nested:
        raise UnreadableError(_NESTED)
    batch, _, queries, _ = query.shape
    causal = arguments.get("is_causal", False)
    if causal and key.shape[2] > queries:
        key = key[:, :, :queries]  # The triangle starts top left, so no query reads the rest.
    mask = arguments.get("attn_mask", arguments.get("attn_bias"))
    # ROCm's kernels have returned it in base 2.
    usable = arguments.get("compute_log_sumexp", True) and not torch.version.hip
    return Fused(
        query,
        key,
        scale=arguments.get("scale"),
        causal=causal,
        bias=additive(mask, batch, queries, key.shape[2]),
        lse=lse.flatten(2) if usable else None,
    )


def read_cuda_flash(arguments: Arguments, result: tuple[Tensor, ...]) -> Fused:
    """This kernel alone starts its triangle bottom right, as a cache needs it."""
    attention = read_fused(arguments | {"is_causal": False}, result)
    attention.causal = arguments.get("is_causal", False)
    return attention


def read_softmax(arguments: Arguments, result: Tensor) -> Softmax | None:
    logits = arguments["self"]
    if logits.ndim < 3 or arguments["dim"] not in (-1, logits.ndim - 1):
        return None
    if logits.is_nested:
        raise UnreadableError(_NESTED)
    shape = len(logits), logits.shape[1:-2].numel(), *logits.shape[-2:]
    # Training has no cache, and a look at a frame's variables would prolong their lives.
    values = None if logits.requires_grad else _values_of_caller
    attention = Softmax(logits.reshape(shape), result.reshape(shape), values)
    attention.flat = logits.ndim == 3
    if logits is arguments.get("out"):  # The fast path does this where it has no mask.
        attention.bias = None
    return attention


def _values_of_caller() -> Tensor | None:
    """A softmax shows nothing of its sequence, so a reordered cache would pass for the same."""
    for frame in calls.inner_frames():
        code = frame.f_code
        # Where sdpa falls back to a softmax, its other calls are known by their keys.
        wanted = ("key",) if "sdpa" in code.co_name else _VALUES
        names = [name for name in wanted if name in code.co_varnames]
        for value in map(frame.f_locals.get, names) if names else ():
            if type(value) is Tensor and value.ndim == 4:
                return value
    return None


def read_masked_softmax(arguments: Arguments, result: Tensor) -> Softmax | None:
    """Inside the fast path of `nn.MultiheadAttention`, with a mask or a nested batch."""
    if result.ndim != 4:
        return None
    attention = Softmax(result, result)
    attention.bias = _fast_path_bias(arguments, attention)
    return attention


def _fast_path_bias(arguments: Arguments, attention: Attention) -> Bias | None:
    inputs, hidden = arguments.get("query"), arguments.get("mask")
    if inputs is not None and inputs.is_nested:  # As `nn.TransformerEncoder` makes a padded batch.
        lengths = [len(sequence) for sequence in inputs.unbind()]
        return lambda sample, rows, columns: as_bias(
            torch.broadcast_tensors(rows, columns)[1] < lengths[sample]
        )[None]
    if hidden is None:
        return None
    hidden = hidden[:, None, None] if arguments.get("mask_type") == 1 else hidden
    return additive(hidden == 0, attention.batch, attention.queries, attention.keys)


class Projected(Attention):
    """That fast path on a GPU, where it stores no map, and its queries and keys never leave it."""

    def __init__(self, arguments: Arguments, result: object) -> None:
        inputs, heads = arguments["query"], arguments["num_head"]
        self._sequences = inputs.unbind()
        tokens = max(len(sequence) for sequence in self._sequences)
        super().__init__((len(self._sequences), heads, tokens, tokens), inputs.device)
        self._weight, self._offset = arguments["qkv_weight"], arguments["qkv_bias"]
        self.bias = _fast_path_bias(arguments, self)

    def weights(self, sample: int, span: Span) -> Tensor:
        inputs = self._sequences[sample]
        width = 2 * inputs.shape[1]
        both = linear(inputs, self._weight[:width], self._offset[:width])
        both = torch.nn.functional.pad(both, (0, 0, 0, self.keys - len(inputs)))
        query, key = both.view(1, self.keys, 2, self.heads, -1).permute(2, 0, 3, 1, 4)
        bias = self.bias and partial(_of_sample, self.bias, sample)
        return Fused(query, key, bias=bias).weights(0, span)


def _of_sample(bias: Any, sample: int, _: int, rows: Tensor, columns: Tensor) -> Any:
    return bias(sample, rows, columns)


READERS: dict[private.Op, Callable[[Arguments, Any], Attention | None]] = {
    private.CPU_FLASH: read_fused,
    private.CUDA_EFFICIENT: read_fused,
    private.CUDNN: read_fused,
    private.CUDA_FLASH: read_cuda_flash,
    private.FAST_PATH: Projected,
    private.MASKED_SOFTMAX: read_masked_softmax,
    private.NESTED_SOFTMAX: read_masked_softmax,
    private.SOFTMAX: read_softmax,
    private.SOFTMAX_OUT: read_softmax,
}


def shows_its_softmax(inputs: Tensor) -> bool:
    """Whether the fast path will compute a whole map, which is then read in place of it."""
    return inputs.is_cpu


def reader(op: private.Op) -> calls.Reader:
    """An op's reader, which is given the arguments by name, since their order differs."""
    names, read = op.parameters, READERS[op]
    return lambda args, kwargs, result: read(dict(zip(names, args, strict=False), **kwargs), result)
