"""How unlikely a language model found the tokens that it was given, in nats."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module

from monitor.producer.sources.pytorch import private
from monitor.producer.sources.pytorch.attention import Index


class Logits(NamedTuple):
    """A model's scores for the token after each of its last few."""

    scores: Tensor
    """[B, L or fewer, V]"""
    named: bool
    """The output calls them logits. Otherwise they may be probabilities, which give NaN."""

    def next_token(self, row: int) -> Tensor:
        """[V]: the log-probabilities of the token after a sequence's last."""
        return self._log_probabilities(self.scores[row, -1])

    def surprisals(self, row: int, positions: Index, ids: Tensor) -> Tensor:
        """[R - 1], for each but the first of the R tokens `ids` at `positions`."""
        device, size = self.scores.device, self.scores.shape[2]
        positions = positions.to(device) if isinstance(positions, Tensor) else positions
        targets = ids[1:, None].to(device, torch.int64, non_blocking=True).clamp(0, size - 1)
        predicted = self._log_probabilities(self.scores[row, positions][:-1])
        return predicted.gather(1, targets)[:, 0].neg_()

    def _log_probabilities(self, scores: Tensor) -> Tensor:
        result = scores.float().log_softmax(-1)
        if self.named:
            return result
        least, most = scores.aminmax()
        return result.add_(torch.where((least >= 0) & (most <= 1) & (most > least), torch.nan, 0))


class LogitsFinder:
    """Picks the logits over the vocabulary out of a model's output."""

    def __init__(self, model: Module) -> None:
        tables = [one for one in model.modules() if isinstance(one, Embedding)]
        self.vocabularies = {table.num_embeddings for table in tables}
        projections = {one.out_features for one in model.modules() if isinstance(one, Linear)}
        # A bare tensor counts only if it cannot be the hidden states.
        self._bare_sizes = projections - {table.embedding_dim for table in tables}

    def __call__(self, output: Any) -> Logits | None:
        named = isinstance(output, dict)
        first = output[0] if isinstance(output, tuple | list) and output else output
        found = output.get("logits") if named else first
        if type(found) is not Tensor or found.ndim != 3 or not found.is_floating_point():
            return None
        size = found.shape[2]
        fits = size in self.vocabularies and (named or size in self._bare_sizes)
        return Logits(private.unwrapped(found), named) if fits else None
