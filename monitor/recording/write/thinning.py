"""Chooses the maps to keep when there is no room for all of them.

A stream's frames are kept or left out in groups, each from one keyframe to the next. So every
frame that is kept has its whole window, and can be measured again to the same numbers.
"""

from monitor.recording.write.files import ChunkEntry
from monitor.records import Frame

_WHOLE_FRAMES = 2


def group_length(frame: Frame) -> int:
    """The frames for each keyframe. In generation a keyframe costs as much as a window of rows."""
    return frame.window if frame.growing else _WHOLE_FRAMES


class Thinner:
    """Takes one stream's frames. It holds the last two groups back, in case an event follows."""

    def __init__(self) -> None:
        self._previous: list[ChunkEntry] = []
        self._current: list[ChunkEntry] = []
        self._left_out = 0
        """The groups since the last that was kept, with the current one."""
        self._keeping = self._keep_next = False

    def start_group(self, one_in: int) -> list[ChunkEntry]:
        """Begin a group, at a keyframe. Returns the frames to write now."""
        # A group is chosen once it is over, since none before it can be written after it.
        chosen = self._left_out >= one_in and not self._keeping
        written = self._current if chosen else []
        self._previous, self._current = [] if chosen else self._current, []
        self._left_out = 1 if chosen or self._keeping else self._left_out + 1
        self._keeping, self._keep_next = self._keep_next, False
        return written

    def add(self, entries: list[ChunkEntry]) -> list[ChunkEntry]:
        """Take more frames of the group. Returns the frames to write now."""
        if self._keeping:
            return entries
        self._current += entries
        return []

    def keep_surroundings(self) -> list[ChunkEntry]:
        """Keep the groups before, at and after this moment. Returns the frames to write now."""
        held = self._previous + self._current
        self._previous, self._current = [], []
        self._keeping = self._keep_next = True
        return held
