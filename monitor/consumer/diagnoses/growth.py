"""`logit_growth`: attention scores that keep multiplying. Their size alone is no fault."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.consumer.diagnoses import places
from monitor.consumer.state import Floats, no_floats
from monitor.records import Event, Frame

# Cycles in a span, and the least `max_logit` that matters. Healthy training also multiplies its
# scores over hundreds of steps, so slower growth must go further.
_SCALES = (6, 30.0), (48, 100.0), (384, 100.0)
_SPANS = 17
_FACTOR = 3.0
_RISES, _LEAST_PART = 3, 0.07
"""Each of the last few spans must have a part in their growth: a single jump is only a shift."""
_SPREAD_FACTOR = 2.0
_FORGOTTEN_AFTER = 1024


class Spans(Struct):
    """The means of each head's `max_logit` over the last few spans of one length."""

    means: list[Floats] = []
    total: Floats = field(default_factory=no_floats)
    count: int = 0

    def add(self, values: Floats, length: int) -> bool:
        """Whether these values complete a span, with enough before it to judge."""
        share = values / np.float32(length)
        self.total = self.total + share if self.count else share
        self.count = (self.count + 1) % length
        if not self.count:
            self.means = [*self.means, self.total][-_SPANS:]
        return not self.count and len(self.means) > _RISES

    def growth(self) -> tuple[Floats, NDArray[np.bool_]]:
        """[heads] each: the factor over the spans, and whether it is still rising."""
        rises = np.diff(np.log(np.maximum(self.means[-_RISES - 1 :], 1)), axis=0)
        # Early in healthy training scores triple too, but their growth is slowing by then.
        keeps_pace = rises.mean(0) > np.log(_FACTOR) / (_SPANS - 1)
        rising = keeps_pace & (rises.min(0) > _LEAST_PART * rises.sum(0))
        return self.means[-1] / self.means[0].clip(1), rising


class GrowthWatch(Struct):
    """Fed the whole windows of a stream. While a model generates, its weights cannot change."""

    scales: list[Spans] = field(default_factory=lambda: [Spans() for _ in _SCALES])
    reported: list[int | None] = []
    """The layers that events have named, with None for the model at large."""
    calm: int = 0
    """Cycles since a head was last running away."""

    def add(self, frame: Frame, max_logit: Floats) -> Event | None:
        self.calm += 1
        if self.calm > _FORGOTTEN_AFTER:
            self.reported = []
        event = None
        for spans, (length, least) in zip(self.scales, _SCALES, strict=True):
            if spans.add(max_logit, length):
                event = self._judge(frame, spans, length, least) or event
        return event

    def _judge(self, frame: Frame, spans: Spans, length: int, least: float) -> Event | None:
        (factor, rising), before, now = spans.growth(), spans.means[0], spans.means[-1]
        runaway = rising & (factor > _FACTOR) & (now > least)
        if not runaway.any():
            return None
        self.calm = 0
        growing = runaway | (rising & (factor > _SPREAD_FACTOR) & (now > least / 2))
        layers: set[int | None] = {*places.layer_of(frame.heads)[growing].tolist()}
        if None in self.reported or layers <= {*self.reported}:
            return None
        layer = None if self.reported or len(layers) > 1 else layers.pop()
        self.reported.append(layer)
        order = places.strongest(now - before, growing)
        heads = [places.head_change(frame, i, "max_logit", now[i] - before[i]) for i in order]
        where = "several layers" if layer is None else places.subject(heads)
        cycles = length * (len(spans.means) - 1)
        message = (
            f"attention scores are running away in {where}: the max logit of "
            f"{places.name_of(heads[0])} went from {before[order[0]]:.3g} to {now[order[0]]:.3g} "
            f"in {cycles} cycles, and is still rising. Usual causes: too high a learning rate, too "
            "little warm-up or weight decay, or no QK-norm or QK-clipping."
        )
        since = frame.cycle - cycles
        return places.located(frame, "logit_growth", message, layer=layer, heads=heads, since=since)
