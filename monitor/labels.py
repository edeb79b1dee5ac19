"""What layers and heads are called, on the screen and in reports alike."""

import re
from collections.abc import Sequence
from functools import lru_cache

from monitor.records import Event, HeadChange
from monitor.signals import SIGNALS

# A number that is a whole part of a path is surely an index. The 2 of `gpt2` is not.
_NUMBERS = (re.compile(r"\b\d+\b"), re.compile(r"\d+"))


def layer_name(layer: int, layers: Sequence[str]) -> str:
    """`L11` for the second of `h.0.attn` and `h.11.attn`. Without names, the position serves."""
    return f"L{layer_numbers(layers)[layer] if layer < len(layers) else layer}"


def head_name(layer: int, head: int, layers: Sequence[str]) -> str:
    return f"{layer_name(layer, layers)}.H{head}"


def layer_number(layer: int, layers: Sequence[str]) -> int | str:
    """The number on screen of the layer at this position, as events give it."""
    number = layer_numbers(layers)[layer]
    return int(number) if number.isdecimal() and str(int(number)) == number else number


def layer_position(number: int | str, layers: Sequence[str]) -> int | None:
    """The position among `layers` of the layer with this number on screen, if it is there."""
    numbers = layer_numbers(layers)
    return numbers.index(str(number)) if str(number) in numbers else None


def head_change(change: HeadChange) -> str:
    """Such as `L3.H5 entropy -1.2 bits`. A newer node may name a signal that is unknown here."""
    signal = SIGNALS.get(change.signal)
    label, unit = (signal.label, signal.unit) if signal else (change.signal, "")
    amount = "" if change.change is None else f"{change.change:+.3g} {unit}"
    return f"L{change.layer}.H{change.head} {label} {amount}".rstrip()


def event_place(event: Event) -> str:
    """When an event happened, in the user's terms: `step 310`, or `cycle 52 of gen-3`."""
    when = f"cycle {event.cycle:,}" if event.step is None else f"step {event.step:,}"
    return when if event.request is None else f"{when} of {event.request}"


def event_line(event: Event) -> str:
    """Such as `shift at step 310: …`."""
    return f"{event.kind} at {event_place(event)}: {event.message}"


def layer_numbers(names: Sequence[str]) -> tuple[str, ...]:
    """The number in each layer's name, which is not its position if only some were captured."""
    return _numbers(tuple(names))


@lru_cache(maxsize=64)
def _numbers(names: tuple[str, ...]) -> tuple[str, ...]:
    paths, _, uses = (
        zip(*(name.partition("#") for name in names), strict=True) if names else [()] * 3
    )
    distinct = list(dict.fromkeys(paths))
    if len(distinct) == 1 and any(uses):  # One shared layer stands for a whole stack.
        return tuple(str(int(use) - 1) if use.isdecimal() else "0" for use in uses)
    numbers = dict(zip(distinct, _of_paths(distinct), strict=True))
    return tuple(numbers[path] + (use and f"#{use}") for path, use in zip(paths, uses, strict=True))


def _of_paths(paths: list[str]) -> Sequence[str]:
    for pattern in _NUMBERS:
        columns = list(zip(*map(pattern.findall, paths), strict=False))
        for numbers in columns:
            if len(set(numbers)) == len(paths):
                return numbers
        # In lists of lists, such as stages of blocks, a layer has a number in each.
        joined = list(map(".".join, zip(*(c for c in columns if len(set(c)) > 1), strict=True)))
        if len(set(joined)) == len(paths):
            return joined
    return list(map(str, range(len(paths))))
