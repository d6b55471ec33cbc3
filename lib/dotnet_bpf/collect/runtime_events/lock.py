"""Time waited for `lock`, Monitor and System.Threading.Lock, by the stack that waited."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.collect.runtime_events.aggregator import Aggregator
from dotnet_bpf.formats.nettrace.activity_events import Activity, Keyword, read_lock_holder, read_wait_ns
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.model import Unit
from dotnet_bpf.process.threads import outer_id, thread_name
from dotnet_bpf.targets.target import Target

MAX_WAITING_THREADS = 1 << 16

_MAX_HOLDERS = 4096


class _Wait(NamedTuple):
    start: TraceEvent
    counted_ns: int  # until when it has been counted
    holder: str  # the name of the thread that held the lock when the wait began
    is_standing: bool


class LockWaits(Aggregator):
    unit = Unit.MICROSECONDS
    events = (Activity.CONTENTION_START, Activity.CONTENTION_STOP)
    names_holder = True
    keywords = Keyword.CONTENTION
    runtime_frames = r"System\.( Threading\.(Monitor|Lock|ObjectHeader)(::|\+) | Diagnostics\.Tracing\.NativeRuntime )"

    def __init__(self, add: Callable[[TraceEvent, float, str], None], target: Target | None) -> None:
        super().__init__(add, target)
        self._target = target
        self._waiting: dict[int, _Wait] = {}  # by thread
        self._holder_name = functools.lru_cache(_MAX_HOLDERS)(self._name_of)

    def take(self, event: TraceEvent) -> None:
        if event.id == Activity.CONTENTION_START:
            self.end_standing(event.thread, event.time_ns)
            self._begin(event, read_lock_holder(event.payload), is_standing=False)
        elif wait := self._waiting.pop(event.thread, None):
            # The runtime's own figure keeps a start from pairing with a far later stop, across lost events.
            began_ns = event.time_ns - (read_wait_ns(event.payload) or event.time_ns - wait.start.time_ns)
            self._count(wait._replace(counted_ns=max(wait.counted_ns, began_ns)), event.time_ns)

    def begin_standing(self, start: TraceEvent, holder: int) -> None:
        """For a wait that began before the session, whose end the runtime may not tell either."""
        if start.thread not in self._waiting:
            self._begin(start, holder, is_standing=True)

    def end_standing(self, thread: int, time_ns: int) -> None:
        if thread in self._waiting and self._waiting[thread].is_standing:
            self._count(self._waiting.pop(thread), time_ns)

    def flush(self, until_ns: int, complete: bool) -> None:
        """A thread that still waits, as in a deadlock, counts up to now. After a loss, it may not be waiting at all."""
        self._waiting = {thread: wait for thread, wait in self._waiting.items() if complete or wait.is_standing}
        for thread, wait in self._waiting.items():
            if wait.counted_ns < until_ns:
                self._count(wait, until_ns)
                self._waiting[thread] = wait._replace(counted_ns=until_ns)

    def _begin(self, start: TraceEvent, holder: int, *, is_standing: bool) -> None:
        if len(self._waiting) < MAX_WAITING_THREADS:
            self._waiting[start.thread] = _Wait(start, start.time_ns, self._holder_name(holder), is_standing)

    def _count(self, wait: _Wait, until_ns: int) -> None:
        self.add(wait.start._replace(time_ns=wait.counted_ns), max(0, until_ns - wait.counted_ns) / 1000, wait.holder)

    def _name_of(self, holder: int) -> str:
        """The runtime gives a thread's id in the target's own namespace."""
        target = self._target
        if not (target and holder):
            return ""
        tid = outer_id(target.pid, holder)
        if tid is None:
            return "[exited]"
        target.thread_names.read()
        return target.thread_names.full_name(tid, thread_name(target.pid, tid))
