"""Decides whether a kernel's call is a layer's self-attention, and which of its keys are tokens.

The evidence is what went into the layer. Its queries must be as many as its tokens, and a key
beyond those must be explained by a cache or by the mask.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from monitor.producer.sources.pytorch import caches, spans
from monitor.producer.sources.pytorch.attention import Attention, Softmax, UnreadableError
from monitor.producer.sources.pytorch.calls import ModuleCall

_OTHER_SEQUENCE = re.compile(r"key_value_states|encoder_(hidden_states|out.*)|context|memory|kv|xa")
_NO_SEQUENCE = re.compile(r"mask|pos|bias|alibi|emb|cache|past|residual")
_HEAD_COUNTS = ("num_heads", "n_heads", "n_head", "nhead", "num_attention_heads", "heads")
_PUBLISH = "to measure it, lay its map out token by token and hand that to monitor.Publisher"


@dataclass
class LayerInfo:
    """What earlier cycles have shown of a layer."""

    trailing: int | None = None
    """The keys after its own tokens, such as a sink. None until a call has shown that."""
    reported: bool = False
    """The user has been told that it is left out."""


def sequences_in(call: ModuleCall) -> dict[str, Tensor]:
    """The arguments that could be tokens' states. The first is taken for the layer's own."""
    return {
        name: value
        for at, (name, value) in enumerate(call.arguments.items())
        if isinstance(value, Tensor)
        and value.is_floating_point()
        and not value.is_nested
        and value.ndim >= 2
        and not (at and _NO_SEQUENCE.search(name))
    }


def windows_per_sequence(attention: Attention, around: Iterable[ModuleCall]) -> int:
    """Into how many rows of the kernel's batch each sequence was cut, as Swin cuts an image."""
    batch, queries, count = attention.batch, attention.queries, 1
    for call in around if batch > 1 and attention.keys == queries > 1 else ():
        states = next(iter(sequences_in(call).values()), None)
        if states is None or states.shape[:2] == (queries, batch) or batch % len(states):
            continue
        if states.shape[1:-1].numel() > queries:
            count = max(count, batch // len(states))
    return count


def on_own_tokens(
    attention: Attention, call: ModuleCall, *, named: bool, alone: bool
) -> Attention | None:
    """`attention` with its true batch and heads, or None if it is no self-attention.

    `call` is of the module that ran the kernel, and `named` says that its class promises attention,
    and `alone` that no class in the model does.
    """
    sequences, is_softmax = sequences_in(call), isinstance(attention, Softmax)
    if not sequences:
        return by_shape(attention, call) if named or alone or not is_softmax else None
    states, *others = sequences.values()
    if _is_cross(attention, call, sequences):
        return None
    if is_softmax and len(others) < 2 and _mixes_within_tokens(attention, states):
        return None
    counts = [states.shape[:-1].numel(), states.numel() // states.shape[1]]  # Or channels first.
    if states.ndim == 4 and any(other.ndim == 4 for other in others):  # It was given its heads.
        counts += [len(states) * states.shape[1], len(states) * states.shape[2]]
    if isinstance(attention, Softmax) and attention.flat:
        batches = [count // attention.queries for count in counts if not count % attention.queries]
        if batch := next((one for one in batches if not attention.batch % one), None):
            attention = attention.regrouped(batch, attention.queries)
        if not named and _is_router(attention, call):
            return None
    # In a masked decode step, transformers passes the heads of a group as if they were tokens.
    groups = vars(call.module).get("num_key_value_groups")
    if attention.queries == groups and groups > 1 and counts[0] == attention.batch:
        attention = attention.unpacked()
    rows = attention.batch * attention.queries
    in_windows = rows >= counts[0] and windows_per_sequence(attention, [call]) > 1
    if rows in counts or in_windows or "cu_seqlens" in call.arguments:
        return attention
    if named:
        raise UnreadableError(
            f"is given states of shape {list(states.shape)}, but computes maps of "
            f"{attention.queries} by {attention.keys}, which are not of those tokens on each "
            f"other: it pools them, or attends in blocks or bands; {_PUBLISH}"
        )
    return attention if not is_softmax or (alone and attention.keys == attention.queries) else None


def by_shape(attention: Attention, call: ModuleCall) -> Attention | None:
    """As `on_own_tokens`, where the layer's input cannot be seen, as in compiled code."""
    if not (isinstance(attention, Softmax) and attention.flat):
        return attention
    own = vars(call.module)
    heads = next((own[name] for name in _HEAD_COUNTS if isinstance(own.get(name), int)), None)
    if heads and attention.batch % heads == 0:
        return attention.regrouped(attention.batch // heads, attention.queries)
    return None if _is_router(attention, call) else attention


def own_keys(attention: Attention, call: ModuleCall, cache: Any, info: LayerInfo) -> int:
    """How many of the first columns belong to the sequence: its new tokens, and any cached ones."""
    queries, keys = attention.queries, attention.keys
    if keys < queries:
        raise UnreadableError(
            f"has {queries} queries but only {keys} keys, which are pooled tokens or another "
            "sequence's, so there is no map of tokens on each other"
        )
    if keys == queries:
        info.trailing = 0
        return keys
    index = vars(call.module).get("layer_idx")
    given = None if cache is None else caches.keys_given(cache, index, queries)
    if given is not None and given >= keys:
        return keys
    if queries == 1:
        return given or max(1, keys - (info.trailing or 0))
    if attention.causal or (given is None and info.trailing == 0 and cache is not None):
        return keys
    own = given or queries
    if keys == own + 1 and _has_sinks(attention, call):
        info.trailing = 1
    if info.trailing != keys - own:  # This waits for a GPU, but as a rule only once.
        info.trailing = _trailing_keys(attention, own)
    return keys - info.trailing


def add_given_mask(attention: Attention, call: ModuleCall) -> None:
    """Scores show a mask only in part, so use the one that the layer was given to add to them."""
    mask = call.arguments.get("attention_mask") if isinstance(attention, Softmax) else None
    if isinstance(mask, Tensor) and mask.ndim == 4 and mask.is_floating_point():
        assert isinstance(attention, Softmax)
        sizes = zip(mask.shape, (attention.batch, attention.heads, attention.queries), strict=False)
        if all(size in (1, whole) for size, whole in sizes) and mask.shape[3] >= attention.keys:
            attention.add_mask(mask)


def _trailing_keys(attention: Attention, own: int) -> int:
    """A causal mask is a staircase, whose steps show where the queries' own keys are."""
    queries, keys = attention.queries, attention.keys
    if attention.bias:
        columns = torch.arange(keys, device=attention.device)
        read = attention.visible(0, columns[queries - 1 : queries], columns) * columns
        for stop in own, keys:
            offset = max(0, int(read[:stop].amax()) + 1 - queries)
            if spans.direction(attention, 0, offset) == spans.CAUSAL:
                # Later columns that the last query may not read are a static cache's spare slots.
                return keys - stop if read[stop:].any() else 0
    raise UnreadableError(
        f"has {queries} queries but {keys} keys, and neither a cache nor a causal mask shows which "
        f"are its own tokens and which are memory, bias or another sequence's keys; {_PUBLISH}"
    )


def _has_sinks(attention: Attention, call: ModuleCall) -> bool:
    """Whether the layer learns one number for each head, which would explain one more column."""
    return any(one.shape == (attention.heads,) for one in call.module.parameters(recurse=False))


def _is_cross(attention: Attention, call: ModuleCall, sequences: dict[str, Tensor]) -> bool:
    states, key = next(iter(sequences.values())), sequences.get("key")
    if key is not None and key is not states and key is sequences.get("value"):
        return True
    flat = isinstance(attention, Softmax) and attention.flat
    return any(
        other is not states
        and other.ndim == states.ndim == 3
        and (attention.keys in other.shape[:2] if flat else _tokens(other, attention))
        and (attention.keys != attention.queries or _OTHER_SEQUENCE.fullmatch(name))
        for name, other in sequences.items()
    )


def _mixes_within_tokens(attention: Attention, states: Tensor) -> bool:
    """Whether each token has a map over its own parts, such as residual streams or past layers."""
    if states.ndim != 4 or states.shape[:2] != (attention.batch, attention.heads):
        return False
    is_image = attention.heads > 1 and attention.queries == states.shape[1:3].numel()
    return not is_image


def _tokens(states: Tensor, attention: Attention) -> bool:
    """Whether `states` has a token for each key."""
    return states.shape[:2].numel() == attention.batch * attention.keys


def _is_router(attention: Attention, call: ModuleCall) -> bool:
    """A router's or classifier's columns are the outputs of a weight. Attention's are its rows."""
    if type(call.module).__name__ == "Head":
        return False
    owners = (call.module, *call.module.children())
    weights = (weight for owner in owners for weight in owner.parameters(recurse=False))
    keys = attention.keys
    return attention.queries != keys or any(weight.shape[:1] == (keys,) for weight in weights)
