"""Lempel–Ziv complexity (Lempel and Ziv 1976)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from monitor.measures.dynamics.series import as_series, or_null, too_short, undefined


class LempelZiv(NamedTuple):
    """`value` is phrases × log₂ T / T: near 1 for long noise, near 0 for a regular series."""

    value: Tensor | None
    phrases: Tensor | None
    reason: str | None = None


def lempel_ziv(x: Any) -> LempelZiv:
    """The complexity of series [..., T], each split at its median. It has no unit."""
    series = as_series(x)
    *batch, samples = series.shape
    if samples < 2:
        null = or_null(undefined(series, *batch))
        return LempelZiv(null, null, too_short(samples, 2))
    rows = series.reshape(-1, samples)
    high = rows > rows.median(-1, keepdim=True).values
    # Where the median is also the maximum, as in bits that are mostly 1, nothing lies above it.
    high = high.where(high.any(-1, keepdim=True), rows > rows.amin(-1, keepdim=True))
    phrases = series.new_tensor([count_phrases(bits) for bits in high.cpu().numpy()]).reshape(batch)
    return LempelZiv(phrases * math.log2(samples) / samples, phrases.long())


def count_phrases(bits: NDArray[np.bool_]) -> int:
    """The LZ76 phrases of a binary string: each is the shortest that has not begun earlier."""
    text = bits.astype(np.uint8).tobytes()
    # Byte i holds bits i to i + 7. A search skips far faster over 256 symbols than over two.
    octets = (
        np.convolve(bits, 1 << np.arange(8), "valid").astype(np.uint8).tobytes() if text else b""
    )
    size, phrases, start = len(text), 0, 0
    while start < size:
        # Most phrases are longer than an octet, and finding that first spares the short searches.
        source = octets.find(octets[start], 0, start) if start < len(octets) else -1
        matched, source = (8, source) if source >= 0 else (0, 0)
        while start + matched < size:
            haystack, width = (octets, matched - 6) if matched >= 7 else (text, matched + 1)
            source = haystack.find(haystack[start : start + width], source, start + width - 1)
            if source < 0:
                break
            matched += 1
            while start + matched < size and text[source + matched] == text[start + matched]:
                matched += 1
        phrases += 1
        start += matched + 1
    return phrases
