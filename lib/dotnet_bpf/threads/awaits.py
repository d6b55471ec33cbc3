"""The async calls that are pending, as chains of awaiters."""

from __future__ import annotations

import time
from collections import Counter, defaultdict

import numpy as np

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import TRUNCATED_FRAME, Diagnostic, WarningCode
from dotnet_bpf.probe.latency.await_frames import AwaitFrames
from dotnet_bpf.runtime.coreclr.instances import Numbers, places_by_value
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries import tasks
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.boxes import BoxReader, Suspended, places_in
from dotnet_bpf.threads.dump import PendingCall
from dotnet_bpf.threads.task_scan import TaskScan

MAX_CHAIN = 600

_ATTEMPTS, _RETRY_SECONDS = 5, 1.0  # no new attempt begins after that long
_NONE = np.empty(0, np.int64)


class PendingCalls:
    """A search of the heap, while the program and its GC go on."""

    def __init__(self, target: Target, clr: ClrRuntime) -> None:
        self.lasting: set[PendingCall] = set()  # of the last search: those whose own box the one before met too
        self._boxes: dict[PendingCall, Numbers] = {}
        self._target = target
        self._clr = clr
        self._reader = BoxReader(clr.heap(), AwaitFrames(target, clr).frame)

    def find(self) -> tuple[Counter[PendingCall], list[Diagnostic]]:
        """The chains. A collection may move a box to where the search has been, so then it is repeated."""
        try:
            flags_at = tasks.STATE_FLAGS.offset_in(self._clr)
        except FormatError:
            return Counter(), [_warning("pending async calls are left out: the runtime's tasks cannot be read")]
        if not flags_at:  # the program has never made a task, if its types can be read at all
            is_readable = self._clr.definitions(CORE_LIBRARY)
            return Counter(), [] if is_readable else [_warning("pending async calls are left out: no type can be read")]
        collector, deadline = self._clr.gc, time.monotonic() + _RETRY_SECONDS
        for _ in range(_ATTEMPTS):
            before, scan = collector.token(), TaskScan(self._target.process, flags_at)
            chains = _chains(self._reader.calls(np.concatenate([_NONE, *scan.candidates()])))
            is_sound = before is not None and before == collector.token()
            if is_sound or not collector.is_readable or time.monotonic() > deadline:
                break
        earlier, self._boxes = self._boxes, chains
        self.lasting = {it for it in chains.keys() & earlier.keys() if places_in(earlier[it], chains[it]).max() >= 0}
        found = []
        if not is_sound:
            moved = "the GC ran" if collector.is_readable else "the GC may have run"
            found.append(_warning(f"{moved} during the search, so pending async calls may be missing or miscounted"))
        if tasks.uses_runtime_async(self._clr):
            found.append(_warning("the pending calls of methods that are compiled as runtime-async are not listed"))
        if scan.swapped_bytes:
            found.append(_warning(f"{scan.swapped_bytes >> 10:,} KiB are swapped out, and were not searched for calls"))
        return Counter({chain: len(boxes) for chain, boxes in chains.items()}), found


def _chains(calls: list[Suspended]) -> dict[PendingCall, Numbers]:
    """The chains of awaiters. Each has the sorted boxes of its first calls, which await no other call."""
    if not calls:
        return {}
    numbers: dict[PendingCall, int] = {}
    links = [numbers.setdefault(PendingCall((it.frame,), it.awaited, it.route), len(numbers)) for it in calls]
    link_with, boxes = list(numbers), np.concatenate([it.boxes for it in calls])
    order = np.argsort(boxes)
    boxes, link_at = boxes[order], np.repeat(links, [len(it.boxes) for it in calls])[order]
    awaiter_at = places_in(boxes, np.concatenate([it.awaiters for it in calls])[order])
    is_first = np.ones(len(boxes), bool)
    is_first[awaiter_at[awaiter_at >= 0]] = False
    chains = defaultdict[PendingCall, list[Numbers]](list)
    # Calls are followed together for as long as their chains are the same.
    pending = [(PendingCall((), "", ""), boxes[is_first], np.flatnonzero(is_first))]
    while pending:
        (frames, awaited, route), firsts, reached = pending.pop()
        for number, places in places_by_value(np.where(reached < 0, -1, link_at[reached])):
            if number < 0 or len(frames) == MAX_CHAIN:
                ending = () if number < 0 else (TRUNCATED_FRAME,)
                chains[PendingCall(frames + ending, awaited, route)].append(firsts[places])
            else:
                link = link_with[number]
                longer = PendingCall(frames + link.stack, awaited if frames else link.awaited, route or link.route)
                pending.append((longer, firsts[places], awaiter_at[reached[places]]))
    return {chain: np.sort(np.concatenate(parts)) for chain, parts in chains.items()}


def _warning(message: str) -> Diagnostic:
    return Diagnostic(WarningCode.AWAITS_INCOMPLETE, message)
