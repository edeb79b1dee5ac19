"""A comparison in sentences, for the terminal and the page. They hold users' text unescaped."""

from collections import Counter
from collections.abc import Iterator

from monitor.diff.comparison import Comparison, Difference
from monitor.diff.series import Place
from monitor.labels import event_place, layer_numbers
from monitor.signals import SIGNALS

_MOST_LAYERS = 12


def title(comparison: Comparison) -> str:
    first, second = comparison.keys
    streams = " against ".join(dict.fromkeys([first.stream, second.stream]))
    return f"{first.run} (A) against {second.run} (B), {streams}"


def verdict(comparison: Comparison) -> str:
    """Whether they differ and, if so, where they first part."""
    said = []
    if earliest := comparison.earliest:
        start = (earliest.cycle, earliest.request) == (
            comparison.span[0].cycle,
            comparison.span[0].request,
        )
        when = "differ from the start" if start else f"first part at {place(comparison, earliest)}"
        said.append(f"They {when}, most in {head_label(earliest)}.")
    for event in comparison.invalid:
        if event:
            said.append(f"The attention of {event.run} is invalid at {event_place(event)}.")
    return " ".join(said if comparison.differences else ["They are alike.", *said])


def extent(comparison: Comparison) -> str:
    """How many heads differ, and in which layers."""
    total, count = len(comparison.beyond), int(comparison.beyond.sum())
    if not count:
        largest = float(abs(comparison.change).max())
        return f"None of {total:,} heads differs beyond noise; mean changes reach {largest:.1f}σ."
    numbers = layer_numbers(comparison.layers)
    counts = Counter(str(each.layer) for each in comparison.differences if each.change is not None)
    layers = [f"{counts[number]} in L{number}" for number in numbers if number in counts]
    more = f", and others in {len(layers) - _MOST_LAYERS} more layers" * (
        len(layers) > _MOST_LAYERS
    )
    differ = "differs" if count == 1 else "differ"
    where = ", ".join(layers[:_MOST_LAYERS]) + more
    return f"{count:,} of {total:,} heads {differ} beyond noise: {where}."


def notes(comparison: Comparison) -> Iterator[str]:
    """What was compared, and what was left out."""
    by, (first, last) = comparison.by, comparison.span
    span = f"{by}s {getattr(first, by):,} to {getattr(last, by):,}"
    if comparison.requests > 1:
        span = f"by {by} in {comparison.requests:,} requests"
    readings = f"{comparison.pairs:,} reading{'s' * (comparison.pairs > 1)}"
    means = (
        " Mean Φ is {:.3f} in A and {:.3f} in B.".format(*phi) if (phi := comparison.phi) else ""
    )
    yield f"Compared {readings}, {span}.{means}"
    if comparison.short:
        yield "That is too short to know the noise well; a few windows or batches more would do."
    for side, count in zip("AB", comparison.unmatched, strict=True):
        if count:
            yield f"{count:,} of the readings of {side} have no partner, and are left out."
    if other := comparison.other_text:
        yield (
            f"The tokens first differ at {place(comparison, other)}. With other inputs only large "
            "differences show, and some may come from the text."
        )


def place(comparison: Comparison, where: Difference | Place) -> str:
    """Such as `step 300`, or `position 70 of gen-2`."""
    request = f" of {where.request}" * (comparison.requests > 1)
    return f"{comparison.by} {getattr(where, comparison.by):,}{request}"


def head_label(difference: Difference) -> str:
    return f"L{difference.layer}.H{difference.head}"


def table(comparison: Comparison, most: int) -> list[tuple[str, ...]]:
    """A heading, and a row for each of the `most` heads that differ most."""
    rows = [
        (
            head_label(each),
            SIGNALS[each.signal].label,
            f"{each.a:.3g}",
            f"{each.b:.3g}",
            f"{each.change:+.1f}σ",
            place(comparison, each),
        )
        for each in comparison.differences
        if each.change is not None
    ]
    return [("head", "signal", "A", "B", "change", "from"), *rows[:most]] if rows else []
