"""What the calls around a stack say of its sequences: token ids, the cache, and beams."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monitor.producer import calls
from monitor.producer.calls import Call
from monitor.producer.layout import original
from monitor.producer.spans import readable

_IDS = ("input_ids", "idx", "ids", "tokens", "x")
_INTEGERS = (torch.int64, torch.int32)


class Generation(NamedTuple):
    """What the Python stack shows of a loop that generates text."""

    active: bool = False
    beams: int = 1
    parents: Tensor | None = None
    """The row of the batch that each row continues, after beam search has reordered them."""


def generation() -> Generation:
    for frame in calls.frames():
        name = frame.f_code.co_name
        if name == "_beam_search":
            names = frame.f_locals
            return Generation(True, names.get("num_beams", 1), names.get("beam_idx"))
        if name == "generate":
            return Generation(True)
    return Generation()


class Context:
    """The arguments of the modules that were running at a stack's first layer, innermost first."""

    def __init__(self, running: Sequence[Call], causal: bool) -> None:
        self._given = [_of_stack(call, causal) for call in running]
        self.cache: Any = next(filter(_is_cache, _values(running)), None) if causal else None

    @property
    def asks_for_cache(self) -> bool:
        """Whether the caller means to continue. Models make a cache even when it does not."""
        kwargs = self._given[-1]
        return "labels" not in kwargs and (
            kwargs.get("use_cache") is True or "cache" in kwargs or "past_key_values" in kwargs
        )

    def is_step(self, batch: int) -> bool:
        """Whether the outermost call brings one token for each sequence."""
        given = self._given[-1]
        for name in ("inputs_embeds", *_IDS, ""):
            if isinstance(value := given.get(name), Tensor):
                return value.shape[:2] == (batch, 1)
        return False

    def ids(self, shape: tuple[int, int]) -> Tensor | None:
        """[B, L]. Only the outermost call's position is trusted to hold token ids."""
        found = [given.get(name) for given in self._given for name in _IDS]
        for value in (*found, self._given[-1].get("")):
            if isinstance(value, Tensor) and value.dtype in _INTEGERS and value.shape == shape:
                return torch.func.debug_unwrap(value)  # torch.func.grad wraps every argument.
        return None

    def ends_in_token(self, sample: int) -> int | Tensor:
        """0 if the last column is padding, which a kernel's mask cannot tell from a spare slot."""
        mask = self._given[-1].get("attention_mask")
        return mask[sample, -1] != 0 if isinstance(mask, Tensor) and mask.ndim == 2 else 1

    def length(self, sample: int) -> int | Tensor | None:
        """A cached sequence's real tokens, which a sliding cache no longer shows."""
        given = self._given[-1]
        positions, mask = given.get("position_ids"), given.get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 2:
            return mask[sample].count_nonzero()
        if isinstance(positions, Tensor) and positions.ndim == 2:
            row = sample % positions.shape[0]
            if positions.shape[1] == 1 and readable(positions.device):  # Spares a step three ops.
                return int(torch.func.debug_unwrap(positions).tolist()[row][0]) + 1
            return positions[row, -1] + 1
        if self.cache is None or mask is not None:
            return None
        length: int | Tensor = self.cache.get_seq_length()
        return length + 0  # A static cache counts in place.

    def cache_identity(self, output: Any) -> Any:
        """The object that holds the keys. A compiled model shows a new one only in its output."""
        cache = self.cache
        if cache is None and isinstance(output, dict):
            cache = next(filter(_is_cache, output.values()), None)
        return getattr(cache, "self_attention_cache", cache)


def cached_keys(cache: Any) -> list[Tensor]:
    """The keys of each layer in one of transformers' caches."""
    layers = getattr(cache, "layers", ())
    return [keys for layer in layers if isinstance(keys := getattr(layer, "keys", None), Tensor)]


def capacities(cache: Any) -> set[int | None]:
    """The numbers of keys at which its static and sliding layers stop growing."""
    layers = getattr(cache, "layers", ())
    names = "sliding_window", "max_cache_len"
    return {vars(layer).get(name) for layer in layers for name in names}


def _is_cache(value: Any) -> bool:
    return hasattr(type(value), "get_seq_length")


def _values(running: Sequence[Call]) -> list[Any]:
    return [value for call in running for value in (*call.kwargs.values(), *call.args)]


def _of_stack(call: Call, causal: bool) -> dict[str, Any]:
    """A call's arguments by name, with the first positional one as ""."""
    kwargs = call.kwargs
    paired = "encoder_outputs" in kwargs or any(name.startswith("decoder_") for name in kwargs)
    if causal and (paired or _is_encoder_decoder(call)):
        shared = {name: kwargs[name] for name in ("use_cache", "labels") if name in kwargs}
        own = (name for name in kwargs if name.startswith("decoder_"))
        return shared | {name.removeprefix("decoder_"): kwargs[name] for name in own}
    return kwargs | {"": call.args[0]} if call.args else kwargs


def _is_encoder_decoder(call: Call) -> bool:
    module = original(call.module)
    return "encoder" in module._modules and "decoder" in module._modules
