"""Keeps down the cost of something that can only be switched on and off, by leaving it off most of the time."""

from __future__ import annotations

import logging
import math
import threading
from typing import Protocol

from dotnet_bpf.background import Worker
from dotnet_bpf.errors import Error
from dotnet_bpf.run.throttle import Clock, wait_for_excess

_DRAIN_SECONDS, _CALM_SECONDS = 0.05, 0.2

_log = logging.getLogger(__name__)


class Switchable(Protocol):
    """Something that a duty cycle switches on and off. Each switch returns once it has taken effect."""

    def hits(self) -> int: ...

    def switch_on(self) -> None: ...

    def switch_off(self) -> None: ...

    def is_drained(self) -> bool:
        """Whether the hits that belong to the last window have all come."""

    def rest(self) -> None:
        """Takes the probe away. Even with no hits, a breakpoint slows each context switch."""

    def resume(self) -> None: ...


class OnTime:
    """A stopwatch for something that is switched on and off, and begins on. Any thread may use it."""

    def __init__(self, clock: Clock) -> None:
        self.is_on = True
        self._clock = clock
        self._lock = threading.Lock()
        self._since = self._taken_at = clock.now()
        self._stopped = math.inf
        self._on = self._off = self._taken_on = 0.0

    @property
    def seconds_off(self) -> float:
        """In all."""
        with self._lock:
            return self._off + (0 if self.is_on else min(self._clock.now(), self._stopped) - self._since)

    @property
    def share(self) -> float:
        """The share of the time that it was on, since `take_share` last gave more than 0."""
        return self._share(*self._read())

    def take_share(self) -> float:
        reading = self._read()
        if share := self._share(*reading):
            self._taken_on, self._taken_at = reading
        return share

    def switch(self, *, is_on: bool) -> None:
        with self._lock:
            now = min(self._clock.now(), self._stopped)
            self._on += now - self._since if self.is_on else 0
            self._off += 0 if self.is_on else now - self._since
            self.is_on, self._since = is_on, now

    def stop(self) -> None:
        self._stopped = self._clock.now()

    def _read(self) -> tuple[float, float]:
        with self._lock:
            now = min(self._clock.now(), self._stopped)
            return self._on + (now - self._since if self.is_on else 0), now

    def _share(self, on: float, now: float) -> float:
        if self.is_on and self._since <= self._taken_at:
            return 1  # exactly, whatever the sums have lost in rounding
        return (on - self._taken_on) / (now - self._taken_at) if on > self._taken_on else 0


class DutyCycle:
    """A thread that switches the source off once a second holds too many hits, until they are made up for."""

    def __init__(self, source: Switchable, max_rate: int, clock: Clock | None = None, least_rest: float = 0) -> None:
        """`least_rest` is in seconds, for a source that costs much to switch."""
        self._least_rest = least_rest
        self.failure = ""  # why it stays off, which the report says
        self._source = source
        self._max_rate = max_rate
        self._clock = clock or Clock()
        self._worker = Worker("duty cycle", self.run)
        self.check = self._worker.check
        self.on_time = OnTime(self._clock)

    def start(self) -> None:
        """The source is on."""
        self.on_time = OnTime(self._clock)
        self._worker.start()

    def stop(self) -> None:
        """The source may be left on."""
        self.on_time.stop()
        self._clock.stop()
        self._worker.join()

    def run(self) -> None:
        """The thread's work. It returns when the clock is stopped."""
        try:
            while wait_for_excess(self._source.hits, self._max_rate, self._clock, _CALM_SECONDS):
                before = self._source.hits()
                self._source.switch_off()
                self.on_time.switch(is_on=False)
                rest = max(self._least_rest, 1 + (self._source.hits() - before) / self._max_rate)
                _log.info("switched off for %.1f s", rest)
                if not self._rest_until(self._clock.now() + rest):
                    return
                self._source.resume()
                self._source.switch_on()
                self.on_time.switch(is_on=True)
        except (Error, OSError) as error:
            self.failure = str(getattr(error, "strerror", error))

    def _rest_until(self, end: float) -> bool:
        """False if it was woken to stop."""
        while self._clock.now() < end:
            if self._source.is_drained():
                self._source.rest()
                return self._clock.sleep(end - self._clock.now())
            if not self._clock.sleep(_DRAIN_SECONDS):
                return False
        return True
