"""Marks the cycle of the demo's fault, so that the chart shows how soon it was found."""

from collections.abc import Callable

from monitor.records import Mark, Reading, Record


class FaultMarker:
    """A `source.Output` that posts one mark, on the first reading from `cycle` on."""

    def __init__(self, cycle: int, post: Callable[[Record], None]) -> None:
        self._cycle: int | None = cycle
        self._post = post

    def write(self, record: Record) -> None:
        if isinstance(record, Reading) and self._cycle is not None and record.cycle >= self._cycle:
            self._cycle = None
            self._post(Mark(**record.stamp(), label="demo --fault breaks one head from here on"))

    def close(self) -> None:
        """There is nothing to finish."""
