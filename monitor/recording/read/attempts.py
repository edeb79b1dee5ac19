"""Tells apart the attempts of a run whose recording was resumed, and the steps that they redid."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from monitor.recording.format.codec import Manifest, Reached
from monitor.recording.read.tables import LoggedRow
from monitor.records import Reading, Stamped

R = TypeVar("R", Reading, LoggedRow)


class Attempts:
    """Of the parts with these manifests. An attempt is all that one monitor recorded."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        # Not by run, whose name may have had its file's added.
        self._starts = {
            manifest.attempt: {(each.stream, each.producer): each for each in manifest.reached}
            for manifest in sorted(manifests, key=lambda manifest: -manifest.attempt)
        }

    def number(self, item: Stamped) -> int:
        """The attempt that a cycle belongs to, from 1."""
        return self._find(item)[0]

    def earlier_step(self, item: Stamped) -> int | None:
        """The highest step that this cycle's stream had reached in the attempts before."""
        reached = self._find(item)[1]
        return reached.step if reached else None

    def flag(self, row: R) -> R:
        """`row`, with `redone` set if an earlier attempt had reached its step."""
        if row.step is None or (earlier := self.earlier_step(row)) is None:
            return row
        return replace(row, redone=row.step <= earlier)

    def _find(self, item: Stamped) -> tuple[int, Reached | None]:
        for number, streams in self._starts.items():
            reached = streams.get((item.stream, item.producer))
            if reached is None or item.cycle > reached.cycle:
                return number, reached
        return 1, None
