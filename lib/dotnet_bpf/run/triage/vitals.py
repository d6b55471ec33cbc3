"""The figures that are read from a process several times a second. A reading takes about a millisecond."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.library import Library
from dotnet_bpf.process.limits.cgroups import read_numbers
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.counters import Counters
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.runtime.detect import Runtime, open_elf
from dotnet_bpf.runtime.libraries.thread_pool import ThreadPool

_WAIT_SECONDS = 0.02  # for a collection to end


class Vitals(NamedTuple):
    """One reading. What cannot be read is None. The totals count from the process's start."""

    time: float
    resident: int
    anonymous: int  # resident or swapped out
    threads: int
    descriptors: int
    collections: int | None = None
    full_collections: int | None = None
    paused_us: int | None = None
    allocated: int | None = None
    exceptions: int | None = None
    contentions: int | None = None
    lock_waiters: int | None = None
    assemblies: int | None = None
    heap: int | None = None  # the bytes of its objects, dead or alive
    holes: int | None = None
    old_heap: int | None = None  # those outside generation 0, with the holes
    committed: int | None = None
    finalizable: int | None = None  # objects whose finalizers are due
    pool_threads: int | None = None
    pool_queue: int | None = None
    timers: int | None = None

    @property
    def native(self) -> int | None:
        return None if self.committed is None else self.anonymous - self.committed

    @property
    def own_threads(self) -> int:
        """Those outside the pool, which sizes itself."""
        return self.threads - (self.pool_threads or 0)


def series(readings: Iterable[Vitals], name: str) -> list[tuple[float, int]]:
    """The times and the values of one figure, where it was read."""
    return [(each.time, value) for each in readings if (value := getattr(each, name)) is not None]


def increase(readings: Iterable[Vitals], name: str) -> int | None:
    """Of a total. One that is summed over threads or heaps can dip as they come and go, which counts as no change."""
    values = [value for _, value in series(readings, name)]
    return max(0, values[-1] - values[0]) if values[1:] else None


def per_second(readings: Sequence[Vitals], name: str) -> float | None:
    times, gain = [at for at, _ in series(readings, name)], increase(readings, name)
    return None if gain is None else gain / (times[-1] - times[0])


def latest(readings: Sequence[Vitals], name: str) -> int | None:
    return next((value for _, value in reversed(series(readings, name))), None)


def mean(readings: Sequence[Vitals], name: str) -> float | None:
    values = [value for _, value in series(readings, name)]
    return sum(values) / len(values) if values else None


class VitalsReader:
    """A reader that asks the runtime nothing. Any thread may call."""

    def __init__(self, process: Process, runtime: Runtime | None, clr: ClrRuntime | None) -> None:
        self._process = process
        self._clr = clr if clr and clr.gc.is_readable else None
        self._counters: Counters | None = None
        self.pool = ThreadPool(self._clr) if self._clr else None
        if runtime and self._clr:
            with open_elf(process, runtime.mapping) as elf:
                self._counters = Counters(self._clr, Library(elf)) if elf else None

    def read(self) -> Vitals | None:
        """None once the process has ended."""
        status, figures = read_numbers(Path(f"/proc/{self._process.pid}/status")), dict[str, int | None]()
        for read in self._totals, self._levels:
            with contextlib.suppress(FormatError):
                figures |= read(self._clr) if self._clr else {}
        descriptors = self._process.descriptor_count()
        if not (status.get("VmRSS") and descriptors and self._process.alive):
            return None
        anonymous = status.get("RssAnon", 0) + status.get("VmSwap", 0) << 10
        return Vitals(time.monotonic(), status["VmRSS"] << 10, anonymous, status["Threads"], descriptors, **figures)

    def exceptions(self) -> int | None:
        """Raises FormatError."""
        return self._counters.exceptions() if self._counters else None

    def _totals(self, clr: ClrRuntime) -> dict[str, int | None]:
        threads, counters, (collections, _, full) = clr.threads.addresses(), self._counters, clr.gc.collections()
        return {
            "collections": collections,
            "full_collections": full,
            "paused_us": clr.gc_figures.paused_us(),
            "allocated": clr.gc_figures.allocated_bytes(),
            "exceptions": self.exceptions(),
            "contentions": counters.contentions(threads) if counters and threads else None,
            "lock_waiters": len(clr.threads.lock_waits(threads)) if threads and having(clr, Feature.LOCKS) else None,
            "assemblies": clr.loader.count(),
        }

    def _levels(self, clr: ClrRuntime) -> dict[str, int | None]:
        def read() -> dict[str, int | None]:
            assert self.pool
            regions, holes = [each for each in clr.gc.regions() if not each.is_frozen], clr.gc.free_bytes()
            return {
                "heap": max(0, sum(it.end - it.start for it in regions) - holes),
                "holes": holes,
                "old_heap": sum(it.end - it.start for it in regions if it.generation),
                "committed": sum(it.committed_end - it.start for it in regions) + clr.gc.kept_bytes(),
                "finalizable": sum(map(len, clr.gc.awaiting_finalizers())),
                "pool_threads": self.pool.threads(),
                "pool_queue": self.pool.queued(),
                "timers": self.pool.timers(),
            }

        return clr.gc.between_collections(read, _WAIT_SECONDS)
