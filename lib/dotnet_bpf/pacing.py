"""Periodic work that must not keep us busy."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator

_SHORTEST_SECONDS, _SHARE_OF_TIME = 0.05, 0.05


class Pace:
    """A timer for periodic work: the more CPU time it took, the later it is due. `burst` seconds need no rest."""

    def __init__(
        self,
        seconds: float = _SHORTEST_SECONDS,
        share: float = _SHARE_OF_TIME,
        burst: float = 0,
        longest: float = math.inf,
    ) -> None:
        """No rest is over `longest` seconds, whatever that costs."""
        self._longest = longest
        self._seconds = seconds
        self._share = share
        self._burst = burst
        self._due = self._rested = 0.0

    @property
    def remaining(self) -> float:
        """Seconds until it is due."""
        return max(0, self._due - time.monotonic())

    @property
    def is_due(self) -> bool:
        return not self.remaining

    def run(self, work: Callable[[], object]) -> None:
        """Does the work if it is due."""
        if self.is_due:
            with self.working():
                work()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Counts the block as the work."""
        began, cpu_seconds = time.monotonic(), time.thread_time()
        yield
        self._rested = max(self._rested, began) + (time.thread_time() - cpu_seconds) / self._share
        now, credit = time.monotonic(), self._burst / self._share
        self._rested = min(self._rested, now + credit + self._longest)
        self._due = max(now + self._seconds, self._rested - credit)
