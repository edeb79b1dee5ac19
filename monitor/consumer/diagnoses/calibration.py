"""The normals of a good run, learned from its frames, for other runs to be held against."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from monitor.consumer.diagnoses.baseline import (
    FEWEST_SAMPLES,
    Baseline,
    Sampler,
    pace_of,
    surprisal_of,
)
from monitor.lru import remember
from monitor.records import Frame
from monitor.window import Assembler, most_requests, shrink

MOST_SAMPLES = 768
"""The start of a longer run is enough, and fitting grows with the cube of this."""


class KnownNormal(NamedTuple):
    stream: str
    heads: tuple[int, ...]
    baseline: Baseline


Calibration = tuple[KnownNormal, ...]


def learn_normals(frames: Iterable[Frame], window: int | None) -> Calibration:
    """From one stream's frames as they were sent: one for each kind of which there are enough."""
    assembler, samplers = Assembler(), dict[str | None, Sampler]()
    found: dict[bool, KnownNormal] = {}
    for sent in frames:
        if not all(
            np.isfinite(block.rows).all() and block.rows.min() >= 0 for block in sent.blocks
        ):
            continue
        frame = shrink(assembler.add(sent), window)
        fresh = KnownNormal(frame.stream, frame.heads, Baseline(frame.growing, calibrated=True))
        known = found.setdefault(frame.growing, fresh)
        if known.heads != frame.heads:
            continue
        sampler = samplers.get(frame.request) or Sampler()
        remember(samplers, frame.request, sampler, most_requests(frame))
        samples = sampler.samples(sampler.rows(frame)[0], pace_of(frame.growing))
        known.baseline.keep(samples, surprisal_of(frame))
        if len(known.baseline.samples) >= MOST_SAMPLES:
            break
    enough = tuple(each for each in found.values() if len(each.baseline.samples) >= FEWEST_SAMPLES)
    for each in enough:
        each.baseline.fit()
    return enough


def baseline_for(calibration: Calibration, frame: Frame, growing: bool) -> Baseline:
    """The normal of a stream like this frame's, by its name if possible, or else a blank one."""
    alike = [
        each
        for each in calibration
        if (each.heads, each.baseline.growing) == (frame.heads, growing)
    ]
    alike.sort(key=lambda each: each.stream != frame.stream)
    return alike[0].baseline if alike else Baseline(growing)
