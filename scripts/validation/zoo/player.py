"""Sends traces to the product's `Engine`, as the frames that a generating model would."""

from collections.abc import Sequence

import numpy as np

from monitor.config import DECODER_WINDOW as WINDOW
from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.records import Block, Frame, Reading, Record, RequestEnd
from scripts.validation.zoo.reader import Trace


def block_of(trace: Trace, end: int, whole: bool) -> Block:
    """The row of the token before `end`, or its `whole` window."""
    start = end - (WINDOW if whole else 1)
    rows = np.zeros((trace.rows.shape[1], end - start, WINDOW), np.float16)
    for row, position in enumerate(range(start, end)):
        keys = WINDOW - (end - 1 - position)
        rows[:, row, :keys] = trace.rows[position, :, -keys:]
    return Block(
        rows=rows,
        sink=trace.sink[start:end].T.copy(),
        end=end,
        tokens=tuple(trace.tokens[start:end]),
        signals={"max_logit": trace.max_logit[start:end].max(0)},
    )


class Player:
    """One stream. A deep copy carries on from where the original had got to."""

    def __init__(self, heads: tuple[int, ...]) -> None:
        self._engine, self._heads = Engine(Settings(device="cpu")), heads
        self._cycle = self._seq = 0
        self._open: list[str] = []

    def play(self, traces: Sequence[Trace], first: int, last: int | None = None) -> list[Record]:
        """Serve some requests side by side, from a length of `first` tokens to one of `last`.

        They continue any that are open, and else start with a prefill. With no `last` they end.
        """
        prefill, records = not self._open, []
        self._open = self._open or [f"{self._cycle}.{n}" for n in range(len(traces))]
        for end in range(first, (last or len(traces[0].tokens)) + 1):
            for request, trace in zip(self._open, traces, strict=True):
                records += self._engine.step(self._frame(request, trace, end, prefill))
            self._cycle, prefill = self._cycle + 1, False
        for request in () if last else self._open:
            self._engine.step(RequestEnd(**self._stamp(request)))
        self._open = self._open if last else []
        return [each.brief() if isinstance(each, Reading) else each for each in records]

    def _stamp(self, request: str) -> dict:
        place = {"cycle": self._cycle, "time": self._cycle / 100, "request": request}
        return {"run": "zoo", "stream": "decoder", **place}

    def _frame(self, request: str, trace: Trace, end: int, prefill: bool) -> Frame:
        self._seq += 1
        return Frame(
            **self._stamp(request),
            blocks=(block_of(trace, end, prefill),),
            layers=tuple(f"layers.{index}" for index in range(len(self._heads))),
            heads=self._heads,
            window=WINDOW,
            growing=True,
            seq=self._seq,
            scalars={} if prefill else {"surprisal": float(trace.surprisal[end - 1])},
        )
