"""Time waited for `lock`, Monitor and System.Threading.Lock, by the stack that waited."""

from __future__ import annotations

from collections.abc import Callable

from dotnet_bpf.collect.runtime_events.aggregator import Aggregator
from dotnet_bpf.formats.nettrace.activity_events import Activity, Keyword, read_wait_ns
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.model import Unit
from dotnet_bpf.targets.target import Target

MAX_WAITING_THREADS = 1 << 16


class LockWaits(Aggregator):
    unit = Unit.MICROSECONDS
    events = (Activity.CONTENTION_START, Activity.CONTENTION_STOP)
    keywords = Keyword.CONTENTION
    runtime_frames = r"System\.( Threading\.(Monitor|Lock|ObjectHeader)(::|\+) | Diagnostics\.Tracing\.NativeRuntime )"

    def __init__(self, add: Callable[[TraceEvent, float, str], None], target: Target | None) -> None:
        super().__init__(add, target)
        self._waiting: dict[
            int, tuple[TraceEvent, int]
        ] = {}  # by thread: the wait's start, and until when it is counted

    def take(self, event: TraceEvent) -> None:
        if event.id == Activity.CONTENTION_START:
            if len(self._waiting) < MAX_WAITING_THREADS:
                self._waiting[event.thread] = event, event.time_ns
        elif wait := self._waiting.pop(event.thread, None):
            start, counted_ns = wait
            # The runtime's own figure keeps a start from pairing with a far later stop, across lost events.
            began_ns = event.time_ns - (read_wait_ns(event.payload) or event.time_ns - start.time_ns)
            from_ns = max(counted_ns, began_ns)
            self.add(start._replace(time_ns=from_ns), max(0, event.time_ns - from_ns) / 1000, "")

    def flush(self, until_ns: int, complete: bool) -> None:
        """A thread that still waits, as in a deadlock, counts up to now. After a loss, it may not be waiting at all."""
        if not complete:
            self._waiting.clear()
        for thread, (start, counted_ns) in self._waiting.items():
            if counted_ns < until_ns:
                self.add(start._replace(time_ns=counted_ns), (until_ns - counted_ns) / 1000, "")
                self._waiting[thread] = start, until_ns
