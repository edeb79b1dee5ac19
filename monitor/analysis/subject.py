"""One stream, or one table, reduced to a size that does not depend on its length."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.consumer.traces import Traces, spread
from monitor.records import Event, Level, Transition

MOST_SAMPLES = 8192
STRETCH = 256
MOST_POINTS = 1000


class Sampling:
    """Which of `total` samples to measure: all, or whole stretches spread from first to last.

    Taking every nth sample instead would make the lag, and so every value, depend on the length.
    """

    def __init__(self, total: int) -> None:
        self.thinned = total > MOST_SAMPLES
        starts = spread(max(0, total - STRETCH + 1), MOST_SAMPLES // STRETCH)
        stretches = (starts[:, None] + np.arange(STRETCH)).ravel()
        self.indices = stretches if self.thinned else np.arange(total)
        self.points = max(1, -(-total // MOST_POINTS))
        """The samples in each point of the chart."""

    @property
    def note(self) -> str:
        return (
            f"This is long, so the measures over time use {MOST_SAMPLES // STRETCH} evenly spaced "
            f"stretches of {STRETCH} samples. The first chart and its figures use every sample."
        )


class Point(NamedTuple):
    """One or more consecutive samples, as the chart draws them. Spikes survive in the range."""

    position: float
    low: float
    high: float
    smooth: float
    level: Level | None = None
    """None while warming, and in a table."""
    loss: float | None = None
    request: str | None = None
    """That of the last of the samples, as is `step`."""
    step: int | None = None
    samples: int = 1
    broken: bool = False
    """Frames were lost just before it, or within it."""
    redone: bool = False


class LevelChange(NamedTuple):
    """A transition, and what its heads' changes are to be judged against."""

    transition: Transition
    usual: tuple[float, float] | None = None
    """The mean and the standard deviation of the change of Φ, over all heads."""


@dataclass(kw_only=True)
class Subject:
    """All that a report says of one series is worked out from this."""

    title: str
    quantity: str = "Φ"
    """What `traces.whole` is."""
    axis: str = "cycle"
    parts: str
    """What `traces.parts` are, in the plural."""
    samples: int
    mean: float
    curve: list[Point]
    traces: Traces
    notes: list[str] = field(default_factory=list)
    thresholds: tuple[float, float, float] | None = None
    """None for a table, which has no levels, transitions or heads."""
    levels: dict[Level, int] = field(default_factory=dict)
    transitions: int = 0
    level_changes: list[LevelChange] = field(default_factory=list)
    """Of the first and the last few transitions."""
    events: list[Event] = field(default_factory=list)
    """The first few shifts and diagnoses."""
    event_counts: dict[str, int] = field(default_factory=dict)
    heads: tuple[int, ...] = ()
    """The number of heads in each layer."""
    head_means: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """[heads] for each signal that the stream has."""
    shuffled: dict[int, float] = field(default_factory=dict)
    """By cycle: Φ of its window, with each query's weights dealt to random keys."""
    steps: dict[int, int] = field(default_factory=dict)
    """The step of each cycle in `shuffled` that has one."""

    @property
    def layers(self) -> list[str]:
        return [group.name for group in self.traces.groups] if self.thresholds else []
