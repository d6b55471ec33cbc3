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


class DutyCycle:
    """A thread that switches the source off once a second holds too many hits, until they are made up for."""

    def __init__(self, source: Switchable, max_rate: int, clock: Clock | None = None) -> None:
        self.failure = ""  # why it stays off, which the report says
        self.is_on = True
        self._source = source
        self._max_rate = max_rate
        self._clock = clock or Clock()
        self._worker = Worker("duty cycle", self.run)
        self.check = self._worker.check
        self._lock = threading.Lock()
        self._since = self._clock.now()
        self._stopped = math.inf
        self._seconds = {True: 0.0, False: 0.0}  # on and off

    def start(self) -> None:
        """The source is on."""
        self._since = self._clock.now()
        self._worker.start()

    def stop(self) -> None:
        """The source may be left on."""
        self._stopped = self._clock.now()
        self._clock.stop()
        self._worker.join()

    @property
    def share(self) -> float:
        """The share of the time that the source was on, since `take_share` last gave more than 0."""
        with self._lock:
            self._note(is_on=self.is_on)
            on, off = self._seconds[True], self._seconds[False]
        return on / (on + off) if on else 0

    def take_share(self) -> float:
        if share := self.share:
            with self._lock:
                self._seconds = {True: 0.0, False: 0.0}
        return share

    def run(self) -> None:
        """The thread's work. It returns when the clock is stopped."""
        try:
            while wait_for_excess(self._source.hits, self._max_rate, self._clock, _CALM_SECONDS):
                before = self._source.hits()
                self._source.switch_off()
                with self._lock:
                    self._note(is_on=False)
                rest = 1 + (self._source.hits() - before) / self._max_rate
                _log.info("switched off for %.1f s", rest)
                if not self._rest_until(self._clock.now() + rest):
                    return
                self._source.resume()
                self._source.switch_on()
                with self._lock:
                    self._note(is_on=True)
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

    def _note(self, *, is_on: bool) -> None:
        now = min(self._clock.now(), self._stopped)
        self._seconds[self.is_on] += now - self._since
        self.is_on, self._since = is_on, now
