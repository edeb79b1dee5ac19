"""Flow control, which bounds in bytes what lies between a producer and each monitor.

ZeroMQ's high-water mark counts messages, whatever their size. So a monitor reports how many it
has taken, and the producer stops sending to it while too much is unreported.
"""

from collections import Counter, deque

HELLO = b"watch"
"""A monitor's first word. Each later one is a number of messages taken, in decimal."""

QUEUE_BYTES = 32 << 20
QUEUE_MESSAGES = 1024
PULSE_SECONDS = 0.25

HIGH_WATER_MARK = 8 * QUEUE_MESSAGES
"""ZeroMQ's own bound, which only the pulses to a long-stalled monitor reach."""


def cost(size: int) -> int:
    """What a message counts for. The floor makes one bound serve for bytes and for messages."""
    return max(size, QUEUE_BYTES // QUEUE_MESSAGES)


class Backlog:
    """What one monitor has been sent, and has not yet reported.

    Frames have an allowance to themselves, so that they never crowd out an event or a loss.
    """

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        """The frames of each stream that found no room."""
        self._messages: deque[tuple[bool, int]] = deque()
        self._bytes = {True: 0, False: 0}

    @property
    def empty(self) -> bool:
        return not self._messages

    def has_room(self, is_frame: bool) -> bool:
        """Any room admits a message of any size, so the bound is passed by one at most."""
        return self._bytes[is_frame] < QUEUE_BYTES

    def add(self, is_frame: bool, size: int) -> None:
        self._messages.append((is_frame, cost(size)))
        self._bytes[is_frame] += cost(size)

    def settle(self, count: int) -> None:
        """Forget the oldest `count` messages."""
        for _ in range(min(count, len(self._messages))):
            is_frame, size = self._messages.popleft()
            self._bytes[is_frame] -= size
