"""Surrogate series: what a measure reads when each series keeps its memory but loses its ties."""

from typing import Any

import torch
from torch import Tensor

from monitor.errors import InputError
from monitor.measures.dynamics.series import as_series, segment_lengths


def surrogates(x: Any, count: int = 20, *, seed: int = 0, segments: Any = None) -> Tensor:
    """[count, ..., T]: copies of series [..., T], each with random signs on its cosine components.

    A copy has exactly the mean, the variance and the mean squared step of its series, and much
    the same autocorrelation at every lag. So the likeness that overlapping windows give to
    neighbouring cycles stays in the baseline, where a shuffle would lose it. Cosines have no seam
    where a drifting series' end meets its start, as circular shifts and Fourier phases do.

    `segments` labels each sample; each stretch of one label is then copied by itself.
    """
    series = as_series(x)
    if count < 1:
        raise InputError(f"`count` must be at least 1, not {count}")
    if not series.numel():
        return series.expand(count, *series.shape).clone()
    generator = torch.Generator().manual_seed(seed)
    if segments is None:
        return _flip_cosines(series, count, generator)
    lengths = segment_lengths(series, segments)
    starts = lengths.cumsum(0) - lengths
    copies = series.new_empty((count, *series.shape))
    for length in lengths.unique().tolist():
        index = starts[lengths == length].unsqueeze(-1) + torch.arange(length, device=series.device)
        copies[..., index] = _flip_cosines(series[..., index], count, generator)
    return copies


def _flip_cosines(series: Tensor, count: int, generator: torch.Generator) -> Tensor:
    samples = series.shape[-1]
    mean = series.mean(-1, keepdim=True)
    # The spectrum of a series followed by its mirror image is its cosine transform.
    spectrum = torch.fft.rfft(torch.cat([series, series.flip(-1)], -1) - mean)
    signs = torch.randint(2, (count, *spectrum.shape), generator=generator, dtype=torch.int8)
    flipped = spectrum * (2 * signs - 1).to(series.device)
    copies: Tensor = torch.fft.irfft(flipped, 2 * samples)[..., :samples] + mean
    return copies
