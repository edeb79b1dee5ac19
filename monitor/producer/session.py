"""What every source of attention talks to. Sampling, budget, scalars, faults and framing are here.

For each call of its model a source asks `begin` whether it is wanted, hands any new rows to `send`,
and calls `end`. When a request is over, it calls `finish`.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Protocol

from msgspec import Struct

from monitor.config import Settings
from monitor.errors import MonitorError
from monitor.limits import check_frame
from monitor.producer.budget import Budget
from monitor.producer.channel import Channel, stream_prefix
from monitor.producer.requests import Request
from monitor.producer.streams import RECENT_CALLS, CallSeries, CallSnapshot, StreamCounter
from monitor.producer.transfer import DeliveryQueue, PendingCopy, is_capturing_graph
from monitor.records import Block, Frame, RequestEnd, Scalars

_DRAIN_SECONDS = 0.2
_TURN_SECONDS = 2.0
_LEAK = (
    "attention crosses from one packed document into another: positions restart, but the mask lets "
    "a document read the one before. The usual causes are an all-ones `attention_mask` or a cache "
    "(pass neither, and use_cache=False), and a kernel that is given no document boundaries"
)


class NewRows(Struct, kw_only=True):
    """What one call of a model added to one stream."""

    stream: str
    layers: tuple[str, ...]
    heads: tuple[int, ...]
    window: int
    causal: bool
    growing: bool
    """The sequences are being generated."""
    blocks: Mapping[int, Block]
    """Each sequence's new rows, under a key of the source's choice, such as its batch index."""
    shown: Sequence[int]
    """The keys to send. The others are rival beams. A call with none gives no frame."""
    parents: Mapping[int, int] = {}
    """For each sequence that continues one from the request's last call, that one's key."""
    request: Request | None = None
    empty: bool = False
    """The watched sequences were all padding."""
    surprisal: float | None = None
    """In nats: that of a step's token, or the mean over a whole window's."""
    leaks: bool = False
    """A row holds several documents, and attention crosses from one to another."""


class CycleObserver(Protocol):
    def after_cycle(self, stream: str, cycle: int, step: int | None) -> None: ...

    def close(self) -> None: ...


class Session:
    """One run, as its producer sees it. A failure inside `guard` never reaches the host."""

    def __init__(self, settings: Settings, *, budgeted: bool = True) -> None:
        self.settings = settings
        self.channel = Channel(settings)
        self.budget = Budget(settings.budget, time.perf_counter())
        self.probe: CycleObserver | None = None
        self.failed = False
        self._budgeted = budgeted
        self._deliveries = DeliveryQueue()
        self._streams: dict[str, StreamCounter] = {}
        self._request_numbers = count(1)
        self._watched = False
        self.latest: CallSeries | None = None
        """Where logged numbers go: the last series called, passing over any with no attention."""
        self._step: int | None = None

    def begin(self, series: CallSeries) -> CallSnapshot | None:
        """A call is about to run. None if it is not to be captured."""
        sender = self.channel.sender
        if sender is None or not sender.watched:
            self._watched = False
            return None
        self.channel.greet()
        if self.failed:
            return None
        if not self._watched:
            self._watched = True
            self.budget.resume(time.perf_counter())
        wait = -series.calls % self.settings.every
        if (wait and wait >= series.window) or not self._can_afford(series):
            series.thinned_at = series.calls
            return None
        counts = series.calls, series.missed
        thinned = series.calls - series.thinned_at <= RECENT_CALLS
        return CallSnapshot(series, *counts, not wait, thinned, sender.joins)

    def send(
        self,
        call: CallSnapshot,
        read: Callable[[], list[NewRows]],
        copy: PendingCopy | None = None,
        numbers: Mapping[str, Any] | None = None,
    ) -> None:
        """Send what `read` gives once `copy` has arrived, with the user's step and scalars."""
        call.series.attends = True
        self.budget.count(call.due)
        copy, fields = copy or PendingCopy(), {**self.channel.stamp(), "wall": time.time()}
        numbers = _snapshot(numbers or {}, copy)
        send = partial(self.guard, self._send_frames, call, read, fields, numbers)
        self._deliveries.post(copy, send)

    def end(self, series: CallSeries, *, captured: bool) -> None:
        """A call has returned."""
        series.calls += 1
        series.missed += not captured
        if series.attends or not (self.latest and self.latest.attends):
            self.latest = series
        if not self._watched:
            return
        if series.attends and (sender := self.channel.sender):
            sender.calls += 1
            if not captured:
                self.budget.count(False)
        if self.probe and not is_capturing_graph():
            place = _latest_cycles(series, series.calls, series.calls - series.sent)[0]
            self.probe.after_cycle(*place, self._step)

    def finish(self, request: Request) -> None:
        """A request will bring no more rows."""
        self._deliveries.post(PendingCopy(), partial(self.guard, self._send_end, request))

    def log(self, numbers: Mapping[str, Any], series: CallSeries | None = None) -> None:
        """Put the user's `step` and scalars on the last call of `series`, or of any."""
        if isinstance(numbers.get("step"), int):
            self._step = numbers["step"]
        has_room = not self._deliveries.full or self.settings.lossless
        if (
            self.channel.watched
            and (series := series or self.latest)
            and has_room
            and not is_capturing_graph()
        ):
            self.guard(self._post_scalars, series, numbers, optional=False)

    def guard(self, work: Callable[..., object], *args: Any, optional: bool = True) -> None:
        """Do `work` at the budget's expense. If it raises, capture switches off.

        `optional` work is what leaving the call out would have saved.
        """
        try:
            if self.failed:
                return
            if self._watched:
                self.budget.charge(work, *args, optional=optional)
            else:
                work(*args)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        """Switch capture off. The run stays listed, so that a monitor can be told why."""
        if self.failed:
            return
        self.failed = True
        cause = str(error) if isinstance(error, MonitorError) else repr(error)
        with suppress(Exception):  # The sender may be what failed.
            message = f"capture is off, and the model runs on. {cause}"
            self.channel.tell("capture_off", message, "error")

    def close(self) -> None:
        self._deliveries.close(None if self.settings.lossless else _DRAIN_SECONDS)
        self.failed = True
        if self.probe:
            self.probe.close()
        self.channel.close()

    def _can_afford(self, series: CallSeries) -> bool:
        # Requests that take turns each need a whole window of their own steps.
        window, now = series.window * len(set(series.requests)), time.perf_counter()
        allowed = not self._budgeted or self.budget.allows(now, window, evenly=series.training)
        # Training spends credit as it comes, which would leave none for an evaluation.
        may_attend = series.attends or series.allowed_at == -math.inf
        interrupts = self.latest is not series and may_attend and not series.window
        if allowed := allowed or (interrupts and now - series.allowed_at > _TURN_SECONDS):
            series.allowed_at = now
        if self.settings.lossless and self._deliveries.full:
            self._deliveries.drain()
        return self.settings.lossless or (allowed and not self._deliveries.full)

    def _send_frames(
        self,
        call: CallSnapshot,
        read: Callable[[], list[NewRows]],
        fields: dict[str, Any],
        numbers: dict[str, Any],
    ) -> None:
        fields["step"], fields["scalars"] = self._as_floats(numbers)
        if self._budgeted:
            fields.update(overhead=self.budget.overhead, share=self.budget.share)
        streams, window = [], 0
        for rows in read():
            if rows.stream not in self._streams:
                self._streams[rows.stream] = StreamCounter(stream_prefix() + rows.stream)
            streams.append(stream := self._streams[rows.stream])
            stream.advance(call)
            window = max(window, rows.window if rows.growing else 0)
            if rows.empty:
                self._count_empty(stream)
            elif blocks := self._blocks(rows, call):
                self._send_frame(rows, blocks, stream, fields)
        series = call.series
        series.streams, series.window, series.sent = streams, window, call.calls + 1 - call.missed

    def _blocks(self, rows: NewRows, call: CallSnapshot) -> tuple[Block, ...]:
        request = rows.request or Request()
        request.extend(rows.blocks, rows.parents, rows.layers, rows.window)
        call.series.requests.append(id(request))
        if rows.shown and rows.growing and (call.thinned or request.has_holes):
            request.has_holes = not request.fills(rows.shown[0], rows.window)
        if request.has_holes or not (call.due and rows.shown):
            return ()
        if request.id is None and rows.growing:
            request.id = f"gen-{next(self._request_numbers)}"
        return request.unsent(rows.shown, rows.window, call.joins)

    def _send_frame(
        self, rows: NewRows, blocks: tuple[Block, ...], stream: StreamCounter, fields: Any
    ) -> None:
        check_frame(sum(rows.heads), max(block.rows.shape[2] for block in blocks), len(blocks))
        request = rows.request and rows.request.id
        if rows.request and request is not None:
            rows.request.stream = rows.stream
        fields.update(stream=stream.name, cycle=stream.cycle, request=request, empty=stream.empty)
        if rows.leaks:
            place = {name: fields[name] for name in ("stream", "cycle", "request", "step")}
            self.channel.tell("document_leak", _LEAK, about=stream.name, **place)
        if rows.surprisal is not None and math.isfinite(rows.surprisal):
            fields = {**fields, "scalars": {"surprisal": rows.surprisal, **fields["scalars"]}}
        self.channel.send(
            Frame(
                **fields,
                blocks=blocks,
                layers=rows.layers,
                heads=rows.heads,
                window=rows.window,
                causal=rows.causal,
                growing=rows.growing,
            )
        )

    def _count_empty(self, stream: StreamCounter) -> None:
        stream.empty += 1
        if sender := self.channel.sender:
            sender.empty += 1
        message = (
            f"cycle {stream.cycle} of `{stream.name}` has no real token: the watched sequence is "
            "all padding. Such cycles give no reading, and are counted as empty"
        )
        self.channel.tell("empty_batch", message, "info")

    def _send_end(self, request: Request) -> None:
        name, request.stream = request.stream, None
        if name is not None and request.id is not None and self.channel.watched:
            stamp = self.channel.stamp(self._streams[name].name, self._streams[name].cycle)
            self.channel.send(RequestEnd(**stamp, request=request.id))

    def _post_scalars(self, series: CallSeries, numbers: Mapping[str, Any]) -> None:
        copy, stamp, counts = PendingCopy(), self.channel.stamp(), (series.calls, series.missed)
        numbers = _snapshot(numbers, copy)

        def send() -> None:
            step, values = self._as_floats(numbers)
            for stamp["stream"], stamp["cycle"] in _latest_cycles(series, *counts):
                self.channel.send(Scalars(**stamp, step=step, values=values))

        self._deliveries.post(copy, partial(self.guard, send, optional=False))

    def _as_floats(self, numbers: Mapping[str, Any]) -> tuple[int | None, dict[str, float | None]]:
        """The step and the scalars. They are first read when a monitor joins, so none may raise."""
        values: dict[str, float | None] = {}
        for name, given in numbers.items():
            try:
                plain = given.item() if hasattr(given, "item") else given
                number = math.nan if plain is None else float(plain)
                values[name] = number if math.isfinite(number) else None
            except (TypeError, ValueError, RuntimeError):
                message = f"`{name}` is not a single number, so it cannot be logged"
                self.channel.tell("bad_scalar", message)
        step = values.pop("step", None)
        return None if step is None else int(step), values


def _latest_cycles(series: CallSeries, calls: int, missed: int) -> list[tuple[str, int]]:
    """The stream and cycle of each frame that a series' latest call gave, or would have given."""
    found = [(stream.name, stream.cycle_at(series, missed)) for stream in series.streams]
    return found or [(stream_prefix() + series.name, calls - 1)]


def _snapshot(numbers: Mapping[str, Any], copy: PendingCopy) -> dict[str, Any]:
    """`numbers`, with each tensor's present value in its place, free of its graph."""
    return {
        name: _present_value(value, copy) if hasattr(value, "detach") else value
        for name, value in numbers.items()
    }


def _present_value(tensor: Any, copy: PendingCopy) -> Any:
    """What is no single number becomes an empty tuple, and is refused with the other such."""
    if hasattr(tensor, "to_local"):  # A DTensor. Adding up its parts would need a collective.
        if not all(placement.is_replicate() for placement in tensor.placements):
            return ()
        tensor = tensor.to_local()
    return copy.add(tensor.detach().clone()) if tensor.numel() == 1 else ()
