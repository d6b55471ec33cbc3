"""How a process ended, which need not be our child."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.limits.headroom import OomKills
from dotnet_bpf.process.live import Process

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8  # from Linux 6.15 on
_PIDFD_INFO = struct.Struct("<Q52xi")  # what is asked for and told, and the wait status
_ORDERLY_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM)


class Account(NamedTuple):
    """What a tracer has seen of a death."""

    wait_status: int
    explain: Callable[[], str]  # in sentences. It is slow


class DeathWatch:
    """A watch on one process, to be made while it lives.

    A process that we saw start may well end during the run, so only its crash is news.
    """

    def __init__(self, process: Process, *, seen_starting: bool = False) -> None:
        self.account: Callable[[], Account | None] = lambda: None
        self.was_outlived = False  # the process went on after `end`
        self.wait_status: int | None = None  # as are the next, it is set by `look`
        self.has_oom_kill = False
        self._process = process
        self._seen_starting = seen_starting
        self._oom_kills = OomKills(process.pid)
        self._lock = threading.Lock()
        self._has_died = False

    def look(self) -> bool:
        """Whether it has died. Ask soon: an older kernel forgets the status once the parent has taken it."""
        with self._lock:
            if not self._has_died and not self._process.alive:
                self.wait_status, self.has_oom_kill = self._wait_status(), self._oom_kills.rose()
                self._has_died = True
            return self._has_died

    def end(self) -> None:
        """The program that was watched is over, by the process's death or by an exec."""
        self.was_outlived = self.was_outlived or not self.look()

    def diagnostics(self) -> list[Diagnostic]:
        """A warning if it has died."""
        if self.was_outlived or not self.look():
            return []
        account = self.account()
        if not (how := self._describe(account.wait_status if account else self.wait_status)):
            return []
        why = account.explain() if account else ""
        return [Diagnostic(WarningCode.PROCESS_DIED, f"process {self._process.pid} {how}{f'. {why}' if why else ''}")]

    def _describe(self, status: int | None) -> str:
        code = None if status is None else os.waitstatus_to_exitcode(status)
        if code in (None, -signal.SIGKILL) and self.has_oom_kill:
            return "died during the run, and its cgroup has counted an out-of-memory kill"
        if code is not None and code < 0 and not (self._seen_starting and -code in _ORDERLY_SIGNALS):
            return f"was killed during the run, by signal {-code} ({signal.strsignal(-code)})"
        if self._seen_starting or code == 0:
            return ""
        return "ended during the run" + ("" if code is None else f", with status {code}")

    def _wait_status(self) -> int | None:
        if (status := self._process.zombie_status) is not None:
            return status
        with contextlib.suppress(OSError, KeyError):
            answer = fcntl.ioctl(self._process, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            told, status = _PIDFD_INFO.unpack(answer)
            return int(status) if told & _PIDFD_INFO_EXIT else None
        return None
