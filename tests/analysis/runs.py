"""Runs with a known structure, as readings and as recordings."""

from contextlib import closing

import numpy as np
import torch

from monitor.analysis.subject import Point, Subject
from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.consumer.traces import Group, Traces
from monitor.recording.write.recorder import Recorder
from monitor.records import Detail
from monitor.signals import SIGNALS
from tests.measures.processes import overlapping
from tests.support import make_frame, make_reading, random_maps


def head_series(cycles, seed=0):
    """Φ [4 layers, 3 heads, cycles]. Only in layer 2 do heads follow each other."""
    heads = overlapping((4, 3, cycles + 2), 8, seed)
    heads[2, 1, 1:] += 2 * heads[2, 0, :-1]
    return 0.5 + 0.05 * heads[..., 2:]


def readings_of(heads, cycles=None, **fields):
    """The readings, with detail, whose heads' Φ is `heads` [layers, heads, T]."""
    layers, width, count = heads.shape
    for cycle, values in zip(cycles or range(count), np.moveaxis(heads, -1, 0), strict=True):
        flat = values.astype(np.float32).ravel()
        detail = Detail(
            layers=tuple(f"layer{index}" for index in range(layers)),
            heads=(width,) * layers,
            per_head=dict.fromkeys(SIGNALS, flat),
            per_layer=values.mean(1).astype(np.float32),
            start=0,
            side=None,
            binding=None,
        )
        yield make_reading(cycle, float(values.mean()), detail=detail, **fields)


def record(path, items, settings=None, **options):
    """Write readings, transitions and frames as the consumer would, and return `path`."""
    faults = []
    with closing(Recorder(path, settings or Settings(), emit=faults.append, **options)) as recorder:
        for item in items:
            recorder.write(item)
    assert not faults
    return path


def record_measured(path, frames, **options):
    """Record frames and what the real engine makes of them."""
    engine = Engine(Settings(device="cpu"))
    with closing(Recorder(path, engine.settings, emit=print, **options)) as engine.recorder:
        for frame in frames:
            for item in engine.process([frame]):
                engine.recorder.write(item)
    return path


def sharpening(cycles, tokens=16):
    """Diffuse maps [cycles, 2 layers, 3 heads, L, L]. Halfway, head 1 of layer 1 turns sharp."""
    maps = np.stack([random_maps(6, tokens, seed=seed, sharpness=0.5) for seed in range(cycles)])
    for cycle in range(cycles // 2, cycles):
        maps[cycle, 4] = random_maps(1, tokens, seed=cycle, sharpness=30)[0]
    return maps.reshape(cycles, 2, 3, tokens, tokens)


def frames_of(maps, **fields):
    shape = {"layers": ("layer0", "layer1"), "heads": (3, 3)}
    return [make_frame(np.concatenate(each), i, **shape | fields) for i, each in enumerate(maps)]


def quietly(share):
    """Takes the progress of a long step."""
    assert 0 <= share <= 1


def subject_of(series, segments=None):
    """Series [n, T] as the parts, and their mean as the whole."""
    parts = torch.tensor(np.array(series, float))
    whole = parts.mean(0)
    segments = torch.zeros(len(whole), dtype=torch.long) if segments is None else segments
    return Subject(
        title="series",
        parts="columns",
        samples=len(whole),
        mean=whole.mean().item(),
        curve=[Point(cycle, *[value] * 3) for cycle, value in enumerate(whole.tolist())],
        traces=Traces(whole, parts, (Group("columns", parts, len(parts)),), segments),
    )
