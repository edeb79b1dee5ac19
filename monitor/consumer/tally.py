"""The count of a stream's frames, over all its requests."""

from msgspec import Struct


class Tally(Struct):
    """What became of a stream's frames."""

    next_seq: int
    received: int = 0
    dropped: int = 0
    skipped: int = 0
    invalid: int = 0
    empty: int = 0
    gap: bool = False
    """Since the last frame that came, one was lost whose request is not known."""
    unread: int = 0
    """Frames since the last whole one that came, but too spoilt to give their `seq`."""

    def expect(self, seq: int) -> None:
        """Count the frames before `seq` that never came."""
        if seq > self.next_seq:
            self.dropped += max(0, seq - self.next_seq - self.unread)
            self.next_seq, self.gap = seq, True
        self.unread = 0

    def refuse_unread(self) -> None:
        self.received += 1
        self.unread += 1
        self.invalid += 1
        self.gap = True
