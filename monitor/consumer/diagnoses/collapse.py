"""`collapse`: entropy far below its own recent baseline, in the model, a layer or a head.

Healthy training sharpens attention too, but over hundreds of steps, and the baseline follows it.
A diverging run loses most of its entropy within a few. docs/validation.md tests these constants.
"""

import math

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from monitor.consumer.diagnoses import places
from monitor.consumer.state import Floats, no_floats
from monitor.records import Event, Frame, Severity

_MEMORY = 50
_SETTLING = 5
_RECOVERED = 0.6
# The share of its baseline under which entropy has collapsed, and for how many cycles. The less is
# averaged, the further and longer it falls in a healthy model.
WHOLE_MODEL, _LAYER, _HEAD = (0.3, 3), (0.2, 6), (0.08, 12)
_SHARP_ALREADY = 0.15
"""A head or layer whose baseline is under this share of the most entropy has little to lose."""
_SPREADING = 100
"""Cycles after an event in which more layers that collapse are part of the same collapse."""
_CAUSES = (
    "Usual causes: scores that have grown too large, from too high a learning rate or a wrong "
    "scale, or damaged weights."
)


class Entropies(Struct):
    """Some series of entropy, each as a share of the most that its window allows."""

    baseline: Floats = field(default_factory=no_floats)
    count: Floats = field(default_factory=no_floats)
    low: Floats = field(default_factory=no_floats)
    """Cycles since each fell, or 0 while it is normal."""

    def add(self, values: Floats, bound: float, hold: int, least: float = 0) -> NDArray[np.bool_]:
        """Which series are in collapse. Those whose baseline is under `least` never are."""
        if self.baseline.shape != values.shape:
            self.baseline, self.count, self.low = np.zeros((3, len(values)), np.float32)
        limit = np.where(self.low >= hold, _RECOVERED, bound) * self.baseline
        fallen = (self.count >= _SETTLING) & (values < limit) & (self.baseline > least)
        self.low = (self.low + 1) * fallen
        self.count = np.minimum(self.count + ~fallen, _MEMORY)
        self.baseline = self.baseline + np.where(fallen, 0, (values - self.baseline) / self.count)
        return self.low >= hold


class CollapseWatch(Struct):
    """Fed the full windows of a stream, over all its requests."""

    model: Entropies = field(default_factory=Entropies)
    layers: Entropies = field(default_factory=Entropies)
    heads: Entropies = field(default_factory=Entropies)
    reported: list[int] = []
    """The layers that an event has covered, and in which something is still in collapse."""
    spreading: int = 0

    def add(self, frame: Frame, entropy: Floats) -> Event | None:
        """Take each head's entropy in bits. There is one event for each collapse."""
        bits = math.log2(frame.blocks[0].size)
        shares, starts = entropy / np.float32(bits), places.layer_starts(frame.heads)
        by_layer = (np.add.reduceat(shares, starts) / frame.heads).astype(np.float32)
        whole = self.model.add(shares.mean(keepdims=True), *WHOLE_MODEL)[0]
        layers = self.layers.add(by_layer, *_LAYER, _SHARP_ALREADY)
        heads = self.heads.add(shares, *_HEAD, _SHARP_ALREADY)
        affected = np.flatnonzero(layers | np.logical_or.reduceat(heads, starts)).tolist()
        self.spreading = _SPREADING if whole else max(0, self.spreading - 1)
        self.reported = [layer for layer in affected if self.spreading or layer in self.reported]
        fresh = [layer for layer in affected if layer not in self.reported]
        change = entropy - bits * self.heads.baseline
        if whole:
            first = self.model.low[0] == WHOLE_MODEL[1]
            return self._event(frame, None, change < 0, entropy, change) if first else None
        # If the other layers are falling too, this is the start of a collapse of the whole.
        others = np.delete([by_layer, self.layers.baseline], fresh[:1], axis=1).sum(1)
        if not fresh or others[0] < _RECOVERED * others[1]:
            return None
        self.reported, self.spreading = affected, _SPREADING
        fallen = layers[fresh[0]] | (shares < WHOLE_MODEL[0] * self.heads.baseline)
        among = fallen & (places.layer_of(frame.heads) == fresh[0])
        return self._event(frame, fresh[0], among, entropy, change)

    def _event(
        self, frame: Frame, layer: int | None, among: NDArray[np.bool_], now: Floats, change: Floats
    ) -> Event:
        order = places.strongest(-change, among)
        heads = [places.head_change(frame, index, "entropy", change[index]) for index in order]
        where = "" if layer is None else f" in {places.subject(heads)}"
        shown = slice(None) if layer is None else among
        message = (
            f"attention has collapsed{where}: its entropy is {now[shown].mean():.2f} bits, against "
            f"{(now - change)[shown].mean():.2f} over the recent cycles. {_CAUSES}"
        )
        # A generated sequence's window takes its whole length to show a change.
        since = frame.cycle - _MEMORY - frame.window * frame.growing
        severity: Severity = "error" if layer is None else "warning"
        return places.located(
            frame, "collapse", message, severity, layer=layer, heads=heads, since=since
        )
