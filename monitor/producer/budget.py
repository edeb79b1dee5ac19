"""Keeps the time that capture takes within a share of the host's wall time."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

DEFAULT_SHARE = 0.03
_DEFAULT_SHARE_GENERATING = 0.1
"""A window needs every one of its decode steps, so generation is thinned later."""
_SAVINGS = 0.1
"""The most seconds of capture that can be saved up, which is also what a monitor starts with."""
_REST = 1.0
"""Seconds of rest that one slow cycle can cost, and that a burst may borrow."""
_MEMORY = 10.0
"""Seconds over which the reported figures fade."""
_SETTLING = 1.0
"""Seconds before the overhead is reported, since the first cycles pay for setting up."""
_BURST = 2
"""The shortest burst, in windows. The first only fills the window, and gives no reading."""
_MOST_IN_A_ROW = 3
"""The training steps that savings can pay for."""
_RESERVE = 1 / 3
"""The part of the budget that is left for capture, whatever the costs that thinning cannot save."""


class Budget:
    """Earns credit as time passes, and spends it on capture."""

    def __init__(self, share: float | None, now: float) -> None:
        self._share, self._rate = share, share or DEFAULT_SHARE
        self._costs: deque[float] = deque([0.0], maxlen=4)
        self._timing: set[int] = set()
        self._elapsed = self._spent = self._cycles = self._taken = 0.0
        self.resume(now)

    def resume(self, now: float) -> None:
        """Start afresh for a monitor. Time with nobody watching is left out of the figures."""
        self._then, self._credit, self._streak = now, _SAVINGS, 0
        self._owed = self._fixed = 0.0

    def allows(self, now: float, window: int, *, evenly: bool = False) -> bool:
        """Whether to capture the next cycle.

        `window` is how many cycles in a row one window needs, if each brings only a new row.
        Those go in bursts, on credit, since every step left out is a hole in the next windows.
        `evenly` keeps savings from being spent on a run of cycles, and a famine following it.
        """
        self._rate = self._share or (_DEFAULT_SHARE_GENERATING if window else DEFAULT_SHARE)
        # Each burst wastes a window, so one is saved up for.
        needed = min(_SAVINGS / 2, 2 * self._rate * _REST) if window and not self._streak else 0.0
        if not self._streak and self._credit + self._rate * (now - self._then) <= needed:
            return False  # Most cycles of a fast model end here, for whom settling is too slow.
        self._settle(now)
        if evenly and (cost := self._costs[-1]):
            self._credit = min(self._credit, _MOST_IN_A_ROW * cost)
        allowed = self._credit > needed
        if window and self._streak:
            allowed = self._streak < _BURST * window or self._credit > -self._rate * _REST
        self._streak = self._streak + 1 if allowed else 0
        return allowed

    def count(self, taken: bool) -> None:
        self._cycles += 1
        self._taken += taken

    def spend(self, seconds: float, *, optional: bool = True) -> None:
        """`optional` time is what leaving the cycle out would have saved."""
        self._spent += seconds
        if optional:
            self._owed += seconds
        else:
            self._fixed += seconds

    def charge(self, work: Callable[..., object], *args: Any, optional: bool = True) -> None:
        """Do `work` and spend its time, unless it is part of other work that is being charged."""
        thread, start = threading.get_ident(), time.perf_counter()
        if thread in self._timing:
            work(*args)
            return
        try:
            self._timing.add(thread)
            work(*args)
        finally:
            self._timing.discard(thread)
        self.spend(time.perf_counter() - start, optional=optional)

    @property
    def overhead(self) -> float | None:
        return min(1.0, self._spent / self._elapsed) if self._elapsed > _SETTLING else None

    @property
    def share(self) -> float | None:
        return self._taken / self._cycles if self._cycles else None

    def _settle(self, now: float) -> None:
        elapsed, self._then = max(0.0, now - self._then), now
        owed, self._owed = self._owed, 0.0
        # A spike, such as a garbage collection, is charged in full only once it is the rule.
        charge = min(owed, max(self._rate * _REST, 2 * min(self._costs)))
        if owed:
            self._costs.append(owed)
        earned, fixed, self._fixed = self._rate * elapsed, self._fixed, 0.0
        earned = max(_RESERVE * earned, earned - fixed)
        self._credit = min(_SAVINGS, self._credit + earned - charge)
        fade = math.exp(-elapsed / _MEMORY)
        self._elapsed = self._elapsed * fade + _MEMORY * (1 - fade)
        self._spent *= fade
        self._cycles *= fade
        self._taken *= fade
