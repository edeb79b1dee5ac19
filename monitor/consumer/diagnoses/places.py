"""From arrays over a frame's heads to the layers and heads that an event names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from monitor.labels import layer_number
from monitor.records import Event, Frame, HeadChange, Severity

MOST_HEADS = 8


def layer_starts(heads: Sequence[int]) -> NDArray[np.intp]:
    """[layers]: the index of each layer's first head."""
    return np.cumsum([0, *heads[:-1]])


def layer_of(heads: Sequence[int]) -> NDArray[np.intp]:
    """[heads]: the position of each head's layer."""
    return np.repeat(np.arange(len(heads)), heads)


def strongest(strengths: NDArray[np.floating], among: NDArray[np.bool_]) -> list[int]:
    """The indices of the first few heads `among` all, strongest first."""
    found = np.flatnonzero(among)
    order: list[int] = found[np.argsort(-strengths[found], kind="stable")].tolist()
    return order[:MOST_HEADS]


def head_change(frame: Frame, index: int, signal: str, change: float | None) -> HeadChange:
    layer = int(layer_of(frame.heads)[index])
    return HeadChange(
        layer=layer_number(layer, frame.layers),
        head=index - sum(frame.heads[:layer]),
        signal=signal,
        change=None if change is None else float(change),
    )


def name_of(head: HeadChange) -> str:
    return f"L{head.layer}.H{head.head}"


def subject(heads: Sequence[HeadChange]) -> str:
    """`L3.H2` for one head, and `layer L3` for several, which must share their layer."""
    return name_of(heads[0]) if len(heads) == 1 else f"layer L{heads[0].layer}"


def located(
    frame: Frame,
    kind: str,
    message: str,
    severity: Severity = "warning",
    *,
    layer: int | None = None,
    heads: Sequence[HeadChange] = (),
    since: int | None = None,
) -> Event:
    """An event on this frame's cycle. `layer` is a position, which becomes the number on screen."""
    return Event(
        **frame.stamp(),
        kind=kind,
        message=message,
        severity=severity,
        step=frame.step,
        layer=None if layer is None else layer_number(layer, frame.layers),
        heads=tuple(heads),
        since=None if since is None else max(0, since),
    )
