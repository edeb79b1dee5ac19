"""Continues a recording with a program that has been started again.

To its monitor that program is a new producer, whose cycles and clock begin at 0. They are moved on
before it is measured, and it is stored under the earlier producer's id. So each reader finds one
stream, and need know nothing of this.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from monitor.config import Settings
from monitor.errors import RecordingError
from monitor.recording.format import codec
from monitor.recording.format.codec import Manifest, Reached, Stored
from monitor.recording.read.attempts import Attempts
from monitor.recording.read.part import Part
from monitor.recording.read.run import RecordedRun
from monitor.recording.write.allowance import Usage
from monitor.records import Keyframe, Reading, Scalars, Stamped, StreamKey

T = TypeVar("T")
S = TypeVar("S", bound=Stamped)
_Producer = tuple[str, str]
"""A run's name and a producer's id."""
_PAUSE_SECONDS = 1.0
"""What stands for the time between two attempts, so that a replay does not wait it out."""


class Resumption:
    """Joins new producers to the streams in `paths`, which are the parts recorded so far."""

    def __init__(self, paths: Collection[Path], manifest: Manifest) -> None:
        """`manifest` is the one that a new recording would have."""
        parts = [Part(path, lambda problem: None, lambda share: None) for path in paths]
        run, last = RecordedRun(parts, lambda problem: None), parts[-1].manifest
        _check_alike(parts[-1].path, parts[-1].settings, manifest)
        self._reached = {key: _reached(run, key) for key in run.extents}
        self.manifest = replace(
            manifest,
            id=last.id,
            part=last.part + 1,
            attempt=last.attempt + 1,
            reached=list(self._reached.values()),
        )
        self.used = Usage(
            sum(part.size for part in parts), sum(part.size_of(codec.FRAMES) for part in parts)
        )
        self.log_time = max((track.ends for track in run.tracks), default=0)
        self._attempts = Attempts([self.manifest])
        self._continues: dict[_Producer, _Producer | None] = {}
        self._time_shift: dict[_Producer, float] = {}
        self._cycle_shift: dict[StreamKey, int] = {}
        self._announced: set[StreamKey] = set()

    def renumber(self, message: T) -> T:
        """A producer's message, with a cycle and a time that follow those already recorded."""
        if not isinstance(message, Stamped):
            return message
        producer = message.run, message.producer
        if message.stream and producer not in self._continues:
            self._join(message)
        if message.key not in self._cycle_shift and producer in self._time_shift:
            reached = self._reached.get(self._renamed(message).key)
            first = reached.cycle + 1 if reached else 0
            self._cycle_shift[message.key] = max(0, first - message.cycle)
        return replace(
            message,
            cycle=message.cycle + self._cycle_shift.get(message.key, 0),
            time=message.time + self._time_shift.get(producer, 0.0),
        )

    def flag(self, reading: Reading) -> Reading:
        """`reading`, with `redone` set if its step was recorded before."""
        return replace(reading, redone=self._attempts.flag(self._renamed(reading)).redone)

    def rename(self, item: Stored) -> Stored:
        """`item` as it is stored: under the run and producer that it continues."""
        if isinstance(item, Keyframe):
            return replace(item, frame=self._renamed(item.frame))
        return self._renamed(item)

    def announce_redone(self, item: Stored) -> str | None:
        """What to tell the user, if `item` has its stream's first step and that is not new."""
        if not isinstance(item, Reading | Scalars) or item.step is None:
            return None
        if item.key in self._announced:
            return None
        self._announced.add(item.key)
        earlier = self._attempts.earlier_step(self._renamed(item))
        if earlier is None or item.step > earlier:
            return None
        return f"`{item.stream}` had reached step {earlier:,}, and redoes from step {item.step:,}"

    def _renamed(self, item: S) -> S:
        earlier = self._continues.get((item.run, item.producer))
        return replace(item, run=earlier[0], producer=earlier[1]) if earlier else item

    def _join(self, first: Stamped) -> None:
        """Choose the latest earlier producer of this rank and name that nobody continues yet."""
        producer = first.run, first.producer
        one_name = len({key.run for key in self._reached}) == 1
        free = [
            (key.run, key.producer)
            for key in self._reached
            if _rank(key.stream) == _rank(first.stream)
            and (key.run == first.run or one_name)
            and (key.run, key.producer) not in self._continues.values()
        ]
        earlier = producer if producer in free else next(reversed(free), None)
        self._continues[producer] = earlier
        times = [
            each.time for each in self._reached.values() if (each.run, each.producer) == earlier
        ]
        if times:
            self._time_shift[producer] = max(0.0, max(times) + _PAUSE_SECONDS - first.time)


def _rank(stream: str) -> str | None:
    found = re.match(r"rank\d+/", stream)
    return found[0] if found else None


def _reached(run: RecordedRun, key: StreamKey) -> Reached:
    last = run.last_records(key)
    steps = [each.step for each in last]
    steps += [
        each.step
        for part in run.parts
        for each in part.manifest.reached
        if (each.run, each.stream, each.producer) == key
    ]
    return Reached(
        **key._asdict(),
        cycle=max(track.last for track in run.tracks if track.key == key),
        time=max((each.time for each in last), default=0.0),
        step=max((step for step in steps if step is not None), default=None),
    )


def _check_alike(path: Path, recorded: Settings, manifest: Manifest) -> None:
    for key, value in codec.stored_settings(recorded).items():
        if codec.is_measuring(key) and manifest.settings[key] != value:
            raise RecordingError(
                f"{path} was measured with {key}={value}, so it cannot be resumed with "
                f"{manifest.settings[key]}; use the same setting, or record to another name"
            )
