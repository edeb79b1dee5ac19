"""Breaks one attention head for `demo --fault`. The monitor is not told which."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from monitor.errors import InputError

# Projections whose output begins with the queries, head after head.
_PROJECTIONS = "qkv", "q_proj", "qkv_proj", "c_attn"


def prepare_fault(model: nn.Module, heads: int, width: int, seed: int) -> Callable[[], str]:
    """A function that sets one head's queries to zero from then on, and says what it did.

    Each layer has `heads` heads of `width` features. The head is in the middle layer.
    """
    layers = [
        module for name, module in model.named_modules() if name.split(".")[-1] in _PROJECTIONS
    ]
    if not layers:
        raise InputError(
            f"--fault cannot find the queries of {type(model).__name__}; try openai-community/gpt2"
        )
    layer, head = len(layers) // 2, (seed + heads // 2) % heads

    def zero_queries(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        output = output.clone()
        output[..., head * width : (head + 1) * width] = 0
        return output

    def break_head() -> str:
        layers[layer].register_forward_hook(zero_queries)
        return f"broke L{layer}.H{head} on purpose, by setting its queries to zero"

    return break_head
