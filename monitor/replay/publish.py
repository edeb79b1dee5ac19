"""Sends a recording's frames over ZeroMQ, as its producers did."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from monitor.config import Settings
from monitor.errors import ConfigError
from monitor.lru import remember
from monitor.recording.format.codec import FRAMES, Stored, Topic
from monitor.recording.read.gaps import MOST_REQUESTS
from monitor.recording.read.recording import Recording, interleave
from monitor.recording.read.run import RecordedRun, frame_of
from monitor.records import Estimates, Event, Frame, Keyframe, RequestEnd, Scalars, Stamped
from monitor.replay.source import starts_at
from monitor.transport.zmq.sender import Sender
from monitor.window import Assembler

_Played = Frame | RequestEnd | Scalars | Event | Estimates
_SENT = FRAMES | {Topic.SCALARS, Topic.EVENTS, Topic.ESTIMATES, Topic.REQUEST_ENDS}
_MONITORS_OWN = (
    "collapse",
    "invalid_frame",
    "recording",
    "out_of_memory",
    "too_many_requests",
    "alert",
    "tensorboard",
)
"""How the kinds of the events that a monitor raises begin. A watcher raises its own."""
_POLL_SECONDS = 0.02
_STRAGGLER_SECONDS = 2.0


def publish(
    recording: Recording,
    settings: Settings,
    *,
    speed: float = 1.0,
    start: int | None = None,
    tell: Callable[[str], None],
) -> None:
    """Wait for a watcher, then play the recording once, at `speed` times its own pace."""
    recording.require_maps()
    starts = starts_at(recording, start)
    producers = dict.fromkeys((key.run, key.producer) for key in recording.streams)
    if settings.endpoint and len(producers) > 1:
        raise ConfigError(
            f"{recording.name} holds {len(producers)} producers, and an endpoint serves one; "
            "leave the endpoint out"
        )
    with ExitStack() as stack:
        players = {}
        for name, producer in producers:
            sender = stack.enter_context(Sender(settings.name or name, settings))
            players[name, producer] = _Player(sender, speed)
            tell(f"publishing {sender.run} at {sender.endpoint}")
        tell("waiting for `phi-monitor watch`")
        _wait_for_watcher([player.sender for player in players.values()])
        runs = ((since, _played(run, since, players)) for run, since in starts.items())
        for item in interleave(runs):
            if isinstance(item, _Played):
                players[item.run, item.producer].play(item)


class _Player:
    """One producer over again. Its clock is the recorded one, so dΦ/dt comes out the same."""

    def __init__(self, sender: Sender, speed: float) -> None:
        self.sender, self._speed = sender, speed
        self._origin: float | None = None
        self._assemblers: dict[str, Assembler] = defaultdict(Assembler)
        self._joins: dict[tuple[str, str | None], int] = {}
        """The sender's `joins` when each open request last sent a frame."""
        self._empty: dict[str, int] = {}

    def widen(self, frame: Frame) -> Frame:
        return self._assemblers[frame.stream].add(frame)

    def end(self, end: RequestEnd) -> None:
        self._assemblers[end.stream].end(end.request)
        self._joins.pop((end.stream, end.request), None)

    def play(self, message: _Played) -> None:
        if self._origin is None:
            self._origin = time.monotonic() - message.time / self._speed
        time.sleep(max(0.0, self._origin + message.time / self._speed - time.monotonic()))
        if isinstance(message, Frame):
            self._empty[message.stream] = message.empty
            self.sender.empty = sum(self._empty.values())
            message = replace(self._in_place_of(message), wall=time.time())
        elif isinstance(message, RequestEnd):
            self.end(message)
        self.sender.send(replace(message, run=self.sender.run, producer=self.sender.producer))

    def _in_place_of(self, frame: Frame) -> Frame:
        """The whole window after a gap, which renumbering would hide, and for a new watcher."""
        key, joins = (frame.stream, frame.request), self.sender.joins
        follows = self._assemblers[frame.stream].continues(frame) and self._joins.get(key) == joins
        remember(self._joins, key, joins, MOST_REQUESTS)
        whole = self.widen(frame)
        return frame if follows else whole


def _played(
    run: RecordedRun, since: int, players: dict[tuple[str, str], _Player]
) -> Iterator[tuple[int, Stored]]:
    for when, item in run.with_lead_in(_SENT, since):
        message = frame_of(item) if isinstance(item, Keyframe) else item
        if _from_producer(message) and (player := players.get((message.run, message.producer))):
            if when >= since:
                yield when, message
            elif isinstance(message, Frame):
                player.widen(message)
            elif isinstance(message, RequestEnd):
                player.end(message)


def _from_producer(item: Stamped) -> bool:
    if isinstance(item, Event):
        return not item.kind.startswith(_MONITORS_OWN)
    return not isinstance(item, Estimates) or item.kind == "probe"


def _wait_for_watcher(senders: list[Sender]) -> None:
    while not any(sender.watched for sender in senders):
        time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + _STRAGGLER_SECONDS  # A watcher joins a run's ranks one by one.
    while not all(sender.watched for sender in senders) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
