"""The stretches of time in which calls were followed. Any thread may use it."""

from __future__ import annotations

import sys
import time
from collections import deque
from dataclasses import dataclass

_KEPT = 64


@dataclass
class _Window:
    start_ns: int
    chosen_until_ns: int = sys.maxsize  # a request that begins later may outlast it
    end_ns: int = sys.maxsize


class Windows:
    def __init__(self) -> None:
        self.closed_ns = 0  # when the last one ended
        self._windows: deque[_Window] = deque(maxlen=_KEPT)

    def open(self) -> None:
        self._windows.append(_Window(time.monotonic_ns()))

    def choose_no_more(self) -> None:
        self._windows[-1].chosen_until_ns = time.monotonic_ns()

    def close(self) -> None:
        self.closed_ns = self._windows[-1].end_ns = time.monotonic_ns()

    def covers(self, start_ns: int, end_ns: int) -> bool:
        return any(it.start_ns <= start_ns and end_ns <= it.end_ns for it in list(self._windows))

    def has_chosen(self, start_ns: int, end_ns: int) -> bool:
        """Requests are chosen by their start alone, so that short ones are no likelier than long ones."""
        latest = next((it for it in reversed(list(self._windows)) if it.start_ns <= start_ns), None)
        return latest is not None and start_ns < latest.chosen_until_ns and end_ns <= latest.end_ns
