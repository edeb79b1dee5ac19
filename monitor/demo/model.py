"""The demo model: two attention-only layers, the fewest that can form induction heads."""

from string import ascii_letters

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SYMBOLS = 48
TOKENS = 64
HEADS = 4
GROWTH = 0.1
ALPHABET = tuple(ascii_letters[:SYMBOLS])
"""The text that stands for each symbol."""


def rotate(x: Tensor) -> Tensor:
    """Rotary positions (Su et al., 2021) on [B, H, L, D]."""
    length, half = x.shape[-2], x.shape[-1] // 2
    angle = torch.outer(torch.arange(length), 10_000 ** (-torch.arange(half) / half)).to(x)
    cos, sin = angle.cos(), angle.sin()
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


class AttentionLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each [B, H, L, D]."""
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return rotate(q), rotate(k), v

    def forward(self, x: Tensor) -> Tensor:
        mixed = F.scaled_dot_product_attention(*self.project(x), is_causal=True)
        update: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return x + update


class CopyModel(nn.Module):
    """Symbols [B, L] to the logits of the next ones. The weights depend on `seed` alone."""

    def __init__(
        self, *, seed: int = 0, layers: int = 2, width: int = 64, heads: int = HEADS
    ) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.embed = nn.Embedding(SYMBOLS, width)
            self.layers = nn.Sequential(*(AttentionLayer(width, heads) for _ in range(layers)))
            self.norm = nn.LayerNorm(width)
            self.unembed = nn.Linear(width, SYMBOLS)

    def forward(self, input_ids: Tensor) -> Tensor:
        logits: Tensor = self.unembed(self.norm(self.layers(self.embed(input_ids))))
        return logits

    def break_head(self, layer: int, head: int) -> None:
        """From now on, one head's scores grow by `GROWTH` in every call, up to a thousandfold."""
        attention = self.layers[layer]
        assert isinstance(attention, AttentionLayer)
        width = attention.qkv.in_features // attention.heads
        gains = torch.ones(attention.qkv.out_features)

        def scale_queries(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            gains[head * width : (head + 1) * width].mul_(1 + GROWTH).clamp_(max=1000)
            return output * gains.clone()

        attention.qkv.register_forward_hook(scale_queries)
