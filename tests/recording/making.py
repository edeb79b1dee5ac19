"""Makes recordings as the consumer does: real frames through the real engine and recorder."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.recording.write import files, writer_thread
from monitor.recording.write.recorder import Recorder
from monitor.records import Reading, RequestEnd, Scalars, to_json
from tests.support import decode_frames, make_frame, random_maps

SETTINGS = Settings(device="cpu")


def generation(tokens=60, window=8, seed=0, **fields):
    """The frames of a decoder that is sharp and flat by turns, so that its level moves."""
    sharp, flat = (random_maps(4, tokens, seed=seed, sharpness=each) for each in (8.0, 0.1))
    near = np.tri(tokens) - np.tri(tokens, k=-window)
    maps = np.where((np.arange(tokens) // 20 % 2 == 0)[:, None], sharp + 1e-30, flat) * near
    maps /= maps.sum(-1, keepdims=True)
    shape = {"layers": ("a", "b"), "heads": (2, 2)}
    return list(decode_frames(maps, window, **shape | fields))


def serving(lengths, at_once=3, *, threads=False, linked=True):
    """The frames and ends of requests `r0`, `r1`… of these lengths, a few at a time.

    An engine's step gives them one cycle. With `threads` each call has its own, and they
    finish in the reverse order. Unless `linked`, the frames have no `previous`.
    """
    waiting = [
        [replace(frame, request=f"r{number}") for frame in generation(length, seed=number)]
        for number, length in enumerate(lengths)
    ]
    running, messages, newest, cycle, seq = [], [], {}, 0, 0
    while running := [*filter(None, running), *waiting]:
        running, waiting = running[:at_once], running[at_once:]
        for place, frames in enumerate(running):
            frame = frames.pop(0)
            own = cycle + (len(running) - 1 - place) * threads
            previous = newest.get(frame.request) if linked else None
            messages.append(replace(frame, cycle=own, time=own / 10, seq=seq, previous=previous))
            newest[frame.request], seq = seq, seq + 1
            if not frames:
                messages.append(RequestEnd(**messages[-1].stamp()))
        cycle += len(running) if threads else 1
    return messages


def training(steps=20, seed=0, **fields):
    """Whole frames, each followed by its loss."""
    for step in range(steps):
        frame = make_frame(random_maps(4, 8, seed=seed + step), step, sequence=step, **fields)
        yield frame
        yield Scalars(**frame.stamp(), step=10 * step, values={"loss": 1 / (1 + step)})


def record(path, messages, settings=SETTINGS, *, engine=None, skip=(), told=None, **options):
    """Measure and record `messages`. Returns the live records.

    The recorder must raise no event, unless there is a list for those that it has `told`.
    """
    engine, events, live = engine or Engine(settings), [], []
    engine.recorder = Recorder(path, settings, emit=events.append, **options)
    for message in messages:
        for each in engine.step(message, skip=message.cycle in skip):
            engine.recorder.write(each)
            live.append(each)
        while events and told is not None:
            told.append(events.pop(0))
            engine.recorder.write(told[-1])
    engine.recorder.close()
    engine.recorder = None
    if told is None:
        assert events == []
    else:
        told += events
    return live


@contextmanager
def small_chunks(size=2000, page_rows=12):
    """Gives a small file the many chunks and index pages of a large one."""
    with (
        patch.object(writer_thread, "CHUNK_BYTES", (size,) * 3),
        patch.object(files, "PAGE_ROWS", page_rows),
    ):
        yield


def drain(source):
    records = []
    while not source.finished:
        records += source.poll(1.0)
    return records


def only(kind, records):
    return [record for record in records if isinstance(record, kind)]


def brief(records):
    return [each.brief() if isinstance(each, Reading) else each for each in records]


def as_json(records):
    """For comparing records that hold arrays."""
    return [to_json(record) for record in records]


class Backlog(list):
    """Stands for a receiver that has these messages waiting."""

    def receive(self, timeout):
        return self
