"""`loop`: a generated sequence that repeats itself, found from the text of its tokens."""

from msgspec import Struct
from msgspec.structs import replace

from monitor.consumer.diagnoses.places import located
from monitor.records import Block, Event, Frame

LONGEST_PERIOD = 256
FEWEST_REPEATED = 40
"""Tables, indentation and code repeat shorter runs than this when nothing is wrong."""
_FORGOTTEN_AFTER = 256
"""Tokens. A loop that resumes sooner is the same loop, and is not reported again."""
_MOST_QUOTED = 200


class LoopWatch(Struct):
    """One request's recent tokens. Keyframes store it."""

    tokens: list[str] = []
    end: int = 0
    """The position after the last of `tokens`."""
    generated_from: int = 0
    """The position after the prompt. A prompt may repeat itself as it likes."""
    period: int | None = None
    """Of the loop that is going on now."""
    last_seen: int | None = None
    """The value of `end` when a loop was last going on."""

    def add(self, frame: Frame) -> Event | None:
        """Take a frame of whole windows, and return an event if a loop has just shown itself."""
        block = frame.blocks[0]
        if not (frame.growing and block.tokens):
            self.tokens, self.period = [], None
            return None
        self._extend(block, block.tokens)
        self.period = self._period()
        if self.period is None:
            return None
        known = self.last_seen is not None and 0 <= self.end - self.last_seen < _FORGOTTEN_AFTER
        self.last_seen = self.end
        return None if known else self._event(frame, self.period)

    def _extend(self, block: Block, tokens: tuple[str, ...]) -> None:
        kept = len(self.tokens) - (self.end - block.start)
        if not self.tokens or block.start > self.end or block.end < self.end - block.size:
            kept, self.generated_from = 0, block.end
        # The window's own tokens replace ours: beams and assisted decoding take tokens back.
        self.tokens = [*self.tokens[: max(0, kept)], *tokens][-2 * LONGEST_PERIOD :]
        self.end, self.generated_from = block.end, min(self.generated_from, block.end)

    def _period(self) -> int | None:
        """The shortest period with which the newest tokens repeat, for a whole period or more."""
        tokens, generated = self.tokens, self.end - self.generated_from
        earlier = enumerate(reversed(tokens[-LONGEST_PERIOD - 1 : -1]), 1)
        for period in [period for period, token in earlier if token == tokens[-1]]:
            run = max(period, FEWEST_REPEATED)
            if run > generated or run + period > len(tokens):
                break
            if tokens[-run:] == tokens[-run - period : -period]:
                # Tokens with no text, or with part of a character, look alike when they are not.
                legible = sum(bool(token) and "\ufffd" not in token for token in tokens[-run:])
                return period if 2 * legible >= run else None
        return None

    def _event(self, frame: Frame, period: int) -> Event:
        text = "".join(self.tokens[-period:])
        message = (
            f"generation is repeating itself every {period} token{'s' * (period > 1)}. Usual "
            "causes: greedy or low-temperature decoding, no repetition penalty, or a missing "
            "stop token."
        )
        since = frame.cycle - period - max(period, FEWEST_REPEATED)
        event = replace(located(frame, "loop", message, since=since), period=period)
        return event.quoting(text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "…")
