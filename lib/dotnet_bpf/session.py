"""The one run loop: arm, wait, report at intervals, and end on a signal, the duration or the targets' exit."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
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
) -> None:
    """Runs `source` to its end. There is one report for each interval, and always a last one."""
    with _stop_requests() as stop:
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
                if stop in _wait([stop, *targets.descriptors(), *source.descriptors()], timeout):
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


@contextlib.contextmanager
def _stop_requests() -> Iterator[int]:
    """A descriptor that becomes readable at the first signal to stop. A much later one interrupts."""
    stop = os.eventfd(0, os.EFD_CLOEXEC)
    first_request = math.inf

    def request(*_: object) -> None:
        nonlocal first_request
        first_request = min(first_request, time.monotonic())
        if time.monotonic() - first_request > _PATIENCE_SECONDS:
            raise KeyboardInterrupt
        os.eventfd_write(stop, 1)

    with contextlib.ExitStack() as undo:
        undo.callback(os.close, stop)
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    undo.callback(signal.signal, number, signal.signal(number, request))
        yield stop
