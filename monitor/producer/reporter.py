"""Sends what cycles have taken, and what the user logs, in the order that they happened."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from monitor.errors import InputError
from monitor.limits import check_frame
from monitor.producer.budget import Budget
from monitor.producer.channel import Channel
from monitor.producer.courier import Courier, Parcel
from monitor.producer.linger import Linger
from monitor.producer.naming import as_scalars, stream_prefix
from monitor.producer.stack import Taken
from monitor.producer.streams import Entry, Moment, Streams
from monitor.producer.tokens import Labeller
from monitor.records import Frame, Scalars

Stacks = Callable[[], list[Taken]]

MODEL_STREAM = "model"
"""The stream of a model that has no attention."""


class Reporter:
    def __init__(
        self, channel: Channel, budget: Budget, linger: float, fail: Callable[[Exception], None]
    ) -> None:
        self.courier = Courier()
        self.linger = Linger(self.courier, linger)
        self._channel, self._budget, self._fail = channel, budget, fail
        self._streams = Streams(stream_prefix)

    def frames(self, parcel: Parcel, stacks: list[Taken], moment: Moment, label: Labeller) -> None:
        self.linger.post(parcel, self._frames(lambda: stacks, moment, label), urgent=True)

    def step(self, parcel: Parcel, stacks: Stacks, moment: Moment, label: Labeller) -> None:
        """A decode step, whose `stacks` are asked for only once it has lingered."""
        self.linger.hold(parcel, self._frames(stacks, moment, label))

    def scalars(self, entry: Entry, step: Any, values: dict[str, Any]) -> None:
        parcel = Parcel()
        numbers = {name: _snapshot(value, parcel) for name, value in values.items()}
        step, stamp = _snapshot(step, parcel), self._channel.stamp()
        counts = entry.calls, entry.missed
        send = partial(self._send_scalars, entry, counts, step, numbers, stamp)
        self.linger.post(parcel, partial(self._deliver, send, optional=False), urgent=False)

    def places(self, entry: Entry, calls: int, missed: int) -> list[tuple[str, int]]:
        """The stream and cycle of each stack in an entry's latest call."""
        found = [(stream.name, stream.cycle_at(entry, missed)) for stream in entry.streams]
        mode = "" if entry.training else "/eval"
        return found or [(stream_prefix() + MODEL_STREAM + mode, calls - 1)]

    def close(self, seconds: float | None) -> None:
        self.linger.close(seconds)
        self.courier.close(seconds)

    def _frames(self, stacks: Stacks, moment: Moment, label: Labeller) -> Callable[[], None]:
        clocks = {**self._channel.stamp(), "wall": time.time()}
        return partial(self._deliver, partial(self._send_frames, stacks, moment, label, clocks))

    def _deliver(self, send: Callable[[], None], *, optional: bool = True) -> None:
        try:
            self._budget.charge(send, optional=optional)
        except Exception as error:
            self._fail(error)

    def _send_frames(
        self, stacks: Stacks, moment: Moment, label: Labeller, clocks: dict[str, Any]
    ) -> None:
        streams, window = [], 0
        for taken in stacks():
            causal = taken.causal if taken.looks_ahead is None else not taken.looks_ahead
            taken.known.causal = causal
            stream = self._streams.of(taken.known, causal, moment.entry.training)
            stream.advance(moment)
            streams.append(stream)
            if causal != taken.causal:
                continue  # The guess took the window from the wrong end. The next will not.
            blocks, growing = stream.blocks(taken, moment, label)
            window = max(window, taken.window if taken.generating else 0)
            if blocks and (sender := self._channel.sender):
                check_frame(sum(taken.heads), max(b.rows.shape[2] for b in blocks), len(blocks))
                clocks.update(stream=stream.name, cycle=stream.cycle)
                frame = Frame(
                    **clocks,
                    blocks=tuple(blocks),
                    layers=taken.layers,
                    heads=taken.heads,
                    window=taken.window,
                    causal=causal,
                    growing=growing,
                    overhead=self._budget.overhead,
                    share=self._budget.share,
                )
                sender.send(frame)
        entry = moment.entry
        entry.streams, entry.window, entry.sent = streams, window, moment.calls + 1 - moment.missed

    def _send_scalars(
        self,
        entry: Entry,
        counts: tuple[int, int],
        step: Any,
        numbers: dict[str, Any],
        stamp: dict[str, Any],
    ) -> None:
        values: dict[str, float | None] = {}
        for name, number in numbers.items():
            values |= self._checked(name, number)
        whole = self._checked("step", step).get("step")
        step = None if whole is None else int(whole)
        for stream, cycle in self.places(entry, *counts):
            if sender := self._channel.sender:
                stamp.update(stream=stream, cycle=cycle)
                sender.send(Scalars(**stamp, step=step, values=values))

    def _checked(self, name: str, number: Any) -> dict[str, float | None]:
        """A value is first read when a monitor joins, which must not be what stops the run."""
        try:
            return as_scalars({name: number})
        except InputError as error:
            self._channel.tell("bad_scalar", str(error))
            return {}


def _snapshot(value: Any, parcel: Parcel) -> Any:
    """A tensor's present value, free of its graph."""
    if not isinstance(value, Tensor):
        return value
    return parcel.add(value.detach().clone()) if value.numel() == 1 else ()
