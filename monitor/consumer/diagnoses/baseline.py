"""Learns a stream's normal from its samples."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from monitor.consumer.diagnoses import features
from monitor.consumer.diagnoses.normal import Normal
from monitor.consumer.state import Floats, no_floats
from monitor.records import Frame


class Pace(NamedTuple):
    """How the rows of one kind of stream become samples, and how those are used."""

    rows: int
    """Averaged into one sample."""
    samples: int
    """Learned from."""
    alpha: float
    """The weight of a sample in the moving average that is held against the normal."""
    clip: float
    """The most deviations that one sample counts for, so that a rare token is no lasting change."""
    leeway: float
    """Multiplies the thresholds of a single head or layer. In training, they move on their own."""


GENERATING = Pace(rows=4, samples=192, alpha=0.12, clip=4.0, leeway=1.0)
WHOLE_WINDOWS = Pace(rows=1, samples=96, alpha=0.25, clip=8.0, leeway=1.4)
FEWEST_SAMPLES = 32

_MOST_TOKENS = 1000
"""Short requests give few samples for their tokens, so learning ends here with what it has."""
# Training changes every head, so there the normal is fitted again and again. It stays some
# samples behind, so that a change shows before it is learned.
_REFIT_EVERY, _LAG = 8, 8
_FEWEST_SURPRISALS = 64


def pace_of(growing: bool) -> Pace:
    return GENERATING if growing else WHOLE_WINDOWS


class Sampler(Struct):
    """Turns one request's frames into samples."""

    end: int = 0
    """The position after the last row that was taken."""
    pending: Floats = field(default_factory=no_floats)
    """Rows that do not yet make a sample."""

    def rows(self, frame: Frame) -> tuple[Floats, int]:
        """The features [rows, F, heads] that a frame adds, and how many tokens it adds."""
        block = frame.blocks[0]
        since = min(max(self.end, block.start), block.end - 1)
        rows = features.of_new_rows(frame, since) if frame.growing else features.of_windows(frame)
        self.end = block.end if frame.growing else 0
        return rows, block.end - since

    def samples(self, rows: Floats, pace: Pace) -> Floats:
        """The samples [n, F, heads] that these rows complete."""
        if self.pending.shape[1:] == rows.shape[1:]:
            rows = np.concatenate([self.pending, rows])
        used = len(rows) - len(rows) % pace.rows
        self.pending = rows[used:].copy()
        samples: Floats = rows[:used].reshape(-1, pace.rows, *rows.shape[1:]).mean(1)
        return samples


class Moments(Struct):
    """The running mean and deviation of a number."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)

    def deviations(self, value: float) -> float:
        """How far `value` is from the mean; 0 if too little is known."""
        known = self.count >= _FEWEST_SURPRISALS and self.squares > 0
        return (value - self.mean) / math.sqrt(self.squares / self.count) if known else 0.0


class Baseline(Struct):
    """The normal of a stream's generated tokens, or of its whole windows.

    That of generated tokens is learned once and then kept, so no fault can become normal.
    """

    growing: bool
    normal: Normal | None = None
    calibrated: bool = False
    """The normal came from a recording, and is kept whatever the stream does."""
    samples: list[Floats] = []
    tokens: int = 0
    surprisal: Moments = field(default_factory=Moments)

    @property
    def follows(self) -> bool:
        """Whether the normal is fitted again and again to the recent past."""
        return not (self.growing or self.calibrated)

    def add(self, samples: Floats, tokens: int, surprisal: float | None) -> None:
        """Learn from what one frame has brought, if there is anything left to learn."""
        if self.normal and not self.follows:
            return
        self.keep(samples, surprisal)
        self.tokens += tokens
        wanted, held = pace_of(self.growing).samples, len(self.samples)
        if self.normal is None:
            overdue = self.growing and self.tokens >= _MOST_TOKENS and held >= 2 * FEWEST_SAMPLES
            if held >= wanted or overdue:
                self.fit()
        elif held >= wanted + _REFIT_EVERY + _LAG:
            del self.samples[:_REFIT_EVERY]
            self.fit(wanted)

    def keep(self, samples: Floats, surprisal: float | None) -> None:
        self.samples.extend(samples)
        if surprisal is not None:
            self.surprisal.add(surprisal)

    def fit(self, count: int | None = None) -> None:
        """Make the normal from the oldest `count` of the samples that were kept, or from all."""
        pace = pace_of(self.growing)
        self.normal = Normal.fit(np.array(self.samples[:count]), pace.alpha, pace.clip)
        if not self.follows:
            self.samples = []


def surprisal_of(frame: Frame) -> float | None:
    """The newest generated token's. Over a whole window it is the loss, which is charted anyway."""
    value = frame.scalars.get("surprisal")
    return value if frame.growing and value is not None and math.isfinite(value) else None
