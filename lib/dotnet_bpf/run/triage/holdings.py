"""Looking into what rises. A cheap figure is the evidence, and only then is the resource itself read."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Sequence

from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.heap.resident.results import Accounts, Growth
from dotnet_bpf.model import Frame, FrameKind, Stack
from dotnet_bpf.model.trend import Rise, steady_rise
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.descriptors import Descriptors
from dotnet_bpf.run.triage.observation import Holdings, Limits
from dotnet_bpf.run.triage.vitals import Vitals, series
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.thread_pool import ThreadPool
from dotnet_bpf.targets.target import Target

LEAST_BYTES = 2 << 20  # by which memory must rise to be looked into
NEARLY_FULL = 0.9
LEAST_WASTE, WASTED_SHARE = 128 << 20, 0.5  # of the resident memory
_FREE_LOOK_SECONDS = 2.0
_CALM_SECONDS = 60  # for which a rise of young objects is taken for garbage, once it was found to be that
_GARBAGE_RATE = 2 * LEAST_BYTES / _CALM_SECONDS  # live objects that grow more slowly make no finding
_MOST_TIMERS = 400
_PATHS = 1


def rises(history: Sequence[Vitals], name: str, least: float = 1) -> Rise | None:
    rise = steady_rise(series(history, name))
    return rise if rise and rise.gain >= least else None


def heap_rises(history: Sequence[Vitals]) -> Rise | None:
    """Until a collection has run, what leaks is still among the young objects."""
    return rises(history, "old_heap", LEAST_BYTES) or rises(history, "heap", LEAST_BYTES)


def is_memory_tight(vitals: Sequence[Vitals], limits: Limits) -> bool:
    room, heap = limits.memory, min((it.heap + (it.holes or 0) for it in vitals if it.heap is not None), default=0)
    return bool(
        (room and room.size <= (1 - NEARLY_FULL) * room.total) or (limits.heap and heap >= NEARLY_FULL * limits.heap)
    )


class HoldingsReader:
    """Its methods run on the report's thread."""

    def __init__(
        self, target: Target, clr: ClrRuntime | None, pool: ThreadPool | None, most_objects: int, share: float
    ) -> None:
        """A heap is searched from its roots if it has at most so many objects. `share` is of our own time."""
        self._most_objects = most_objects
        self._target = target
        self._clr = clr
        self._pool = pool
        self._pace = Pace(0, share, _FREE_LOOK_SECONDS)
        self._calm_until = 0.0
        self._before: Accounts | None = None
        self._accounts: Accounts | None = None
        self._growth: Growth | None = None
        self._descriptors = Descriptors(target.process).by_kind()

    def wants_first_look(self, history: Sequence[Vitals]) -> bool:
        is_due = self._clr is not None and self._before is None and self._pace.is_due
        return is_due and _memory_rises(history) and not self._is_calm(history)

    def first_look(self) -> None:
        from dotnet_bpf.heap.resident.growth import look

        with self._pace.working():
            self._before = look(self._target.process, self._clr, most_objects=self._most_objects).accounts

    def take(self, vitals: Sequence[Vitals], history: Sequence[Vitals], limits: Limits, *, is_short: bool) -> Holdings:
        """`is_short` tells of other signs that memory has run out."""
        self._read_memory(history, is_notable=is_short or is_memory_tight(vitals, limits) or _may_waste(vitals))
        found = Holdings(self._accounts, self._growth)
        is_full = vitals[-1].descriptors >= NEARLY_FULL * (limits.descriptors or math.inf)
        if is_full or rises(history, "descriptors"):
            before, self._descriptors = self._descriptors, Descriptors(self._target.process).by_kind()
            found = found._replace(descriptors=self._descriptors, descriptors_before=before)
        with contextlib.suppress(FormatError):
            if self._clr and rises(history, "timers"):
                found = found._replace(timers=self._callbacks(self._clr))
        if self._clr and rises(history, "assemblies"):
            names = (re.sub(r"[\da-f-]*\d[\da-f-]*", "", each.name) for each in self._clr.loader.modules() or ())
            found = found._replace(assemblies=Counter(names))
        return found

    def _read_memory(self, history: Sequence[Vitals], *, is_notable: bool) -> None:
        """If a look cannot be afforded yet, the last one stands."""
        before = self._before if _memory_rises(history) else None
        if self._is_calm(history) and not is_notable:
            self._before = before
        elif not (before or is_notable):
            self._before = self._accounts = self._growth = None
        elif self._pace.is_due or self._accounts is None:
            from dotnet_bpf.heap.resident.growth import growth_between, look

            with self._pace.working():
                after = look(
                    self._target.process, self._clr, most_objects=self._most_objects if before else 0, is_last=True
                )
                self._accounts, self._growth = after.accounts, before and growth_between(before, after, _PATHS)
            self._before = after.accounts if before else None
            if self._growth and self._growth.live_bytes is not None:
                is_garbage = self._growth.live_bytes < _GARBAGE_RATE * self._growth.live_seconds
                self._calm_until = time.monotonic() + _CALM_SECONDS if is_garbage else 0

    def _is_calm(self, history: Sequence[Vitals]) -> bool:
        is_young = not any(rises(history, name, 2 * LEAST_BYTES) for name in ("old_heap", "native"))
        return is_young and time.monotonic() < self._calm_until

    def _callbacks(self, clr: ClrRuntime) -> Counter[Stack]:
        """A System.Timers.Timer has the runtime's own callback, so its handler stands for that."""

        def read() -> Counter[int]:
            assert self._pool
            callbacks = (_handler_of(timer.field("_timerCallback")) for timer in self._pool.some_timers(_MOST_TIMERS))
            return Counter(each.number("_methodPtrAux") or each.number("_methodPtr") for each in callbacks)

        found: Counter[Stack] = Counter()
        for address, count in clr.gc.between_collections(read, 0.5).items():
            slot = instructions.precode_slot(clr.memory.read_some(address, 16), address)
            method = clr.types.method(clr.memory.word(slot)) if slot else None
            frame = (
                Frame(method.qualified_name, FrameKind.JIT, method.assembly)
                if method
                else self._target.symbolizer.frame(address)
            )
            found[frame,] += count
        return found


def _memory_rises(history: Sequence[Vitals]) -> bool:
    return bool(heap_rises(history) or rises(history, "native", LEAST_BYTES))


def _handler_of(callback: ClrObject) -> ClrObject:
    owner = callback.field("_target")
    return (owner.type.has_field("_onIntervalElapsed") and owner.field("_onIntervalElapsed")) or callback


def _may_waste(vitals: Sequence[Vitals]) -> bool:
    """Whether holes or native memory were most of its memory all the time."""
    return all(
        max(it.holes or 0, it.native or 0) >= max(LEAST_WASTE, WASTED_SHARE * it.resident)
        for it in [each for each in vitals if each.heap is not None] or vitals
    )
