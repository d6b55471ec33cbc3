"""A sample of the exceptions that a process throws, from its memory."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from typing import TYPE_CHECKING

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import RawStack, Stack
from dotnet_bpf.pacing import Pace
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.targets.target import Target

if TYPE_CHECKING:
    from dotnet_bpf.heap.memory.exceptions import RecentExceptions, Thrown

_SHARE, _FREE_SECONDS = 0.005, 0.2  # of our time, beyond so many seconds in all
_ENOUGH = 300  # for one report


class ThrowSampler:
    """Its methods run on the report's thread."""

    def __init__(self, session: TraceSession, target: Target, clr: ClrRuntime) -> None:
        self.misses = 0  # looks in a row that found none, though some had been thrown
        self._session = session
        self._target = target
        self._clr = clr
        self._recent: RecentExceptions | None = None
        self._pace = Pace(0.3, _SHARE, _FREE_SECONDS)
        self._count: int | None = None  # the runtime's, at the last look
        self._sample: Counter[Thrown] = Counter()

    def is_due(self, count: int | None) -> bool:
        return count is not None and count != self._count and self._pace.is_due and self._sample.total() < _ENOUGH

    def look(self, count: int | None) -> None:
        """The first look only notes those that were thrown before the run."""
        before, self._count = self._count, count
        if not count or count == before:
            return
        from dotnet_bpf.heap.memory.exceptions import RecentExceptions  # NumPy takes long to import

        with self._pace.working(), contextlib.suppress(FormatError):
            self._recent = self._recent or RecentExceptions(self._target.process, self._clr)
            found = self._recent.take((count - (before or 0)) % (1 << 32))
            if before is not None:
                self._sample.update(found)
                self.misses = 0 if found else self.misses + 1

    def take(self, count: int | None) -> Counter[Stack]:
        """Those since the last call."""
        stacks, self._sample = self.so_far(count), Counter()
        return stacks

    def so_far(self, count: int | None) -> Counter[Stack]:
        """They stay for the next `take`."""
        if self._sample.total() < _ENOUGH and self._target.process.alive:
            self.look(count)
        pid, now = self._target.pid, time.monotonic_ns()
        raw = {RawStack(pid, it.addresses, time_ns=now, leaf=it.label): n for it, n in self._sample.items()}
        for stack in raw:
            self._target.remember(stack)
        symbolizer, stacks = StackSymbolizer(self._session.tracker.symbolizer_at, lambda _: None), Counter[Stack]()
        for stack, times in raw.items():
            stacks[symbolizer.symbolize(stack)] += times
        return stacks
