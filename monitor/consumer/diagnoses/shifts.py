"""`shift`: heads that have left their stream's normal."""

from typing import NamedTuple

from msgspec import Struct, field

from monitor.consumer.diagnoses import features, places
from monitor.consumer.diagnoses.baseline import Baseline, Sampler, pace_of, surprisal_of
from monitor.consumer.diagnoses.departure import Departure, Strengths
from monitor.consumer.diagnoses.judge import Scope, Shift, ShiftJudge
from monitor.consumer.diagnoses.normal import Normal
from monitor.consumer.state import Floats
from monitor.records import Event, Frame, HeadChange, Severity
from monitor.signals import SIGNALS

_QUIET = 0.8
"""A request whose score is under this has shown no sign of a change yet."""
# The usual causes of a confined shift and of a general one, in generation and in whole windows.
_CAUSES = {
    (True, True): "damaged or badly merged weights, quantisation, or a corrupt or stale cache",
    (False, True): "a cache that has lost keys, a wrong mask or rotary base, quantisation, or a "
    "context past the trained length",
    (True, False): "a new circuit forming, scores that are starting to grow, or damaged weights",
    (False, False): "a change in the data or the learning rate, or a sudden step in learning",
}
_OPENINGS: dict[Scope, str] = {
    "all_requests": "attention has shifted in all requests at once",
    "calibration": "attention has differed from the calibration recording since the start",
    "general": "attention has shifted throughout the model",
}


class ShiftState(Struct):
    """One request's part. Keyframes store it."""

    growing: bool = False
    sampler: Sampler = field(default_factory=Sampler)
    departure: Departure = field(default_factory=Departure)
    score: float | None = None
    quiet_at: int | None = None
    """The last cycle at which it showed no sign of a change."""


class Scored(NamedTuple):
    per_head: dict[str, Floats]
    event: Event | None


class ShiftWatch(Struct):
    """Learns the normal of a stream's generated tokens or whole windows, and holds them to it."""

    baseline: Baseline
    judge: ShiftJudge = field(default_factory=ShiftJudge)

    def add(self, frame: Frame, own: ShiftState) -> Scored:
        """Take a frame of whole windows, with the state of its request."""
        baseline, surprisal = self.baseline, surprisal_of(frame)
        rows, tokens = own.sampler.rows(frame)
        if not len(rows):
            return Scored({}, None)
        per_head = dict(zip(features.NAMES, features.as_signals(rows.mean(0)), strict=True))
        samples, event = own.sampler.samples(rows, pace_of(frame.growing)), None
        if baseline.normal:
            self.judge.tick(frame.cycle, frame.request or "")
            if surprisal is not None:
                own.departure.add_surprisal(surprisal, baseline.surprisal)
            for sample in samples:
                event = self._score(frame, own, sample, baseline.normal) or event
            if own.departure.smoothed.shape == rows.shape[1:]:
                per_head["distance"] = own.departure.distances()
        baseline.add(samples, tokens, surprisal)
        return Scored(per_head, event)

    def _score(self, frame: Frame, own: ShiftState, sample: Floats, normal: Normal) -> Event | None:
        departure, pace = own.departure, pace_of(frame.growing)
        departure.add(sample, normal, pace.alpha)
        strengths = departure.strengths(frame.heads, pace.leeway)
        own.score = max(float(strengths.confined.max()), strengths.general)
        if own.score < _QUIET:
            own.quiet_at = frame.cycle
        shift = self.judge.judge(frame.request or "", strengths, departure.count, self.baseline)
        return shift and _describe(frame, shift, strengths, own, normal)


def _describe(
    frame: Frame, shift: Shift, strengths: Strengths, own: ShiftState, normal: Normal
) -> Event:
    distances, (signals, changes) = own.departure.distances(), own.departure.changes(normal)
    among = (places.layer_of(frame.heads) == shift.layer) | (shift.layer is None)
    order = places.strongest(distances, among & (distances >= distances[among].max() / 2))
    heads = [places.head_change(frame, i, signals[i], changes[i]) for i in order]
    confined = shift.layer is not None
    opening = _OPENINGS.get(shift.scope) or f"{places.subject(heads)} has shifted on its own"
    evidence = _in_words(heads[0])
    if not confined and strengths.everywhere < min(1, strengths.surprisal):
        more = "more" if own.departure.surprisal > 0 else "less"
        opening = "the text has changed" if shift.scope == "general" else opening
        evidence = f"the tokens surprise the model {more} than is normal"
    by_text = frame.growing and shift.scope in ("general", "calibration")
    causes = "another kind of text; or else, " * by_text + _CAUSES[confined, frame.growing]
    message = f"{opening}: {evidence}. Usual causes: {causes}."
    severity: Severity = "info" if shift.scope == "general" else "warning"
    # The average lags the change, by up to its memory.
    pace = pace_of(frame.growing)
    since = own.quiet_at and own.quiet_at - round(pace.rows / pace.alpha)
    return places.located(
        frame, "shift", message, severity, layer=shift.layer, heads=heads, since=since
    )


def _in_words(head: HeadChange) -> str:
    signal, change = SIGNALS[head.signal], head.change or 0.0
    amount = f"{abs(change):.2g} {signal.unit}".strip()
    side = "above" if change > 0 else "below"
    return f"the {signal.label} of {places.name_of(head)} is {amount} {side} normal"
