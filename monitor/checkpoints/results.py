"""Sums up each checkpoint's readings in one row."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, pstdev

from msgspec import Struct

from monitor.checkpoints.job import Checkpoint
from monitor.records import Reading, Record
from monitor.scalars import join_scalars


class CheckpointResult(Struct, frozen=True, kw_only=True, tag_field="type", tag="checkpoint"):
    """What one checkpoint made of the text."""

    run: str
    step: int | None
    readings: int
    phi: float | None
    """The mean over full windows; null if the text never filled one."""
    phi_std: float | None
    surprisal: float | None
    """The mean in nats: the loss on this text. Null for an encoder."""


def sum_up(
    checkpoints: Sequence[Checkpoint], records: Iterable[Record]
) -> Iterator[CheckpointResult]:
    """A row for each checkpoint, once `records` has ended."""
    seen: dict[str, list[tuple[float | None, float | None]]] = {}
    for record in join_scalars(records):
        if isinstance(record, Reading):
            phi = None if record.warming else record.phi
            seen.setdefault(record.run, []).append((phi, record.scalars.get("surprisal")))
    for checkpoint in checkpoints:
        readings = seen.get(checkpoint.run, [])
        phis = [phi for phi, _ in readings if phi is not None]
        surprisals = [value for _, value in readings if value is not None]
        yield CheckpointResult(
            run=checkpoint.run,
            step=checkpoint.step,
            readings=len(readings),
            phi=fmean(phis) if phis else None,
            phi_std=pstdev(phis) if phis else None,
            surprisal=fmean(surprisals) if surprisals else None,
        )
