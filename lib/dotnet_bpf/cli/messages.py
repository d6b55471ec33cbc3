"""All that a command prints which is not a result: warnings, the log, and what a slow start waits for."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable

from dotnet_bpf.model import Diagnostic
from dotnet_bpf.progress import current_wait
from dotnet_bpf.report.text import printable

_QUIET_START_SECONDS = 2.0
_LOOK_SECONDS = 0.25


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not cost the report
        print("".join(f"{printable(line)}\n" for line in text.split("\n")), end="", file=sys.stderr, flush=True)


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        say(f"warning: {diagnostic.text}")


class StandingWarnings:
    """A printer of warnings that does not repeat, for each interval, one that still holds."""

    def __init__(self) -> None:
        self._said: list[Diagnostic] = []

    def update(self, diagnostics: list[Diagnostic]) -> None:
        warn(diagnostic for diagnostic in diagnostics if diagnostic not in self._said)
        self._said = diagnostics


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def start_logging() -> None:
    logging.basicConfig(format="[%(relativeCreated)6.0f ms] %(message)s", handlers=[_LogHandler()])
    logging.getLogger("dotnet_bpf").setLevel(logging.INFO)


class SlowStartNotice:
    """A thread that says what this one is waiting for, if the start takes long. Close it once all is armed."""

    def __init__(self) -> None:
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=[threading.get_ident()], name="notice", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self, starting_thread: int) -> None:
        said, delay = None, _QUIET_START_SECONDS
        while not self._closed.wait(delay):
            if (what := current_wait(starting_thread)) and what != said:
                say(f"Waiting for {what}.")
                said = what
            delay = _LOOK_SECONDS
