"""The live pane's slow measures, on a thread that leaves nearly all of the process to Φ."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any

from monitor.consumer import traces
from monitor.records import Estimate, Estimates, Reading, Record, StreamKey

RECENT = 256
"""The readings of a stream that its measures cover."""
DUTY = 0.03
"""The most of one core that measuring takes."""
MOST_BYTES = 32 << 20
"""Of all streams' series. Past it, the streams that have been silent longest are forgotten."""


class _History:
    """One stream's recent readings, of all its requests."""

    def __init__(self, first: Reading) -> None:
        self.layout = traces.RowLayout(first.detail)
        self.samples: deque[traces.Sample] = deque(maxlen=RECENT)
        self.most_bytes = RECENT * (4 * self.layout.width + 200)  # A row's objects take 200.
        self.stamp: dict[str, Any] | None = None
        """Of the newest reading, until a table has covered it."""

    def add(self, reading: Reading) -> None:
        self.stamp = {**reading.stamp(), "request": None}
        # A warming Φ follows the window's length, which would pass for coupling between heads.
        if not reading.warming:
            self.samples.append(self.layout.sample(reading))


class SlowMeasures:
    """An output that turns each stream's recent readings into tables of `Estimates`.

    `emit` is called on this object's thread, at most once a `period` for each stream.
    """

    def __init__(self, emit: Callable[[Estimates], object], *, period: float = 2.0) -> None:
        self._emit = emit
        self._period = period
        self._histories: OrderedDict[StreamKey, _History] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="phi-dynamics", daemon=True)
        self._thread.start()

    def write(self, record: Record) -> None:
        if not isinstance(record, Reading):
            return
        with self._lock:
            history = self._histories.get(record.key)
            if history is None or not history.layout.fits(record.detail):
                history = self._begin(record)
            self._histories.move_to_end(record.key)
            history.add(record)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _begin(self, first: Reading) -> _History:
        if outgrown := self._histories.pop(first.key, None):
            self._bytes -= outgrown.most_bytes
        history = _History(first)
        self._bytes += history.most_bytes
        while self._bytes > MOST_BYTES and self._histories:
            self._bytes -= self._histories.popitem(last=False)[1].most_bytes
        self._histories[first.key] = history
        return history

    def _run(self) -> None:
        while not self._closed.wait(self._period):
            with self._lock:
                due = [key for key, history in self._histories.items() if history.stamp]
            for key in due:
                if not self._closed.is_set():
                    self._measure(key)

    def _measure(self, key: StreamKey) -> None:
        began = time.thread_time()
        with self._lock:
            history = self._histories.get(key)
            if history is None or history.stamp is None:
                return
            stamp, history.stamp = history.stamp, None
            samples = list(history.samples)
        table = []
        for row in estimates(history.layout.traces(samples)):
            table.append(row)
            # Resting after each row keeps the bursts short: the consumer shares this GIL.
            if self._closed.wait((time.thread_time() - began) * (1 / DUTY - 1)):
                return
            began = time.thread_time()
        self._emit(Estimates(**stamp, kind="dynamics", rows=tuple(table)))


def estimates(series: traces.Traces) -> Iterator[Estimate]:
    """The rows of the pane, each worked out only when it is asked for."""
    count = len(series.whole)
    if count < traces.LEAST_SAMPLES:
        waiting = f"needs {traces.LEAST_SAMPLES} readings of a full window, has {count}"
        yield Estimate(name="readings", value=count, note=waiting)
        return
    gaps = int(series.segments[-1])
    note = f"in {gaps + 1} stretches, with gaps between" if gaps else None
    yield Estimate(name="readings", value=count, note=note)
    yield traces.criteria(series)[0]
    yield traces.complexity(series)
    for group in series.groups:
        yield from traces.integration(group.name, *traces.decomposition(series, group))
