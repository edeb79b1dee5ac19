"""Messages in, records out. Live runs and recomputed recordings both go through here."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeGuard

from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.device import Placement, find_device
from monitor.consumer.measuring import measure
from monitor.consumer.stream import Stream, Tally
from monitor.errors import InputError, RecordingError
from monitor.records import Event, Frame, Keyframe, Message, Pulse, Record, StreamKey
from monitor.window import shrink

if TYPE_CHECKING:
    from monitor.recording.write.recorder import Recorder


class Engine:
    """Measures each window alone, so that a reading never depends on what shared its batch."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.placement = Placement(find_device(settings.device))
        self.recorder: Recorder | None = None
        """Is given each frame, or a keyframe in its place."""
        self._streams: dict[StreamKey, Stream] = {}
        self._joined_at: dict[str, dict[str, int]] = {}
        self._refusing: set[StreamKey] = set()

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
        return self._frame(item, skip) if isinstance(item, Frame) else [item]

    def owner_of(self, event: Event) -> StreamKey | None:
        """The stream that an event names or, if it names none, its producer's only one."""
        if event.stream:
            return event.key if event.key in self._streams else None
        keys = [key for key in self._streams if key.producer == event.producer]
        return keys[0] if len(keys) == 1 else None

    def tallies(self) -> dict[StreamKey, Tally]:
        return {key: stream.tally for key, stream in self._streams.items()}

    def forget(self, producer: str) -> None:
        """Let go of a producer that has ended."""
        self._streams = {key: s for key, s in self._streams.items() if key.producer != producer}
        self._refusing &= self._streams.keys()
        self._joined_at.pop(producer, None)

    def _stream(self, frame: Frame) -> Stream:
        if frame.key not in self._streams:
            # Frames sent before we joined were not ours to lose.
            sent = self._joined_at.get(frame.producer)
            first = frame.seq if sent is None else min(frame.seq, sent.get(frame.stream, 0))
            self._streams[frame.key] = Stream(self.settings, first)
        return self._streams[frame.key]

    def _resume(self, keyframe: Keyframe) -> None:
        if keyframe.state and keyframe.frame.key not in self._streams:
            try:
                self._stream(keyframe.frame).restore(keyframe.state)
            except (KeyError, TypeError, ValueError) as error:
                raise RecordingError(f"a keyframe's state is not readable: {error}") from None

    def _hear(self, pulse: Pulse) -> None:
        self._joined_at.setdefault(pulse.producer, pulse.sent)
        if pulse.state == "ended":
            for name, sent in pulse.sent.items():
                if stream := self._streams.get(StreamKey(pulse.run, name, pulse.producer)):
                    stream.tally.expect(sent)

    def _frame(self, frame: Frame, skip: bool) -> list[Record]:
        stream, recorder = self._stream(frame), self.recorder
        state = stream.snapshot() if recorder and recorder.needs_keyframe(frame.key) else None
        try:
            whole = stream.admit(frame)
        except InputError as error:
            if recorder:
                recorder.write(frame)
            return self._refuse(frame, str(error))
        if recorder:
            recorder.write(frame if state is None else Keyframe(whole, state))
        if skip:
            stream.skip()
            return []
        whole = shrink(whole, self.settings.window)
        notes: list[str] = []
        try:
            measurement = self.placement.run(
                lambda device: measure(whole, self.settings.method, device), notes.append
            )
        except Exception as error:  # One frame must not end the watch, and recording, of all runs.
            return self._refuse(frame, f"{type(error).__name__}: {error}")
        self._refusing.discard(frame.key)
        events = [Event(**frame.stamp(), kind="out_of_memory", message=note) for note in notes]
        return [*stream.read(whole, measurement), *events]

    def _refuse(self, frame: Frame, cause: str) -> list[Record]:
        """One event for a streak of invalid frames: a diverged model sends nothing else."""
        self._streams[frame.key].tally.refuse()
        if frame.key in self._refusing:
            return []
        self._refusing.add(frame.key)
        message = f"cycle {frame.cycle} was not measured: {cause}"
        return [Event(**frame.stamp(), kind="invalid_frame", message=message, severity="error")]


def is_unread_frame(item: object) -> TypeGuard[Event]:
    """Whether the receiver gave this in place of bytes. The engine's own refusals are errors."""
    return isinstance(item, Event) and item.kind == "invalid_frame" and item.severity != "error"
