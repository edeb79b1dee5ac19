"""All that a consumer remembers of one request. A stream's frames with no request count as one."""

from typing import Any

from msgspec import Struct, field

from monitor.config import Settings
from monitor.consumer.diagnoses.diagnostician import RequestHistory
from monitor.consumer.explaining import HeadHistory, binding_tokens
from monitor.consumer.measuring import Measurement
from monitor.consumer.noise import Noise
from monitor.consumer.smoothing import Smoother, independent_lag
from monitor.consumer.state import dump, load
from monitor.consumer.tally import Tally
from monitor.records import Frame, Level, Reading, Transition
from monitor.window import Assembler


class RequestProgress(Struct):
    """How far a request has got. Keyframes store it."""

    seq: int | None = None
    cycle: int = -1
    gap: bool = False
    """One of its frames has gone unmeasured since its last reading."""
    unsure: bool = False
    """Since its last frame the stream has lost one, which may have been this request's."""
    smoother: Smoother | None = None
    warming: bool = False
    history: RequestHistory = field(default_factory=RequestHistory)


class RequestState:
    """A request's window, smoothing and level, and the history of its heads."""

    def __init__(self, settings: Settings, snapshot: dict[str, Any] | None = None) -> None:
        self._settings = settings
        self.progress = load(snapshot or {}, RequestProgress)
        self._heads = HeadHistory(settings.levels.hold, snapshot and snapshot["heads"])
        self.assembler = Assembler()
        self.needs_keyframe = False
        """It began before the stream's last keyframe, and has not been stored whole since."""
        self.refusing = False
        """Its last frame was invalid, and an event has said so."""

    def snapshot(self) -> dict[str, Any]:
        return {**dump(self.progress), "heads": self._heads.state()}

    def advance(self, frame: Frame) -> None:
        """Move on to `frame`, and note whether any of this request's was lost before it."""
        progress = self.progress
        known = frame.previous is not None and progress.seq is not None
        progress.gap |= frame.previous != progress.seq if known else progress.unsure
        progress.seq, progress.cycle, progress.unsure = frame.seq, frame.cycle, False

    def read(
        self, frame: Frame, measurement: Measurement, tally: Tally, noise: Noise
    ) -> tuple[Reading, Transition | None]:
        """The reading of a measured frame, and any change of level that it brings."""
        state, settings = self.progress, self._settings
        phi, warming = measurement.fields["phi"], frame.warming
        lag = independent_lag(settings.smoothing, frame.window * frame.growing)
        # Φ of a filling window says nothing about the full one, so smoothing starts afresh.
        if state.smoother is None or (state.warming and not warming):
            state.smoother = Smoother.start(phi, frame.time, frame.cycle, settings.levels)
            before = state.smoother.level
            self._heads = HeadHistory(settings.levels.hold)
            if not warming:
                state.smoother.noise = noise.inherited(lag, frame.growing)
        else:
            before = state.smoother.level
            state.smoother.add(phi, frame.time, frame.cycle, settings.smoothing)
            state.smoother.judge(settings.levels, lag, None if warming else noise)
        band_low, band_high = state.smoother.band or (None, None)
        reading = Reading(
            **frame.stamp(),
            **measurement.fields,
            step=frame.step,
            phi_ema=state.smoother.ema,
            dphi_dt=state.smoother.per_second,
            dphi_dcycle=state.smoother.per_cycle,
            level=state.smoother.level,
            band_low=band_low,
            band_high=band_high,
            warming=warming,
            gap=state.gap,
            dropped=tally.dropped,
            skipped=tally.skipped,
            invalid=tally.invalid,
            empty=tally.empty,
            scalars=frame.scalars,
            detail=measurement.detail,
        )
        state.warming, state.gap, self.refusing = warming, False, False
        if warming:
            return reading, None
        self._heads.add(measurement.detail)
        moved = reading.level != before
        return reading, self._transition(reading, measurement, before) if moved else None

    def _transition(self, reading: Reading, measurement: Measurement, before: Level) -> Transition:
        rising = list(Level).index(reading.level) > list(Level).index(before)
        return Transition(
            **reading.stamp(),
            before=before,
            after=reading.level,
            step=reading.step,
            phi_ema=reading.phi_ema,
            heads=self._heads.transition(measurement.detail, rising=rising),
            tokens=binding_tokens(measurement.detail),
        )
