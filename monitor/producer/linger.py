"""Holds the deliveries of decode steps back for a moment, so that they are made together."""

import threading
import time
from collections.abc import Callable

from monitor.producer.courier import Courier, Parcel

_MOST_HELD = 32
_JITTER = 1.5


class Linger:
    """The host's thread lets go at the last step that is in time. A timer does if none comes."""

    def __init__(self, courier: Courier, seconds: float) -> None:
        self.lock = threading.RLock()
        self.releases = 0
        """Rises each time that what was held is let go."""
        self._courier, self._seconds = courier, seconds
        self._held: list[tuple[Parcel, Callable[[], None]]] = []
        self._deadline = self._latest = 0.0
        self._timer: threading.Thread | None = None
        self._closed = threading.Event()

    def hold(self, parcel: Parcel, deliver: Callable[[], None]) -> None:
        """Deliver a step within the time limit."""
        with self.lock:
            now = time.monotonic()
            period, self._latest = now - self._latest, now
            if not self._held:
                self._deadline = now + self._seconds
            self._held.append((parcel, deliver))
            if len(self._held) >= _MOST_HELD or now + _JITTER * period >= self._deadline:
                self._release()
            elif self._timer is None:
                self._start_timer()

    def post(self, parcel: Parcel, deliver: Callable[[], None], *, urgent: bool) -> None:
        """Deliver after all that is held: at once if `urgent`, and otherwise along with it."""
        with self.lock:
            alone = not self._held
            self._held.append((parcel, deliver))
            if urgent or alone or len(self._held) >= _MOST_HELD:
                self._release()

    def close(self, seconds: float | None) -> None:
        # A signal handler may have interrupted a send, for whose lock the timer is waiting.
        if self.lock.acquire(timeout=-1 if seconds is None else seconds):
            try:
                self._release()
            finally:
                self.lock.release()
        self._closed.set()

    def _release(self) -> None:
        self.releases += 1
        held, self._held = self._held, []

        def deliver_all() -> None:
            try:
                while held:
                    held.pop(0)[1]()
            finally:
                self._held[:0] = held  # What Ctrl-C has left goes with the next.

        if held:
            self._courier.post(Parcel(*(parcel for parcel, _ in held)), deliver_all)

    def _start_timer(self) -> None:
        timer = threading.Thread(target=self._wait, name="phi-monitor linger", daemon=True)
        try:
            timer.start()
        except RuntimeError:  # Python starts none once the main thread has ended.
            self._release()
        else:
            self._timer = timer

    def _wait(self) -> None:
        """The thread ends with generation, and with it any team of threads that torch gave it."""
        while not self._closed.wait(self._deadline - time.monotonic()):
            with self.lock:
                now = time.monotonic()
                if now < self._deadline:
                    continue
                if self._held or now > self._latest + self._seconds:
                    self._timer = None
                    self._release()
                    return
                self._deadline = now + self._seconds
