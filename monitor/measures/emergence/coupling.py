"""The networks of the Neural Information Squeezer, one for each macro dimension, side by side.

Every tensor has a leading axis of networks. They are so small that a step costs by the operation
and not by its size, so several train in little more than the time of one.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

_COUPLINGS = 3
# Dropped coordinates start this much wider than the noise that stands in for them.
_DROPPED_SPREAD = 3.0


class Perceptrons(nn.Module):
    """Independent MLPs with two hidden layers, which start by returning 0."""

    def __init__(self, count: int, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        shapes = [(count, *shape) for shape in pairwise(widths)]
        weights = [torch.randn(shape, generator=generator) * shape[1] ** -0.5 for shape in shapes]
        weights[-1].zero_()
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in widths[1:])
        # Walking a ParameterList costs more than one of these layers does.
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        for weight, bias in self._layers[:-1]:
            x = silu(torch.baddbmm(bias, x, weight))
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, x, weight)


class Squeezers(nn.Module):
    """An invertible encoder, of which the first q coordinates are kept, and an MLP to step them."""

    def __init__(
        self, dimensions: Sequence[int], spread: Tensor, hidden: int, generator: torch.Generator
    ) -> None:
        """`spread` is the standard deviation of each of the n coordinates of the data."""
        super().__init__()
        count, n = len(dimensions), len(spread)
        position = torch.arange(n)
        self.kept = (position < torch.tensor(dimensions).reshape(-1, 1, 1)).float()
        # The last coupling rewrites the first coordinate, which every network keeps.
        moved = [((position + index) % 2 == 0).float() for index in range(_COUPLINGS)]
        self.couplings = nn.ModuleList(
            Perceptrons(count, (n, hidden, hidden, 2 * n), generator) for _ in moved
        )
        self._turns = [
            (1 - mask, network, mask.repeat(2))
            for mask, network in zip(moved, self.couplings, strict=True)
        ]
        self.log_gain = nn.Parameter((self.kept + (1 - self.kept) * _DROPPED_SPREAD).log())
        self.dynamics = Perceptrons(count, (n, hidden, hidden, n), generator)
        self.linear = nn.Parameter(torch.zeros(count, n, n))
        self.spread = spread

    def encode(self, x: Tensor) -> Tensor:
        """[networks, batch, n] from micro states [batch, n]."""
        z = (x / self.spread).expand(len(self.kept), -1, -1)
        for index in range(_COUPLINGS):
            log_scale, shift = self._affine(index, z)
            z = torch.addcmul(shift, z, log_scale.exp())
        return z * self.log_gain.exp()

    def decode(self, z: Tensor) -> Tensor:
        z = z * (-self.log_gain).exp()
        for index in reversed(range(_COUPLINGS)):
            log_scale, shift = self._affine(index, z)
            z = (z - shift) * (-log_scale).exp()
        return z * self.spread

    def step(self, z: Tensor) -> Tensor:
        """The next macro state, from the kept coordinates alone. The others come back as 0."""
        macro = z * self.kept
        return torch.baddbmm(self.dynamics(macro), macro, self.linear) * self.kept

    def forward(self, x: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """The next micro state, with `noise` in place of the dropped coordinates."""
        return self.decode(self.step(self.encode(x)) + (1 - self.kept) * noise)

    def _affine(self, index: int, z: Tensor) -> tuple[Tensor, Tensor]:
        """What one coupling does to half of the coordinates, from the half that it leaves."""
        left, network, moved = self._turns[index]
        log_scale, shift = (network(z * left) * moved).chunk(2, -1)
        return log_scale.tanh(), shift
