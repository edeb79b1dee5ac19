"""The true self-attention of one pass, read from the model's own softmax.

`output_attentions` will not do: it does not say whose each map is, and some types give scores
there, or nothing.
"""

import inspect
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from scripts.sweeping.bands import unband
from scripts.sweeping.inputs import Inputs
from scripts.sweeping.lineage import Lineage, Origin, Scores
from scripts.sweeping.specimens import call, tensors


@dataclass(frozen=True)
class Map:
    """One use of an attention module."""

    path: str
    module: nn.Module
    weights: Tensor | None
    """[…, tokens, tokens], or None where the keys are not the queries' own tokens."""
    shape: tuple[int, ...]
    """As the model computed it."""
    banded: bool = False
    named_cross: bool = False

    @property
    def is_optional(self) -> bool:
        """A lone token has no map worth the name, and a resampler is as much pooling.

        Attention between two images of one batch looks like self-attention in all but its name.
        """
        queries, keys = self.shape[-2:]
        pools = "resampler" in self.path and queries != keys
        return keys == 1 or pools or (self.named_cross and queries == keys)


def true_maps(model: nn.Module, inputs: Inputs) -> tuple[list[Map], Any]:
    """Every self-attention in the order that it ran, and the model's output."""
    with ExitStack() as stack:
        recorder = _Recorder()
        for path, module in model.named_modules():
            if not isinstance(module, nn.Softmax):
                enter = partial(recorder.enter, path)
                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(recorder.leave))
        with recorder:
            output = call(model, inputs)
    return recorder.maps(), output


@dataclass
class _Call:
    path: str
    module: nn.Module
    arguments: list[Tensor]
    has_other_sequence: bool
    joins: list[list[int]] = field(default_factory=list)
    """The lengths of the parts of each concatenation."""
    normalised: Tensor | None = None
    """Scores whose log-sum-exp was taken, with no softmax as yet."""

    @property
    def is_named_cross(self) -> bool:
        return "cross" in self.path.lower() or self.path.endswith("encoder_attn")

    def was_given(self, queries: int, keys: int) -> bool:
        """Whether the queries and the keys came in as two sequences."""
        states = [each for each in self.arguments if each.ndim == 3 and each.is_floating_point()]
        return all(any(count in each.shape[:2] for each in states) for count in (queries, keys))


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._maps: dict[int, Map] = {}
        self._numbers = itertools.count()
        self._calls: list[_Call] = []
        self._lineage = Lineage()

    def maps(self) -> list[Map]:
        return [found for number, found in self._maps.items() if number in self._lineage.applied]

    def enter(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        other = given.get("encoder_hidden_states") is not None
        self._calls.append(_Call(path, module, list(tensors([args, kwargs])), other))

    def leave(self, *_: Any) -> None:
        if (scores := self._calls[-1].normalised) is not None:
            self._keep_applied(torch.softmax(scores.detach().clone(), -1))
        self._calls.pop()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        results = list(tensors(args[0] if name == "__setitem__" else result))
        if results and self._calls:
            origin = self._observe(name, function, args, kwargs, results[0])
            for each in results:
                self._lineage.mark(each, origin)
        return result

    def _observe(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Tensor
    ) -> Origin:
        operands = list(tensors([args, kwargs]))
        origin, current = self._lineage.derive(name, operands), self._calls[-1]
        if name == "scaled_dot_product_attention":
            if self._lineage.related(*operands[:2]):
                self._keep_applied(_sdpa_weights(*args, **kwargs))
            return Origin()
        if name == "multi_head_attention_forward":
            if self._lineage.of(args[0]).ancestors & self._lineage.of(args[1]).ancestors:
                given = inspect.signature(function).bind(*args, **kwargs).arguments
                self._keep_applied(function(**given | _EVERY_HEAD)[1])
            return Origin()
        if name == "softmax" and origin.scores:
            current.normalised, number = None, next(self._numbers)
            if origin.scores == Scores.SELF:
                along = kwargs.get("dim", args[1] if len(args) > 1 else -1)
                self._keep(number, result.movedim(along, -1))
            return Origin(maps=frozenset([number]))
        if name == "logsumexp" and origin.scores == Scores.SELF and operands[0].ndim > 3:
            current.normalised = operands[0]
        if name in ("cat", "concat"):
            along = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else 0))
            current.joins.append([each.shape[along] for each in operands if each.numel()])
        return origin

    def _keep_applied(self, weights: Tensor) -> None:
        number = next(self._numbers)
        self._lineage.applied.add(number)
        self._keep(number, weights)

    def _keep(self, number: int, weights: Tensor) -> None:
        current = self._calls[-1]
        if weights.ndim < 2:
            return
        queries, keys = weights.shape[-2:]
        own = unband(current.module, weights)
        banded = own is not None
        if not banded:
            if queries != keys and (queries == 1 or current.is_named_cross):
                return
            start = _own_keys(queries, keys, current.joins)
            if start is None and current.was_given(queries, keys):
                return
            own = None if start is None else weights[..., start : start + queries]
        if "Channel" in type(current.module).__name__:
            return  # Its rows and columns are features, not tokens.
        own = None if own is None else own.detach().float().clone()
        shape, cross = tuple(weights.shape), current.is_named_cross or current.has_other_sequence
        self._maps[number] = Map(current.path, current.module, own, shape, banded, cross)


_EVERY_HEAD = {"need_weights": True, "average_attn_weights": False}


def _own_keys(queries: int, keys: int, joins: list[list[int]]) -> int | None:
    """The first column of the queries' own tokens, among any memory, global tokens or sink."""
    if queries == keys:
        return 0
    for lengths in reversed(joins):
        if sum(lengths) in (keys, keys - 1) and lengths.count(queries) == 1:
            return sum(lengths[: lengths.index(queries)])
    return None


def _sdpa_weights(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention to one-hot values is the weights themselves."""
    one_hot = torch.eye(key.shape[-2], dtype=value.dtype).expand(*value.shape[:-1], -1)
    return nn.functional.scaled_dot_product_attention(
        query, key, one_hot, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )
