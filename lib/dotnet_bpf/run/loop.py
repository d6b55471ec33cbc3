"""The one run loop: arm, wait, report at intervals, and end on a signal, the duration or the targets' exit."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

_Report = TypeVar("_Report")
_Report_co = TypeVar("_Report_co", covariant=True)

_TICK_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# sudo and timeout pass on a signal that we also get from the terminal, and that echo must not cost the report.
_PATIENCE_SECONDS = 3.0


class Pollable(Protocol):
    def descriptors(self) -> Iterable[int]:
        """What to wait on. It is asked again before each wait."""

    def poll(self) -> None:
        """Does the pending work. It is called when any descriptor is ready, and ten times a second."""


class Watched(Pollable, Protocol):
    @property
    def finished(self) -> bool:
        """Whether nothing is left to trace."""


class Source(Pollable, Protocol[_Report_co]):
    """Something that counts while it is armed."""

    def arm(self) -> None: ...

    def disarm(self) -> None:
        """Stops counting and leaves nothing attached. It is also called after `arm` has failed."""

    def drain(self) -> _Report_co:
        """What was counted since the last call. It is called once more after `disarm`."""


def run(
    source: Source[_Report],
    targets: Watched,
    *,
    on_report: Callable[[_Report], None],
    on_armed: Callable[[], None] = lambda: None,
    on_tick: Callable[[], None] = lambda: None,
    duration: float | None = None,
    interval: float | None = None,
    restore_handlers: bool = False,
) -> None:
    """Runs `source` to its end. There is one report for each interval, and always a last one.

    A command keeps our signal handlers until it exits, so that a Ctrl-C just after the end changes nothing.
    """
    with contextlib.closing(_StopRequests(restore_handlers)) as stop:
        try:
            source.arm()
            on_armed()
            started = time.monotonic()
            end = started + (duration or math.inf)
            next_report = started + (interval or math.inf)
            while (now := time.monotonic()) < end and not targets.finished:
                if now >= next_report:
                    on_report(source.drain())
                    next_report = _next_multiple(started, interval or math.inf)
                timeout = min(_TICK_SECONDS, min(end, next_report) - time.monotonic())
                if stop.descriptor in _wait([stop.descriptor, *targets.descriptors(), *source.descriptors()], timeout):
                    break
                targets.poll()
                source.poll()
                on_tick()
        finally:
            source.disarm()
        targets.poll()
        on_report(source.drain())


def _next_multiple(started: float, interval: float) -> float:
    """Reports keep their rhythm, and one that took long is not followed by a burst of others."""
    return started + ((time.monotonic() - started) // interval + 1) * interval


def _wait(descriptors: Iterable[int], seconds: float) -> list[int]:
    waiter = select.poll()
    for descriptor in descriptors:
        waiter.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiter.poll(max(0, math.ceil(seconds * 1000)))]


class _StopRequests:
    """Its descriptor becomes readable at the first signal to stop. A much later one interrupts."""

    def __init__(self, restore_handlers: bool) -> None:
        self.descriptor = os.eventfd(0, os.EFD_CLOEXEC)
        self._first_request = math.inf
        self._open = True
        self._to_restore = {}
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _STOP_SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:  # under nohup
                continue
            previous = signal.signal(number, self._request)
            if restore_handlers:
                self._to_restore[number] = previous
            else:
                atexit.register(signal.signal, number, signal.SIG_IGN)  # Python drops its handlers as it ends

    def close(self) -> None:
        for number, handler in self._to_restore.items():
            signal.signal(number, handler)
        self._open = False
        os.close(self.descriptor)

    def _request(self, *_: object) -> None:
        self._first_request = min(self._first_request, time.monotonic())
        if time.monotonic() - self._first_request > _PATIENCE_SECONDS:
            raise KeyboardInterrupt
        if self._open:
            os.eventfd_write(self.descriptor, 1)
