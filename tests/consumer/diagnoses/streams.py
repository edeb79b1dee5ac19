"""Streams for the diagnoses' tests: a real model's generation, and seeded training."""

import functools
from copy import deepcopy

import numpy as np
import torch
from msgspec.structs import replace
from transformers import AutoModel, AutoTokenizer

from monitor.consumer.engine import Engine
from monitor.records import Event, RequestEnd
from tests.recording.making import SETTINGS, only
from tests.support import decode_frames, make_frame, prose, random_maps

NAME = "distilbert/distilgpt2"
# Numbers that are not positions, as when only some layers are captured.
LAYERS = {"layers": tuple(f"h.{2 * n}.attn" for n in range(6)), "heads": (4,) * 6}


@functools.cache
def _model():
    return AutoModel.from_pretrained(NAME, attn_implementation="eager", dtype=torch.float32)


@torch.no_grad()
def maps_of(ids):
    """The first four heads of each layer, which are quicker to measure than all twelve."""
    layers = _model()(ids[None], output_attentions=True).attentions
    return torch.cat([layer[0, :4] for layer in layers]).numpy()


@functools.cache
def prose_ids():
    return AutoTokenizer.from_pretrained(NAME)(prose(), return_tensors="pt").input_ids[0]


def passage(start, length):
    return maps_of(prose_ids()[start : start + length])


def turning_random(start, length, onset):
    """A passage whose tokens are random from `onset` on."""
    generator = torch.Generator().manual_seed(start)
    rest = torch.randint(1000, 50_000, (length - onset,), generator=generator)
    return maps_of(torch.cat([prose_ids()[start : start + onset], rest]))


def scaled(maps, heads, gain, rows=slice(None)):
    """`maps` with the scores of some heads multiplied by `gain` in some rows."""
    maps = maps.copy()
    weights = maps[heads, rows].astype(np.float64) ** gain
    maps[heads, rows] = weights / weights.sum(-1, keepdims=True)
    return maps


class Server:
    """Numbers the frames of one generating stream, and measures them."""

    def __init__(self, engine):
        self.engine, self.cycle, self.seq = engine, 0, 0

    def messages(self, *sequences):
        """Of requests that run side by side, each after a prompt of 64 tokens."""
        names = [f"r{self.cycle}.{n}" for n in range(len(sequences))]
        requests = [decode_frames(maps, 64, prompt=64, **LAYERS) for maps in sequences]
        for frames in zip(*requests, strict=True):
            for name, frame in zip(names, frames, strict=True):
                place = {"cycle": self.cycle, "time": self.cycle / 10, "seq": self.seq}
                yield replace(frame, request=name, **place)
                self.seq += 1
            self.cycle += 1
        yield from (RequestEnd(**frame.stamp() | {"request": name}) for name in names)

    def serve(self, *sequences):
        return self.engine.process(self.messages(*sequences))


@functools.cache
def _learning():
    server = Server(Engine(SETTINGS))
    return server, [*server.serve(passage(0, 420)), *server.serve(passage(280, 420))]


def learned():
    """A server that has just learned its normal."""
    return deepcopy(_learning()[0])


def records_of_learning():
    return _learning()[1]


def training(steps, change=lambda step, maps: maps, max_logit=None):
    """Whole windows of three layers of four heads, each step's changed by `change`."""
    for step in range(steps):
        maps = change(step, random_maps(12, 24, seed=step, sharpness=1.0))
        frame = make_frame(maps, step, step=1000 + step, layers=("0", "1", "2"), heads=(4, 4, 4))
        if max_logit:
            signals = {"max_logit": np.asarray(max_logit(step), np.float32)}
            frame = replace(frame, blocks=(replace(frame.blocks[0], signals=signals),))
        yield frame


def events(messages, kind):
    return [each for each in only(Event, Engine(SETTINGS).process(messages)) if each.kind == kind]
