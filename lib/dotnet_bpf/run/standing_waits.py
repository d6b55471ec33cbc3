"""The waits for locks that are under way when `-e lock` begins. The runtime has no events for them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.collect.collector import Context
from dotnet_bpf.collect.runtime_events.collector import RuntimeEventCollector
from dotnet_bpf.collect.runtime_events.lock import LockWaits
from dotnet_bpf.collect.runtime_events.stream import Stream
from dotnet_bpf.errors import Error
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.model import Diagnostic, Diagnostics, FrameKind, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.threads import asleep_since, innermost_id
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.locks import Locks
from dotnet_bpf.threads.stacks import thread_labels, watch_threads

_BRIEF_SECONDS = 0.05  # a wait that ends this soon is not worth the stack walker's start
_LOOK_SECONDS = 0.1
_MANAGED = (FrameKind.JIT, FrameKind.READY_TO_RUN)


class _Standing(NamedTuple):
    stream: Stream
    locks: Locks
    tid: int
    inner_id: int
    lock: int
    holder: int  # its id in the target's own namespace, or 0
    stack: tuple[int, ...] = ()

    @property
    def goes_on(self) -> bool:
        wait = self.locks.wait_of(self.tid, ())
        return wait is not None and wait.lock == self.lock


class StandingWaits:
    """Lock waits that were already in progress at attach. Each counts until a poll of memory finds it over."""

    def __init__(self, collector: RuntimeEventCollector, context: Context, diagnostics: Diagnostics) -> None:
        self._collector = collector
        self._context = context
        self._diagnostics = diagnostics
        self._waits: list[_Standing] = []
        self._looks = Pace(_LOOK_SECONDS)

    def prepare(self) -> None:
        found = [wait for stream in self._collector.streams() for wait in self._waits_in(stream)]
        before = [asleep_since(wait.stream.target.pid, wait.tid) for wait in found]
        time.sleep(_BRIEF_SECONDS if found else 0)
        lasting = [
            it for it, then in zip(found, before, strict=True) if asleep_since(it.stream.target.pid, it.tid) == then
        ]
        for target in {wait.stream.target for wait in lasting}:
            try:
                stacks = self._managed_stacks(target)
                self._waits += (
                    it._replace(stack=stacks.get(it.tid, ())) for it in lasting if it.stream.target is target
                )
            except Error as error:
                self._warn(target, f"lock waits that began before the run are not counted: {error}")
        self._waits = [wait for wait in self._waits if wait.goes_on]

    def start(self, time_ns: int) -> None:
        for wait in self._waits:
            with wait.stream.aggregator() as waits:
                assert isinstance(waits, LockWaits)
                waits.begin_standing(TraceEvent("", 0, 0, wait.inner_id, time_ns, wait.stack, b""), wait.holder)

    def poll(self) -> None:
        self._looks.run(self._look)

    def _look(self) -> None:
        now = time.monotonic_ns()
        for wait in [wait for wait in self._waits if not wait.goes_on]:
            self._waits.remove(wait)
            with wait.stream.aggregator() as waits:
                assert isinstance(waits, LockWaits)
                waits.end_standing(wait.inner_id, now)

    def _waits_in(self, stream: Stream) -> Iterator[_Standing]:
        target, clr = stream.target, having(stream.target.clr, Feature.LOCKS)
        if target.started_ns:
            return
        if clr is None:
            self._warn(target, f"lock waits that began before the run are counted only on {known_releases(8)}.")
            return
        locks = Locks(target.process, clr)
        for tid in target.process.threads():
            if wait := locks.wait_of(tid, ()):
                holder = innermost_id(target.pid, wait.holders[0]) if wait.holders else 0
                yield _Standing(stream, locks, tid, innermost_id(target.pid, tid), wait.lock, holder)

    def _managed_stacks(self, target: Target) -> dict[int, tuple[int, ...]]:
        """By tid, as the runtime's own events would have them."""
        weights, _ = watch_threads(self._context, target)
        seen = ((tid, weights[label].most_common(1)) for tid, label in thread_labels(target).items())
        return {
            tid: tuple(address for address in stack.user if target.symbolizer.frame(address - 1).kind in _MANAGED)
            for tid, most in seen
            for (_, stack), _ in most
        }

    def _warn(self, target: Target, message: str) -> None:
        self._diagnostics.add(Diagnostic(WarningCode.LOCKS_UNKNOWN, message, pid=target.pid, process=target.name))
