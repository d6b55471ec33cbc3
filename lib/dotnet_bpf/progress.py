"""What the tool is waiting for. Each wait is logged, and a command can ask for the current one."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

_log = logging.getLogger(__name__)
_waits: dict[int, list[str]] = {}  # by thread, the outermost first


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    thread, started = threading.get_ident(), time.monotonic()
    outer = _waits.get(thread, [])
    _waits[thread] = [*outer, what]
    try:
        yield
    finally:
        if outer:
            _waits[thread] = outer
        else:
            del _waits[thread]
        _log.info("waited %.0f ms for %s", 1000 * (time.monotonic() - started), what)


def current_wait(thread: int) -> str | None:
    waits = _waits.get(thread)
    return waits[-1] if waits else None
