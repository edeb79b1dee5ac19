"""Bounds a dictionary by forgetting the keys that were least recently set."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(held: dict[K, V], key: K, value: V, most: int) -> bool:
    """Set `key` as the newest of at most `most`, and return whether any was forgotten for it."""
    held.pop(key, None)
    held[key] = value
    crowded = len(held) > most
    while len(held) > most:
        del held[next(iter(held))]
    return crowded
