"""Keeps a probe on a very hot path from slowing the target: above a rate it is attached only in short bursts."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from typing import Protocol

MAX_WEIGHT = 1000

_WATCH_SECONDS = 0.02
_BURST_SECONDS = 0.01
_BUDGET = 0.5  # the share of the highest rate that the bursts may use
_CALM_BURSTS = 5  # this many in a row within the budget release the brake
# A trap costs microseconds. Hits that follow each other this closely were paced by the probe, not by the target.
_SATURATED_RATE = 50_000


class Brakeable(Protocol):
    """Its methods are called from the brake's thread."""

    def hits(self) -> int:
        """How often the probe has fired so far."""

    def set_weight(self, weight: int) -> None:
        """What each hit counts for from now on. Hits at weight 0 are ignored."""

    def pause(self) -> None:
        """Takes the probe out of the target's way."""

    def resume(self) -> None: ...


class Brake:
    """A burst at weight N is followed by a pause N - 1 times as long, so the weighted counts estimate the whole."""

    def __init__(self, probe: Brakeable, max_rate: int) -> None:
        self._probe = probe
        self._max_rate = max_rate
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="brake", daemon=True)
        self._engaged = self._was_engaged = self._saturated = False
        self._failure: OSError | None = None

    def start(self) -> None:
        if self._max_rate:
            self._thread.start()

    def stop(self) -> None:
        """The probe may be left paused."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    @property
    def engaged(self) -> bool:
        return self._engaged

    def take_warning(self) -> str | None:
        """Why the counts since the last call are estimates; None if they are not."""
        was_engaged, saturated = self._was_engaged, self._saturated
        self._was_engaged, self._saturated = self._engaged, saturated and self._engaged
        if self._failure:
            return f"the count is an estimate: the brake could not attach the probe again ({self._failure.strerror})"
        if not was_engaged:
            return None
        warning = (
            f"the count is an estimate: above {self._max_rate:,} hits a second the probe runs in short bursts "
            "(--max-rate 0 counts everything, and slows the target)"
        )
        if saturated:
            warning += ". The probe itself set the pace during the bursts, so the true count may be many times higher"
        return warning

    def _run(self) -> None:
        try:
            while rate := self._wait_for_excess():
                self._engaged = self._was_engaged = True
                self._run_bursts(rate)
                self._engaged = False
        except OSError as error:
            self._failure = error

    def _wait_for_excess(self) -> float:
        """The latest rate, once a second holds too many hits. 0 when it is time to stop."""
        readings = deque([(time.monotonic(), self._probe.hits())])
        while not self._stopping.wait(_WATCH_SECONDS):
            then, before = readings[-1]
            now, hits = time.monotonic(), self._probe.hits()
            while len(readings) > 1 and readings[1][0] <= now - 1:
                readings.popleft()
            if hits - readings[0][1] > self._max_rate * max(1, now - readings[0][0]):
                return max(self._max_rate, (hits - before) / (now - then))
            readings.append((now, hits))
        return 0

    def _run_bursts(self, rate: float) -> None:
        owed = 0.0  # seconds that the weights stand for, less those that have passed
        calm = 0
        while calm < _CALM_BURSTS:
            needed = max(2, rate / (self._max_rate * _BUDGET), 1 - owed / _BURST_SECONDS)
            weight = min(MAX_WEIGHT, math.ceil(needed))
            started = time.monotonic()
            burst_rate, seconds = self._burst(weight)
            self._saturated |= burst_rate > _SATURATED_RATE
            calm = calm + 1 if burst_rate < self._max_rate * _BUDGET else 0
            rate = max(burst_rate, rate / 2)
            self._probe.pause()
            owed += weight * seconds
            if self._stopping.wait(owed - (time.monotonic() - started)):
                return
            self._probe.resume()
            owed -= time.monotonic() - started
        self._probe.set_weight(1)

    def _burst(self, weight: int) -> tuple[float, float]:
        """The rate that it saw, and its length."""
        before = self._probe.hits()
        self._probe.set_weight(weight)
        started = time.monotonic()
        time.sleep(_BURST_SECONDS)
        self._probe.set_weight(0)
        seconds = time.monotonic() - started
        return (self._probe.hits() - before) / seconds, seconds
