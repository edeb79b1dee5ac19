"""How unlikely a language model found the tokens that it was given, in nats."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module

from monitor.producer.sources.pytorch import private


class LogitsFinder:
    """Picks the logits over the vocabulary out of a model's output."""

    def __init__(self, model: Module) -> None:
        modules = list(model.modules())
        self.vocabularies = {one.num_embeddings for one in modules if isinstance(one, Embedding)}
        self._projections = {one.out_features for one in modules if isinstance(one, Linear)}
        self._width = {one.embedding_dim for one in modules if isinstance(one, Embedding)}

    def __call__(self, output: Any) -> Tensor | None:
        """[B, L or fewer, V]. A bare tensor counts only if it cannot be the hidden states."""
        named = isinstance(output, dict)
        first = output[0] if isinstance(output, tuple | list) and output else output
        found = output.get("logits") if named else first
        if type(found) is not Tensor or found.ndim != 3 or not found.is_floating_point():
            return None
        size = found.shape[2]
        fits = size in self.vocabularies and (named or size in self._projections - self._width)
        return private.unwrapped(found) if fits else None


def log_probabilities(logits: Tensor) -> Tensor:
    """NaN where the model has applied a softmax itself, which leaves no score outside 0 to 1."""
    result = logits.log_softmax(-1, dtype=torch.float32)
    least, most = logits.aminmax()
    return result.add_(torch.where((least >= 0) & (most <= 1) & (most > least), torch.nan, 0))


def of_tokens(logits: Tensor, ids: Tensor) -> Tensor:
    """[R - 1] for the tokens `ids` after the first, given the [R, V] logits at all of them."""
    targets = ids[1:, None].to(logits.device, torch.int64, non_blocking=True)
    chosen = log_probabilities(logits[:-1]).gather(1, targets.clamp(0, logits.shape[1] - 1))
    return chosen[:, 0].neg_()
