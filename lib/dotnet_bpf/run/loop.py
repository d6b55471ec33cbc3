"""The one run loop: arm, wait, report at intervals, and end on a signal, the duration or the targets' exit.

The loop itself only polls. A report is made on another thread, so the kernel's buffers never wait for one.
"""

from __future__ import annotations

import contextlib
import gc
import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from dotnet_bpf.run.signals import StopRequests

_Report = TypeVar("_Report")
_Report_co = TypeVar("_Report_co", covariant=True)


class Runnable(Protocol[_Report_co]):
    """What the loop drives. run/session.py has the one that traces."""

    @property
    def finished(self) -> bool:
        """Whether nothing is left to trace."""

    def arm(self) -> None: ...

    def descriptors(self) -> Iterable[int]:
        """What to wait on. It is asked again before each wait."""

    def poll(self, *, is_woken: bool = True) -> None:
        """Does the pending work without waiting. It is called when a descriptor is ready, and at each tick."""

    def background_task(self) -> Callable[[], None] | None:
        """Slow work that is due, for the report's thread to do between reports."""

    def disarm(self) -> None:
        """Stops counting and leaves nothing attached. It is also called after `arm` has failed."""

    def drain(self) -> _Report_co:
        """What was counted since the last call. It may wait, and `poll` goes on meanwhile."""


class Schedule(NamedTuple):
    duration: float | None = None
    interval: float | None = None
    embedded: bool = False  # in somebody else's program; see StopRequests
    tick: float = 0.1


def run(
    source: Runnable[_Report],
    schedule: Schedule,
    *,
    on_report: Callable[[_Report], None],
    on_armed: Callable[[], None] = lambda: None,
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """Runs `source` to its end. There is one report for each interval, and always a last one.

    `on_tick` never runs at the same time as `on_report`.
    """

    def report() -> None:
        on_report(source.drain())

    with contextlib.closing(StopRequests(embedded=schedule.embedded)) as stop, _Worker() as worker:
        try:
            source.arm()
            on_armed()
            started, interval = time.monotonic(), schedule.interval or math.inf
            end, next_report = started + (schedule.duration or math.inf), started + interval
            while (now := time.monotonic()) < end and not source.finished:
                if worker.is_idle():
                    if now >= next_report:
                        worker.start(report)
                        # Reports keep their rhythm, and one that took long is not followed by a burst of others.
                        next_report = started + ((now - started) // interval + 1) * interval
                    elif background_task := source.background_task():
                        worker.start(background_task)
                    else:
                        on_tick()
                due = end if next_report <= now else min(end, next_report)
                descriptors = [stop.descriptor, worker.descriptor, *source.descriptors()]
                if stop.descriptor in (ready := _wait(descriptors, min(schedule.tick, due - time.monotonic()))):
                    break
                source.poll(is_woken=bool(ready))
        finally:
            source.disarm()
        worker.finish()
        source.poll()
        if not schedule.embedded:
            gc.disable()  # the command is about to exit, and would spend a sixth of a large report on scanning stacks
        report()


class _Worker:
    """A thread for one job at a time. Its descriptor is readable when the job is done."""

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread: threading.Thread | None = None
        self._done = threading.Event()
        self._failure: BaseException | None = None

    def start(self, job: Callable[[], None]) -> None:
        self._done.clear()
        self._thread = threading.Thread(target=self._work, args=(job,), name="report", daemon=True)
        self._thread.start()

    def is_idle(self) -> bool:
        """Raises what the last job raised."""
        if self._done.is_set():
            self.finish()
        return self._thread is None

    def finish(self) -> None:
        if self._thread:
            self._thread.join()
            self._thread = None
            os.eventfd_read(self.descriptor)
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __enter__(self) -> _Worker:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._thread and failure is KeyboardInterrupt:
            return  # the job may hang on a full pipe, and the user wants out now
        if self._thread:
            self._thread.join()
        os.close(self.descriptor)

    def _work(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self._failure = error
        self._done.set()
        os.eventfd_write(self.descriptor, 1)


def _wait(descriptors: Iterable[int], seconds: float) -> list[int]:
    waiter = select.poll()
    for descriptor in descriptors:
        waiter.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiter.poll(max(0, math.ceil(seconds * 1000)))]
