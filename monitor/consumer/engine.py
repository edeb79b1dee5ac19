"""Messages in, records out. Live runs and recomputed recordings both go through here."""

from collections.abc import Iterable
from typing import TypeGuard

import numpy as np
from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.device import Placement, find_device
from monitor.consumer.diagnoses.calibration import Calibration
from monitor.consumer.diagnoses.invalid import invalid_frame
from monitor.consumer.measuring import measure
from monitor.consumer.stream import StreamState
from monitor.consumer.tally import Tally
from monitor.errors import InputError, RecordingError
from monitor.recording.write.recorder import Recorder
from monitor.records import (
    Event,
    Frame,
    Keyframe,
    Message,
    Pulse,
    Reading,
    Record,
    RequestEnd,
    Scalars,
    StreamKey,
)
from monitor.window import shrink

_LARGE_BLOCK = 31 << 20


class Engine:
    """Measures each window alone, so that a reading never depends on what shared its batch."""

    def __init__(self, settings: Settings, calibration: Calibration | None = None) -> None:
        """Streams that `calibration` knows are held against its normals, and learn none."""
        self.settings, self._calibration = settings, calibration
        _keep_freed_memory()
        self.placement = Placement(find_device(settings.device))
        self.recorder: Recorder | None = None
        """Is given each frame, or a keyframe in its place."""
        self._streams: dict[StreamKey, StreamState] = {}
        self._unheard: dict[StreamKey, Tally] = {}
        """Streams that have ended with all their frames lost."""
        self._joined_at: dict[str, dict[str, int]] = {}

    def process(self, items: Iterable[Message | Keyframe]) -> list[Record]:
        """The records of some messages, with every frame measured."""
        return [record for item in items for record in self.step(item)]

    def step(self, item: Message | Keyframe, *, skip: bool = False) -> list[Record]:
        """The records of one message. A skipped frame still joins the window and the recording."""
        if isinstance(item, Keyframe):
            self._resume(item)
            item = item.frame
        if isinstance(item, Pulse):
            self._hear(item)
            return []
        if is_unread_frame(item) and (key := self.owner_of(item)):
            self._streams[key].tally.refuse_unread()
            return [replace(item, stream=key.stream)]
        if isinstance(item, RequestEnd) and (stream := self._streams.get(item.key)):
            stream.requests.pop(item.request, None)
        return self._frame(item, skip) if isinstance(item, Frame) else [item]

    def link(self, frame: Frame) -> Frame:
        """The next frame, such that its request's frames alone show whether any was lost."""
        return self._stream(frame).link(frame)

    def owner_of(self, event: Event) -> StreamKey | None:
        """The stream that an event names or, if it names none, its producer's only one."""
        if event.stream:
            return event.key if event.key in self._streams else None
        keys = [key for key in self._streams if key.producer == event.producer]
        return keys[0] if len(keys) == 1 else None

    def tallies(self) -> dict[StreamKey, Tally]:
        return {key: stream.tally for key, stream in self._streams.items()} | self._unheard

    def forget(self, producer: str) -> None:
        """Let go of a producer that has ended."""
        self._streams = {key: s for key, s in self._streams.items() if key.producer != producer}
        self._unheard = {key: t for key, t in self._unheard.items() if key.producer != producer}
        self._joined_at.pop(producer, None)

    def _stream(self, frame: Frame) -> StreamState:
        if frame.key not in self._streams:
            # Frames sent before we joined were not ours to lose.
            sent = self._joined_at.get(frame.producer)
            first = frame.seq if sent is None else min(frame.seq, sent.get(frame.stream, 0))
            self._streams[frame.key] = StreamState(self.settings, frame, first, self._calibration)
        return self._streams[frame.key]

    def _resume(self, keyframe: Keyframe) -> None:
        if not keyframe.state:
            return
        try:
            if keyframe.frame.key not in self._streams:
                self._stream(keyframe.frame).restore_shared(keyframe)
            self._stream(keyframe.frame).restore_request(keyframe)
        except (KeyError, TypeError, ValueError) as error:
            raise RecordingError(f"a keyframe's state is not readable: {error}") from None

    def _hear(self, pulse: Pulse) -> None:
        self._joined_at.setdefault(pulse.producer, pulse.sent)
        if pulse.state == "alive":
            return
        for name, sent in pulse.sent.items():
            key = StreamKey(pulse.run, name, pulse.producer)
            first = self._joined_at[pulse.producer].get(name, 0)
            if stream := self._streams.get(key):
                stream.tally.expect(sent)
                if len(pulse.sent) == 1:
                    stream.tally.empty = max(stream.tally.empty, pulse.empty)
            elif sent > first:
                self._unheard[key] = Tally(sent, dropped=sent - first)

    def _frame(self, frame: Frame, skip: bool) -> list[Record]:
        stream = self._stream(frame)
        was_crowded = stream.crowded
        try:
            whole = self._admit(stream, stream.link(frame))
        except InputError as error:
            records = _refuse(stream, frame, str(error))
        else:
            if skip:
                stream.skip(frame)
            records = [] if skip else self._measure(stream, whole)
        if frame.scalars and not (records and isinstance(records[0], Reading)):
            records.append(Scalars(**frame.stamp(), step=frame.step, values=frame.scalars))
        if stream.crowded and not was_crowded:
            message = (
                f"more than {len(stream.requests)} requests are open, so those that have been "
                "silent longest are let go; end each request, or watch fewer at once"
            )
            records.append(Event(**frame.stamp(), kind="too_many_requests", message=message))
        return records

    def _admit(self, stream: StreamState, frame: Frame) -> Frame:
        """Widen a frame to whole windows, and record it, valid or not.

        After a stream's keyframe, each request that was open is stored whole at its next frame.
        So measuring can start at that keyframe, and requests that begin later cost nothing.
        """
        if (recorder := self.recorder) is None:
            return stream.admit(frame)
        seekable, held = recorder.needs_keyframe(frame.key), stream.requests.get(frame.request)
        due = seekable or (held and held.needs_keyframe)
        state = stream.snapshot(frame.request, seekable) if due else None
        try:
            whole = stream.admit(frame)
        except InputError:
            recorder.write(frame)
            raise
        recorder.write(frame if state is None else Keyframe(whole, state, seekable))
        for request in stream.requests.values() if seekable else ():
            request.needs_keyframe = True
        stream.requests[frame.request].needs_keyframe = False
        return whole

    def _measure(self, stream: StreamState, whole: Frame) -> list[Record]:
        frame = shrink(whole, self.settings.window)
        notes: list[str] = []
        try:
            measurement = self.placement.run(
                lambda device: measure(frame, self.settings.method, device), notes.append
            )
            records = stream.read(frame, measurement)
        except Exception as error:  # One frame must not end the watch, and recording, of all runs.
            return _refuse(stream, frame, f"{type(error).__name__}: {error}")
        events = [Event(**frame.stamp(), kind="out_of_memory", message=note) for note in notes]
        return [*records, *events]


def _keep_freed_memory() -> None:
    """Spare each window the page faults of its temporary tensors, which cost milliseconds.

    glibc returns freed memory to the system, but keeps twice the largest block yet freed.
    """
    np.empty(_LARGE_BLOCK, np.uint8)


def _refuse(stream: StreamState, frame: Frame, cause: str) -> list[Record]:
    """One event for a streak of invalid frames: a diverged model sends nothing else."""
    return [invalid_frame(frame, cause)] if stream.refuse(frame) else []


def is_unread_frame(item: object) -> TypeGuard[Event]:
    """Whether the receiver gave this in place of bytes. The engine's own refusals are errors."""
    return isinstance(item, Event) and item.kind == "invalid_frame" and item.severity != "error"
