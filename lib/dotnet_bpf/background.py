"""Threads that work beside the run loop, and the one policy for their failure.

The owner of a worker calls `check` as it polls. A failure then ends the run at once, and its report is marked.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator

from dotnet_bpf.errors import Error

_SWITCH_SECONDS = 0.0005

_log = logging.getLogger(__name__)


class WorkerFailed(Error):
    pass


class Worker:
    """A thread that keeps what it raises for its owner."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._name = name
        self._work = work
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._failure: Exception | None = None

    def start(self) -> None:
        """A second call does nothing."""
        if self._thread.ident is None:
            self._thread.start()

    def join(self) -> None:
        if self._thread.ident is not None:
            self._thread.join()

    def check(self) -> None:
        """Raises WorkerFailed, once."""
        failure, self._failure = self._failure, None
        if failure:
            cause = getattr(failure, "strerror", None) or str(failure) or type(failure).__name__
            raise WorkerFailed(f"our {self._name} thread failed ({cause.rstrip('.')})") from failure

    def _run(self) -> None:
        try:
            self._work()
        except Exception as error:
            _log.info("the %s thread failed", self._name, exc_info=True)
            self._failure = error


def set_urgent(is_urgent: bool) -> None:
    """Lets this thread run ahead of all ordinary ones, where that is allowed. On a busy machine it would come late."""
    policy, priority = (os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, 1) if is_urgent else (os.SCHED_OTHER, 0)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, policy, os.sched_param(priority))


@contextlib.contextmanager
def quick_thread_switches() -> Iterator[None]:
    """In the block, no thread keeps the interpreter from an urgent one for long."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)
