"""Moves the curve of a training run from its cycles to its steps."""

from itertools import groupby, pairwise
from statistics import fmean, median_low

from monitor.analysis.subject import Point


def by_step(curve: list[Point]) -> list[Point]:
    """One point for the micro-batches, or the evaluation, of each step that `curve` has.

    A point is `broken` where the steps go back, or where frames were lost over unusually many.
    """
    stepped = (point for point in curve if point.step is not None)
    runs = groupby(stepped, lambda point: (point.step, point.redone))
    points = [_merged(list(run)) for _, run in runs]
    strides = [later.position - earlier.position for earlier, later in pairwise(points)]
    usual = median_low([stride for stride in strides if stride > 0] or [1])
    return points[:1] + [
        point._replace(broken=stride <= 0 or (point.broken and stride > 1.5 * usual))
        for point, stride in zip(points[1:], strides, strict=True)
    ]


def _merged(points: list[Point]) -> Point:
    last, counts = points[-1], [point.samples for point in points]
    losses = [(point.loss, point.samples) for point in points if point.loss is not None]
    return last._replace(
        position=last.step or 0,
        low=min(point.low for point in points),
        high=max(point.high for point in points),
        smooth=fmean([point.smooth for point in points], counts),
        loss=fmean([loss for loss, _ in losses], [n for _, n in losses]) if losses else None,
        samples=sum(counts),
        broken=points[0].broken,
    )
