"""Entropies of binned samples, in bits, with what a finite sample does to them.

Units are rows and samples columns. A plug-in entropy reads low by about (outcomes − 1) / 2N nats
(Miller 1955); each estimate here adds that back.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monitor.measures.dynamics.discrete import table_information
from monitor.measures.emergence.effective import entropy

# Bins of several units are packed into one word, whose histogram stays in the fastest cache.
_WORD_VALUES = 512
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Entropy(NamedTuple):
    """`unseen` is the share of samples that occur once, and so the chance of a new outcome."""

    bits: float
    unseen: float


def digitise(values: Tensor, span: tuple[float, float], bins: int) -> Tensor:
    """The index of each value's bin, as a float. A value outside `span` goes in the nearest."""
    low, high = span
    return (values - low).mul_(bins / (high - low)).floor_().clamp_(0, bins - 1)


def vector_entropy(digits: Tensor, bins: int, groups: int = 1) -> Entropy:
    """The entropy of all rows together: its mean over `groups` equal runs of samples."""
    codes = np.zeros(digits.shape[1], np.uint64)
    for word in _words(digits, bins)[0].numpy():
        codes = codes * _MIXER + word.astype(np.uint64)  # A 64-bit hash, so any width fits.
    ordered = np.sort(codes.reshape(groups, -1))
    new = np.ones(ordered.shape, bool)
    new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    counts = np.diff(np.flatnonzero(new), append=new.size)
    # H(outcome | group) = H(outcome, group) − H(group)
    plug_in = float(entropy(torch.from_numpy(counts).double())) - math.log2(groups)
    bias = _bias(len(counts) - groups, new.size)
    return Entropy(max(plug_in, 0) + bias, int((counts == 1).sum()) / new.size)


def pairwise_information(inputs: Tensor, outputs: Tensor, bins: int) -> tuple[float, float]:
    """The sum of the information of every input with every output, and the bias taken from it."""
    words, width = _words(outputs, bins)
    values = bins**width
    # [values, width × bins]: which bin of which unit each value of a word stands for.
    places = torch.arange(values).unsqueeze(-1) // bins ** torch.arange(width) % bins
    unpack = torch.nn.functional.one_hot(places, bins).flatten(1).float()
    tables = []
    for row in (inputs * values).short():
        cells = [(word + row).bincount(minlength=bins * values) for word in words]
        counts = torch.stack(cells).reshape(-1, bins, values).float() @ unpack
        tables.append(counts.unflatten(-1, (width, bins)).transpose(1, 2).flatten(0, 1))
    pairs = torch.stack(tables)[:, : len(outputs)].double()  # [inputs, outputs, bins, bins]
    seen = pairs > 0
    freedom = seen.sum((-2, -1)) - seen.any(-1).sum(-1) - seen.any(-2).sum(-1) + 1
    bias = _bias(int(freedom.sum()), inputs.shape[1])
    return max(float(table_information(pairs).sum()) - bias, 0), bias


def _words(digits: Tensor, bins: int) -> tuple[Tensor, int]:
    """Each few rows as the digits of one number, and how many rows that is."""
    width = min(len(digits), int(math.log(_WORD_VALUES + 0.5, bins)))
    words = digits[::width].clone()
    for place in range(1, width):
        rows = digits[place::width]
        words[: len(rows)].add_(rows, alpha=bins**place)
    return words.short(), width


def _bias(freedom: int, samples: int) -> float:
    return freedom / (2 * samples * math.log(2))
