"""The async calls that are pending, as chains of awaiters. A box is the object that holds a suspended call."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import Counter
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats import fsharp
from dotnet_bpf.model import TRUNCATED_FRAME, Diagnostic, Frame, WarningCode
from dotnet_bpf.model.routes import NO_ROUTE
from dotnet_bpf.probe.latency.await_frames import AwaitFrames
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.runtime.libraries import kestrel, tasks
from dotnet_bpf.runtime.libraries.fields import LibraryField
from dotnet_bpf.runtime.libraries.kestrel import KESTREL_LOOP
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import PendingCall
from dotnet_bpf.threads.task_scan import TaskScan

MAX_CHAIN = 600

_ATTEMPTS, _RETRY_SECONDS = 5, 1.0  # no new attempt begins after that long
_MAX_HOPS = 16  # from a box to its awaiter's
_BATCH = 4096  # candidates whose pages are held at once
_DATA_WORDS = 16  # of an F# state machine's data, in which the builder comes after the result
_COMPLETED = 0x1600000  # among a task's flags: it ran to its end, faulted or was cancelled
_LINKS = {link.owner: link for link in (*tasks.LINKS, tasks.POOLED_LINK, tasks.SEVERAL_AWAITERS)}


class _Call(NamedTuple):
    frame: Frame
    awaiter: int  # its box, or 0
    route: str  # if it is the loop of a connection
    awaited: str


class PendingCalls:
    """A search of the heap, while the program and its GC go on."""

    def __init__(self, target: Target, clr: ClrRuntime) -> None:
        self.lasting: set[PendingCall] = set()  # of the last search: those whose own box the one before met too
        self._boxes: set[tuple[int, PendingCall]] = set()
        self._target = target
        self._clr = clr
        self._heap = clr.heap()
        self._link_of = functools.cache(_link_of)
        self._frame = AwaitFrames(target, clr).frame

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
            chains = _chains(self._calls(list(scan.candidates())))
            is_sound = before is not None and before == collector.token()
            if is_sound or not collector.is_readable or time.monotonic() > deadline:
                break
        earlier, self._boxes = self._boxes, set(chains.items())
        self.lasting = {chain for _, chain in earlier & self._boxes}
        found = []
        if not is_sound:
            moved = "the GC ran" if collector.is_readable else "the GC may have run"
            found.append(_warning(f"{moved} during the search, so pending async calls may be missing or miscounted"))
        if tasks.uses_runtime_async(self._clr):
            found.append(_warning("the pending calls of methods that are compiled as runtime-async are not listed"))
        if scan.swapped_bytes:
            found.append(_warning(f"{scan.swapped_bytes >> 10:,} KiB are swapped out, and were not searched for calls"))
        return Counter(chains.values()), found

    def _calls(self, candidates: list[int]) -> dict[int, _Call]:
        calls: dict[int, _Call] = {}
        pending = [box for box in self._heap.objects(candidates) if "AsyncStateMachineBox`" in box.type.name]
        seen = {box.address for box in pending}
        while pending:
            with reading_pages_once():
                for box in [pending.pop() for _ in range(min(_BATCH, len(pending)))]:
                    with contextlib.suppress(FormatError):
                        machine, state = self._suspended_machine(box)
                        awaiter, awaited = self._awaiter(box, machine), _awaited(machine)
                        frame = self._frame(machine.type, state)
                        calls[box.address] = _Call(
                            frame, awaiter.address, _route(machine), _primitive(awaited.type.full_name)
                        )
                        for other in (awaiter, awaited):  # it may be a pooled box, which the search cannot find
                            if other.address not in seen and other.type.has_field(tasks.MACHINE_IN_BOX):
                                seen.add(other.address)
                                pending.append(other)
        return calls

    def _suspended_machine(self, box: ClrObject) -> tuple[ClrObject, int]:
        """A box's state machine and its state. Raises FormatError for a running call, and a moved box's old copy."""
        if not box.type.arguments:
            raise FormatError("a box has no state machine")
        declared = box.type.arguments[-1]
        if declared.is_struct:
            machine = ClrObject(self._heap, box.address + box.type.offset(tasks.MACHINE_IN_BOX), declared)
        else:  # as in a debug build
            machine = box.field(tasks.MACHINE_IN_BOX)
        is_fsharp = machine.type.has_field(fsharp.STATE_FIELD)
        builder = machine.type.fields.get(fsharp.DATA_FIELD if is_fsharp else tasks.BUILDER_FIELD)
        words = self._heap.memory.words(
            machine.address + (builder.offset if builder else 0), _DATA_WORDS if is_fsharp else 2
        )
        if box.address not in words:
            raise FormatError("a state machine does not lead back to its box")
        state = machine.number(fsharp.STATE_FIELD if is_fsharp else tasks.STATE_FIELD)
        if state < 0 or (is_fsharp and not _awaited(machine)):  # F# keeps the state while it runs
            raise FormatError("a call is not suspended")
        return machine, state

    def _awaiter(self, box: ClrObject, machine: ClrObject) -> ClrObject:
        """The box of the call that awaits this one, or a null. Of several, the first."""
        current = box
        with contextlib.suppress(FormatError):
            if tasks.PROMISE_FIELD in machine.type.fields:
                current = machine.field(tasks.PROMISE_FIELD, tasks.AWAITER_IN_SOURCE)
                if current.type.has_field(tasks.MACHINE_IN_BOX):
                    return current
            for _ in range(_MAX_HOPS):
                if not (link := self._link_of(current.type)) or not (current := link.of(current)):
                    break
                if link is tasks.SEVERAL_AWAITERS:
                    current = self._heap.object(next(filter(None, current.references()), 0))
                if tasks.MACHINE_IN_BOX in current.type.fields:
                    return current
        return self._heap.object(0)


def _link_of(holder: ClrType) -> LibraryField | None:
    return next((_LINKS[each.name] for each in holder.lineage if each.name in _LINKS), None)


def _awaited(machine: ClrObject) -> ClrObject:
    """The task or the source that a suspended call awaits, which is the first word of its awaiter."""
    is_fsharp = machine.type.has_field(fsharp.STATE_FIELD)
    prefix = fsharp.AWAITER_FIELDS if is_fsharp else tasks.AWAITER_FIELDS
    awaiters = (machine.field(name) for name in machine.type.fields if name.startswith(prefix))
    # F# keeps the awaiters that it is done with.
    pending = (each for each in awaiters if each.type.name and not (is_fsharp and _is_completed(each)))
    return next(pending, machine.heap.object(0))


def _is_completed(awaited: ClrObject) -> bool:
    flags = tasks.STATE_FLAGS.name
    return awaited.type.has_field(flags) and bool(awaited.number(flags) & _COMPLETED)


@functools.lru_cache(maxsize=1024)
def _primitive(type_name: str) -> str:
    if type_name.startswith("System.Threading.Channels.") and type_name.endswith("VoidResult]"):
        return "channel write"
    return next((name for part, name in tasks.PRIMITIVES.items() if part in type_name.partition("[")[0]), "")


def _route(machine: ClrObject) -> str:
    """Empty unless it is the loop of a connection."""
    with contextlib.suppress(FormatError):
        if KESTREL_LOOP.fullmatch(machine.type.name):
            connection = machine.field(tasks.THIS_FIELD)
            return str(kestrel.route_of(connection)) if kestrel.ENDPOINT.of(connection) else NO_ROUTE
    return ""


def _chains(calls: dict[int, _Call]) -> dict[int, PendingCall]:
    """The chains of awaiters, by the box of each call that awaits no other call."""
    chains, shared = {}, dict[PendingCall, PendingCall]()
    for first in calls.keys() - {call.awaiter for call in calls.values()}:
        frames: list[Frame] = []
        box, route, awaited = first, "", calls[first].awaited
        while box in calls and len(frames) < MAX_CHAIN:
            frames.append(calls[box].frame)
            route, box = route or calls[box].route, calls[box].awaiter
        chain = PendingCall((*frames, TRUNCATED_FRAME) if box in calls else tuple(frames), awaited, route)
        chains[first] = shared.setdefault(chain, chain)
    return chains


def _warning(message: str) -> Diagnostic:
    return Diagnostic(WarningCode.AWAITS_INCOMPLETE, message)
