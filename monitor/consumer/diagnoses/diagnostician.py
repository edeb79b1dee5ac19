"""Runs every watch over a stream's measured frames."""

from typing import Any, NamedTuple

from msgspec import Struct, field

from monitor.consumer.diagnoses.calibration import Calibration, baseline_for
from monitor.consumer.diagnoses.collapse import CollapseWatch
from monitor.consumer.diagnoses.growth import GrowthWatch
from monitor.consumer.diagnoses.loops import LoopWatch
from monitor.consumer.diagnoses.places import located
from monitor.consumer.diagnoses.shifts import ShiftState, ShiftWatch
from monitor.consumer.state import Floats
from monitor.records import Event, Frame

KINDS = "shift", "logit_growth", "collapse", "invalid_frame", "loop", "not_calibrated"
"""The events that come from this package, and that recomputing therefore makes anew."""


class RequestHistory(Struct):
    """What the watches remember of one request. Keyframes store it."""

    shift: ShiftState = field(default_factory=ShiftState)
    loops: LoopWatch = field(default_factory=LoopWatch)


class Diagnosis(NamedTuple):
    """What one frame adds to its reading, and the events that it raises."""

    fields: dict[str, Any]
    per_head: dict[str, Floats]
    events: list[Event]


class Diagnostician(Struct):
    """What a stream's requests share, for one set of layers and heads. Keyframes store it."""

    layers: tuple[str, ...]
    heads: tuple[int, ...]
    generated: ShiftWatch
    whole: ShiftWatch
    awaits_normal: bool = False
    """It was to be calibrated, and has yet to say if it could not be."""
    collapse: CollapseWatch = field(default_factory=CollapseWatch)
    growth: GrowthWatch = field(default_factory=GrowthWatch)

    @classmethod
    def start(cls, frame: Frame, calibration: Calibration | None) -> "Diagnostician":
        generated, whole = (
            ShiftWatch(baseline_for(calibration or (), frame, growing)) for growing in (True, False)
        )
        return cls(frame.layers, frame.heads, generated, whole, calibration is not None)

    def fits(self, frame: Frame) -> bool:
        return (frame.layers, frame.heads) == (self.layers, self.heads)

    def examine(self, frame: Frame, per_head: dict[str, Floats], own: RequestHistory) -> Diagnosis:
        """Take a frame of whole windows, its measured signals and its request's history."""
        if own.shift.growing != frame.growing:
            own.shift = ShiftState(frame.growing)
        watch = self.generated if frame.growing else self.whole
        scored = watch.add(frame, own.shift)
        events = [self._not_calibrated(frame), scored.event, own.loops.add(frame)]
        if not frame.warming and frame.blocks[0].size > 1:
            events.append(self.collapse.add(frame, per_head["entropy"]))
        if not frame.growing and "max_logit" in per_head:
            events.append(self.growth.add(frame, per_head["max_logit"]))
        fields = {
            "learning": watch.baseline.normal is None,
            "shift": own.shift.score,
            "loop": own.loops.period,
        }
        return Diagnosis(fields, scored.per_head, [event for event in events if event])

    def _not_calibrated(self, frame: Frame) -> Event | None:
        # A lone whole window beside a normal for generated tokens is just a prompt.
        if not self.awaits_normal or self.generated.baseline.calibrated:
            return None
        if self.whole.baseline.calibrated and not frame.growing:
            return None
        self.awaits_normal = False
        message = (
            f"the calibration recording gives no normal for `{frame.stream}`, so it will learn its "
            "own. Record the same model doing the same kind of work, with its maps, for at least "
            "200 tokens or 32 steps."
        )
        return located(frame, "not_calibrated", message)
