"""The few figures that are read seven times a second, so that a stall is noticed while it lasts."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from typing import NamedTuple

from dotnet_bpf.collect.shortfall import cpu_time_ns
from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import asleep_since
from dotnet_bpf.run.triage.vitals import VitalsReader
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having

PULSE_SECONDS = 0.14  # two fall within any wait of 300 ms
_WAITERS_OF_A_LOCK = 3
_THREAD_LIST_NS = 5 * 10**9  # for which it is trusted while their number stays the same


class Pulse(NamedTuple):
    """One reading. The totals count from the process's start."""

    time_ns: int
    paused_us: int | None  # it rises as a pause ends
    collections: tuple[int, ...]  # by generation. They rise as a collection begins
    lock_waits: set[tuple[int, int]]  # as ClrThreads gives them
    exceptions: int | None
    sleeps: set[tuple[int, bytes]]  # of a few waiters: each one's lock, and a value that changes when it runs


class PulseReader:
    def __init__(self, process: Process, clr: ClrRuntime, vitals: VitalsReader) -> None:
        self._process, self._pid = process, process.pid
        self._tids: dict[int, int] = {}
        self._clr = clr
        self._vitals = vitals
        self._has_locks = having(clr, Feature.LOCKS) is not None
        self._slots: dict[int, int] = {}
        self._count = self._listed_ns = 0
        self._cpu_ns: int | None = None

    @property
    def has_run(self) -> bool:
        """Since the last reading. If not, another would be the same."""
        return cpu_time_ns(self._pid) != self._cpu_ns

    def read(self) -> Pulse | None:
        """None if the memory is gone."""
        clr, self._cpu_ns = self._clr, cpu_time_ns(self._pid)
        with contextlib.suppress(FormatError, OSError):
            waits = clr.threads.waits_at(self._wait_slots()) if self._has_locks else set()
            figures = clr.gc_figures.paused_us(), clr.gc.collections(), waits, self._vitals.exceptions()
            return Pulse(time.monotonic_ns(), *figures, self._sleeps(waits))
        return None

    def _sleeps(self, waits: set[tuple[int, int]]) -> set[tuple[int, bytes]]:
        found, counts = set(), defaultdict[int, int](int)
        for os_id, lock in sorted(waits):
            counts[lock] += 1
            if counts[lock] <= _WAITERS_OF_A_LOCK:
                if os_id not in self._tids:
                    self._tids = self._process.threads_by_own_id()
                if mark := asleep_since(self._pid, self._tids.setdefault(os_id, 0)):
                    found.add((lock, mark))
        return found

    def _wait_slots(self) -> dict[int, int]:
        """A new thread joins the runtime's list a moment after the kernel's, so that is read twice."""
        count, now = os.stat(f"/proc/{self._pid}/task").st_nlink, time.monotonic_ns()
        if count != self._count or now - self._listed_ns > _THREAD_LIST_NS:
            threads = self._clr.threads
            self._slots, self._listed_ns = threads.wait_slots(threads.addresses()), now if count == self._count else 0
            self._count, self._tids = count, self._tids if count == self._count else {}
        return self._slots
