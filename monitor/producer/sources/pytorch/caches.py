"""What transformers' key-value caches and its `generate()` show of a sequence."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from monitor.producer.callstack import frames


class Generation(NamedTuple):
    """What the Python stack shows of a loop that generates text."""

    active: bool = False
    beams: int = 1
    parents: Tensor | None = None
    """The row of the batch that each row continues, after beam search has reordered them."""
    unfinished: Tensor | None = None
    """For each prompt, whether it is still being answered. The others are fed padding."""


def current_generation() -> Generation:
    """No argument of the model tells of beams or of finished rows, so this reads the loop."""
    for frame in frames():
        name = frame.f_code.co_name
        if name == "_beam_search":
            own = frame.f_locals
            unfinished = own.get("is_early_stop_heuristic_unsatisfied")
            chosen = own.get("running_beam_indices")  # [prompts, beams, steps]
            steps = own.get("cur_len", 0) - own.get("decoder_prompt_len", 0)
            parents = chosen[..., steps - 1].flatten() if chosen is not None and steps else None
            return Generation(True, own.get("num_beams", 1), parents, unfinished)
        if name == "_sample" and "unfinished_sequences" in frame.f_code.co_varnames:
            return Generation(True, unfinished=frame.f_locals.get("unfinished_sequences"))
        if name == "generate":
            return Generation(True)
    return Generation()


def find_cache(values: Iterable[Any]) -> Any:
    """The first cache among `values`, less any half for cross-attention; or None."""
    cache = next((value for value in values if _is_cache(value.__class__)), None)
    return vars(cache).get("self_attention_cache", cache) if cache is not None else None


@lru_cache(256)
def _is_cache(kind: type) -> bool:
    names = ((base.__module__, base.__name__) for base in kind.__mro__)
    return ("transformers.cache_utils", "Cache") in names


def length(cache: Any) -> Any:
    """The tokens that it has been given: an int, a tensor for a static cache, or None for none."""
    # The cache itself answers for its first layer, which may be recurrent and count nothing.
    filled = (one for one in getattr(cache, "layers", ()) if vars(one).get("keys") is not None)
    counter = next(filled, cache)
    return None if counter is None else counter.get_seq_length()


def holds(cache: Any, key: Tensor) -> bool:
    """Whether `key` lies in the cache's own memory."""
    held = [getattr(layer, "keys", None) for layer in getattr(cache, "layers", ())]
    held, storage = held or getattr(cache, "key_cache", []), key.untyped_storage().data_ptr()
    return any(isinstance(k, Tensor) and k.untyped_storage().data_ptr() == storage for k in held)


def keys_given(cache: Any, index: Any, queries: int) -> int | None:
    """How many keys the cache has just handed to layer `index`, if it can tell."""
    layers = getattr(cache, "layers", ())
    layer: Any = layers[index] if isinstance(index, int) and 0 <= index < len(layers) else None
    if not isinstance(keys := getattr(layer, "keys", None), Tensor) or keys.ndim != 4:
        return None
    if type(layer).__module__ != "transformers.cache_utils":  # A model's own may keep any keys.
        return None
    total = layer.get_seq_length()
    if not isinstance(total, int):  # A static layer counts in a tensor, and hands over every slot.
        return keys.shape[2]
    reach = vars(layer).get("sliding_window") or vars(layer).get("max_cache_len")
    return max(keys.shape[2], min(total, reach - 1 + queries) if reach else total)
