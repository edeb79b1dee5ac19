"""Decides which departures from the normal are news, and how serious they are."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from monitor.consumer.diagnoses.baseline import Baseline
from monitor.consumer.diagnoses.departure import Strengths

# Strengths are multiples of a threshold. Times count the turns in which each request brings rows.
_CALM, _NEARLY = 0.8, 0.9
_HOLD = 8
"""A general departure waits this long, in case it proves to be confined or to hit all requests."""
_SETTLING = 96
"""After an event, what else departs within this time is taken for a part of the same change."""
_WORSE = 2.0
_AT_ONCE = 64
_PRESENT = 16
_WARMED_UP = 16
"""Samples before a request's average can show that it is calm."""

Scope = Literal["confined", "all_requests", "calibration", "general"]


class Fading(NamedTuple):
    """A reported departure is over once it has stayed under these strengths for this long."""

    confined: float
    general: float
    time: int


_AGAINST_FIXED = Fading(0.75, 0.9, 128)
# A normal that follows the stream takes in a reported change, which then can't be reported again.
_AGAINST_FOLLOWING = Fading(1.0, 1.0, 32)


class Shift(NamedTuple):
    scope: Scope
    layer: int | None = None


class Episode(Struct):
    """What has been reported of one layer, or of the model at large."""

    settles: int = 0
    peak: float = 0.0
    """The greatest strength before it settled. Only one that is much worse is news."""
    last_seen: int = 0

    def note(self, strength: float, now: int, faded: float) -> None:
        if now < self.settles:
            self.peak = max(self.peak, strength)
        if strength > faded:
            self.last_seen = now

    def is_over(self, now: int, time: int) -> bool:
        return now >= self.settles and now - self.last_seen > time

    def is_news(self, strength: float, now: int) -> bool:
        return now >= self.settles and strength > max(1.0, _WORSE * self.peak)


class Standing(Struct):
    """How one request stands with the normal, over the whole model."""

    heard: int = 0
    strength: float = 0.0
    calm_at: int | None = None
    departed_at: int | None = None
    reported: bool = False


class ShiftJudge(Struct):
    """What a stream's requests share in deciding on events."""

    now: int = 0
    cycle: int = -1
    turn: list[str] = []
    """The requests that have brought rows since `now` last moved on."""
    layers: list[Episode] = []
    named: list[int] = []
    """The layers that events have named and that have not come back to normal."""
    general: Episode = field(default_factory=Episode)
    all_requests: Episode = field(default_factory=Episode)
    requests: dict[str, Standing] = {}
    ever_calm: bool = False

    def tick(self, cycle: int, request: str) -> None:
        """Keep time by turns, since requests on separate threads each have cycles of their own."""
        if cycle != self.cycle and (request in self.turn or request not in self.requests):
            self.now, self.turn = self.now + 1, []
            self.requests = {
                name: each
                for name, each in self.requests.items()
                if self.now - each.heard <= _AT_ONCE
            }
        self.cycle = cycle
        self.turn.append(request)

    def judge(
        self, request: str, strengths: Strengths, samples: int, baseline: Baseline
    ) -> Shift | None:
        """Take a request's strengths after its newest sample, of `samples` so far."""
        own = self._standing(request, strengths.general, samples)
        present = [each for each in self.requests.values() if self.now - each.heard <= _PRESENT]
        fading = _AGAINST_FOLLOWING if baseline.follows else _AGAINST_FIXED
        self._follow_episodes(strengths, min(each.strength for each in present), fading)
        shift = self._confined(strengths) or self._general(own, present, baseline.calibrated)
        if shift:
            own.reported = True
            self.general.settles = self.now + _SETTLING
        if shift and shift.scope != "general":
            for episode in *self.layers, self.all_requests:
                episode.settles = self.now + _SETTLING
        return shift

    def _standing(self, request: str, strength: float, samples: int) -> Standing:
        own = self.requests.setdefault(request, Standing())
        own.heard, own.strength = self.now, strength
        if strength < _CALM:
            own.departed_at, own.reported = None, False
            if samples >= _WARMED_UP:
                own.calm_at, self.ever_calm = self.now, True
        elif strength > 1 and own.departed_at is None:
            own.departed_at = self.now
        return own

    def _follow_episodes(self, strengths: Strengths, weakest: float, fading: Fading) -> None:
        now, self.layers = self.now, self.layers or [Episode() for _ in strengths.outright]
        for episode, strength in zip(self.layers, strengths.outright.tolist(), strict=True):
            episode.note(strength, now, fading.confined)
        for episode, strength in (self.general, strengths.general), (self.all_requests, weakest):
            episode.note(strength, now, fading.general)
            if episode.is_over(now, fading.time):
                episode.peak = 0.0
        self.named = [n for n in self.named if not self.layers[n].is_over(now, fading.time)]
        # A fault disturbs other layers too. They are excused for only as long as it lasts.
        for episode in () if self.named or self.all_requests.peak else self.layers:
            episode.peak = 0.0

    def _confined(self, strengths: Strengths) -> Shift | None:
        news = [
            (strength, layer)
            for layer, strength in enumerate(strengths.confined.tolist())
            if self.layers[layer].is_news(strength, self.now) and layer not in self.named
        ]
        if not news:
            return None
        self.named.append(max(news)[1])
        return Shift("confined", self.named[-1])

    def _general(self, own: Standing, present: list[Standing], calibrated: bool) -> Shift | None:
        if own.departed_at is None or self.now - own.departed_at < _HOLD:
            return None
        # Requests that differ from their first token may simply be of another kind.
        lately_calm = sum(
            each.calm_at is not None and self.now - each.calm_at <= _AT_ONCE for each in present
        )
        if (
            lately_calm >= max(2, len(present) / 2)
            and all(each.strength > _NEARLY for each in present)
            and self.all_requests.is_news(own.strength, self.now)
        ):
            return Shift("all_requests")
        if own.reported or not self.general.is_news(own.strength, self.now):
            return None
        return Shift("calibration" if calibrated and not self.ever_calm else "general")
