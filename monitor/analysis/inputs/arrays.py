"""Reads an NPY file of attention maps, and measures it as a live run would be measured."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.analysis.inputs.gathering import Gatherer
from monitor.analysis.inputs.npy import open_npy
from monitor.analysis.subject import Subject
from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.errors import ConfigError, MapError
from monitor.limits import check_frame
from monitor.recording.read.part import Progress
from monitor.records import Block, Event, Frame, Reading

_SHAPES = "[L, L], [heads, L, L], [cycles, heads, L, L] or [cycles, layers, heads, L, L]"


def from_maps(path: Path, settings: Settings, progress: Progress) -> Subject:
    """Each map is measured whole, unless `settings.window` is smaller."""
    maps = _load(path)
    cycles, layers, heads, tokens, _ = maps.shape
    chosen, measured = _layers(path, layers, settings), range(0, cycles, settings.every)
    size = min(tokens, settings.window or tokens)
    check_frame(len(chosen) * heads, size)
    causal = not np.triu(maps[0, 0, 0], 1).any()
    window = partial(_window, maps, chosen, size, causal)
    names = tuple(f"layer{index}" for index in chosen)
    engine, gatherer, refusal = Engine(settings), None, ""
    for seq, cycle in enumerate(measured):
        frame = Frame(
            run=path.name,
            stream="maps",
            cycle=cycle,
            time=cycle,
            seq=seq,
            blocks=(window(cycle),),
            layers=names,
            heads=(heads,) * len(chosen),
            window=size,
            causal=causal,
        )
        for record in engine.process([frame]):
            if gatherer is None and isinstance(record, Reading):
                gatherer = Gatherer(record, len(measured), settings)
            if gatherer:
                gatherer.add(record)
            elif isinstance(record, Event):
                refusal = record.message
        progress((cycle + 1) / cycles)
    if gatherer is None:
        raise MapError(f"{path} holds no attention that can be measured: {refusal}")
    subject = gatherer.subject(path.name, lambda cycle, request: window(cycle))
    subject.notes.insert(
        0, f"Read as cycles × layers × heads = {cycles:,} × {layers} × {heads}, on {size} tokens."
    )
    if (len(chosen), len(measured)) != (layers, cycles):
        subject.notes.insert(
            1, f"`layers` and `every` leave {len(measured):,} × {len(chosen)} × {heads} of them."
        )
    return subject


def _layers(path: Path, count: int, settings: Settings) -> list[int]:
    """The layers to measure, in order."""
    for layer in settings.layers or ():
        if not -count <= layer < count:
            raise ConfigError(f"`layers` names layer {layer}, and {path} has 0 to {count - 1}")
    return sorted({layer % count for layer in settings.layers or range(count)})


def _load(path: Path) -> NDArray[Any]:
    """[cycles, layers, heads, L, L], left on the disk."""
    maps = open_npy(path)
    if not 2 <= maps.ndim <= 5 or maps.shape[-1] != maps.shape[-2] or not maps.size:
        raise MapError(
            f"{path} has the shape {list(maps.shape)}, and attention maps are {_SHAPES}; "
            "save series as CSV"
        )
    return maps[:, None] if maps.ndim == 4 else maps[(None,) * (5 - maps.ndim)]


def _window(maps: NDArray[Any], layers: list[int], size: int, causal: bool, cycle: int) -> Block:
    """A decoder's last `size` tokens, or an encoder's first."""
    end = maps.shape[-1] if causal else size
    queries = maps[cycle, layers, :, end - size : end]
    with np.errstate(over="ignore"):  # Such values are no attention, and are refused as infinite.
        rows = np.array(queries[..., end - size : end], np.float16).reshape(-1, size, size)
        sink = np.array(queries[..., 0], np.float16).reshape(-1, size)
    return Block(rows=rows, sink=sink, end=end)
