"""Recordings of made-up attention, through the real engine, with a head that can be broken."""

import numpy as np
from msgspec.structs import replace

from monitor.records import Scalars
from tests.recording.making import record
from tests.support import decode_frames, make_frame, random_maps

SHAPE = {"layers": ("h.0.attn", "h.7.attn"), "heads": (3, 3)}
BROKEN = 4
"""L7.H1."""


def training(steps=60, *, seed=0, broken=range(0), first_step=0, nan_from=None, **fields):
    """A frame and a step for each batch. In the `broken` steps, one head is sharp."""
    for cycle, step in enumerate(range(first_step, first_step + steps)):
        maps = random_maps(6, 12, seed=1000 * seed + step, sharpness=1.0)
        if step in broken:
            maps[BROKEN] = random_maps(1, 12, seed=step, sharpness=12.0)[0]
        if nan_from is not None and step >= nan_from:
            maps[BROKEN] = np.nan
        tokens = (f"{seed}:{step}",) * 12
        frame = make_frame(maps, cycle, sequence=cycle, tokens=tokens, **SHAPE | fields)
        yield frame
        yield Scalars(**frame.stamp(), step=step)


def generation(tokens=120, *, broken_from=None, window=8, prompt=1, request="gen-1", **fields):
    maps = random_maps(6, tokens, sharpness=1.0) * ~np.tri(tokens, k=-8, dtype=bool)
    if broken_from is not None:
        maps[BROKEN, broken_from:] = np.eye(tokens)[broken_from:]
    maps /= maps.sum(-1, keepdims=True)
    frames = list(decode_frames(maps, window, prompt=prompt, **SHAPE | fields))
    blocks = (replace(frame.blocks[0], sink=0 * frame.blocks[0].sink) for frame in frames)
    return [replace(f, request=request, blocks=(b,)) for f, b in zip(frames, blocks, strict=True)]


def save(path, messages, **options):
    """Record a run that is named after its file."""
    named = (replace(each, run=path.stem, producer=path.stem) for each in messages)
    record(path, named, **options)
    return path
