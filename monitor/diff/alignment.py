"""Decides which stream of one recording, and which reading, answers to which of another."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.diff.series import HeadSeries, Place
from monitor.errors import InputError

AlignedBy = Literal["position", "step", "cycle"]


class Alignment(NamedTuple):
    """The readings that two streams have in common, in the order of the first."""

    by: AlignedBy
    first: NDArray[np.intp]
    second: NDArray[np.intp]
    """Indices of readings, pair by pair."""
    unmatched: tuple[int, int]
    """How many readings of each have no partner."""
    overlap: int
    """How many consecutive pairs share tokens, and so count as one independent sample."""
    same_text: bool
    """Every pair is known to have the same tokens."""
    same_stride: bool
    """A reading brings as many new tokens on one side as on the other."""

    @property
    def samples(self) -> float:
        """How many independent windows or batches the pairs amount to."""
        return max(1, len(self.first) / self.overlap)


def pair_streams(
    first: Sequence[HeadSeries], second: Sequence[HeadSeries]
) -> list[tuple[HeadSeries, HeadSeries]]:
    """Streams pair by name. Where several runs have that name: by step, run's name or order."""
    if len(first) == len(second) == 1:
        return [(first[0], second[0])]
    pairs: list[tuple[HeadSeries, HeadSeries]] = []
    for name in dict.fromkeys(each.key.stream for each in first):
        ours, theirs = ([s for s in side if s.key.stream == name] for side in (first, second))
        pairs += _pair_runs(ours, theirs)
    if not pairs:
        names = [sorted({each.key.stream for each in side}) for side in (first, second)]
        raise InputError(f"no stream is in both recordings: {names[0]} against {names[1]}")
    return pairs


def pair_runs_with_first(streams: Sequence[HeadSeries]) -> list[tuple[HeadSeries, HeadSeries]]:
    """Each stream, after the first of its name, with that first."""
    firsts = {each.key.stream: each for each in reversed(streams)}
    return [
        (firsts[each.key.stream], each) for each in streams if firsts[each.key.stream] is not each
    ]


def _pair_runs(
    ours: list[HeadSeries], theirs: list[HeadSeries]
) -> Iterable[tuple[HeadSeries, HeadSeries]]:
    labels: list[Callable[[HeadSeries], Hashable]] = [
        lambda series: series.places[0].step,
        lambda series: series.key.run,
    ]
    for label in labels:
        one, other = ({label(each): each for each in side} for side in (ours, theirs))
        distinct = (len(one), len(other)) == (len(ours), len(theirs))
        if distinct and (shared := [key for key in one if key in other and key is not None]):
            return [(one[key], other[key]) for key in shared]
    return zip(ours, theirs, strict=False)


def align(first: HeadSeries, second: HeadSeries) -> Alignment:
    """Generation pairs by position; anything else by step or, without steps, by cycle."""
    sides = first.places, second.places
    by: AlignedBy = "cycle"
    if all(map(_is_generation, sides)):
        by = "position"
        names = [{place.request for place in places} - {None} for places in sides]
        named = bool(names[0]) and names[0] == names[1]
        keys = [_by_position(places, named=named) for places in sides]
    elif any(map(_is_generation, sides)):
        generated, other = (first, second) if _is_generation(sides[0]) else (second, first)
        raise InputError(
            f"{generated.name} reads token by token and {other.name} takes whole batches, "
            "so their readings do not line up"
        )
    elif all(any(place.step is not None for place in places) for places in sides):
        by, keys = "step", [_by_step(places) for places in sides]
    else:
        keys = [{place.cycle: index for index, place in enumerate(each)} for each in sides]
    pairs = [(index, keys[1][key]) for key, index in keys[0].items() if key in keys[1]]
    if not pairs:
        spans = " and ".join(_extent(places, by) for places in sides)
        raise InputError(f"{first.name} and {second.name} share no {by}: they cover {spans}")
    unmatched = len(sides[0]) - len(pairs), len(sides[1]) - len(pairs)
    # A window that is still filling has unsteady values, so it is used only for want of others.
    full = [pair for pair in pairs if not sides[0][pair[0]].warming]
    pairs = full if 2 * len(full) > len(pairs) else pairs
    overlap = _overlap([sides[0][index] for index, _ in pairs]) if by == "position" else 1
    strides = {_stride(places) for places in sides} if by == "position" else set()
    same = all(sides[0][a].text and sides[0][a].text == sides[1][b].text for a, b in pairs)
    ours, theirs = np.array(pairs, np.intp).T
    return Alignment(by, ours, theirs, unmatched, overlap, same, len(strides) < 2)


def _is_generation(places: list[Place]) -> bool:
    """Recordings of format 1 have no requests, and show it only by their positions."""
    if any(place.request is not None for place in places):
        return True
    advances = sum(b.position == a.position + 1 for a, b in pairwise(places))
    return advances > len(places) / 2


def _by_position(places: list[Place], *, named: bool) -> dict[Hashable, int]:
    """Readings by request and position. Requests go by their ids if `named`, or else in order."""
    order: dict[Hashable, int] = {}
    keys: dict[tuple[int, int], int] = {}
    sequence, last = 0, -1
    for index, place in enumerate(places):
        sequence, last = sequence + (place.position <= last), place.position
        request = sequence if place.request is None else place.request
        keys[order.setdefault(request, len(order)), place.position] = index
    requests = list(order)
    # Sorted, so that requests that ran at once do not take turns.
    return {(requests[n] if named else n, at): keys[n, at] for n, at in sorted(keys)}


def _by_step(places: list[Place]) -> dict[Hashable, int]:
    """Readings by step, and by their order among the micro-batches of that step."""
    seen, keys = Counter[int](), dict[Hashable, int]()
    for index, place in enumerate(places):
        if place.step is not None:
            keys[place.step, seen[place.step]] = index
            seen[place.step] += 1
    return keys


def _stride(places: list[Place]) -> int:
    advances = Counter(b.position - a.position for a, b in pairwise(places))
    return max(advances, key=advances.__getitem__, default=1)


def _overlap(places: list[Place]) -> int:
    shares = [
        min(1, (b.position - a.position) / b.tokens) if b.position > a.position else 1
        for a, b in pairwise(places)
    ]
    return max(1, round(1 / float(np.median(shares)))) if shares else 1


def _extent(places: list[Place], by: AlignedBy) -> str:
    values = [value for place in places if (value := getattr(place, by)) is not None]
    return f"{min(values):,} to {max(values):,}"
