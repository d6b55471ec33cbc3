"""Takes a heap snapshot of a live CoreCLR process, through EventPipe."""

from __future__ import annotations

import select
import time
from collections.abc import Callable

from dotnet_bpf.errors import Error
from dotnet_bpf.formats.nettrace.clr_events import RUNTIME
from dotnet_bpf.formats.nettrace.heap_events import KEYWORDS
from dotnet_bpf.heap.capture.coreclr.dump import EVENTS, HeapDump
from dotnet_bpf.heap.snapshot import IncompleteSnapshot, Origin, Taken
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.runtime.detect import Runtime
from dotnet_bpf.runtime.eventpipe.session import Provider, Session
from dotnet_bpf.runtime.eventpipe.shared import EventSessions
from dotnet_bpf.symbols.managed.type_names import TypeNames

BUFFER_RATIO = 2  # the events for a heap, at most, to its size: 44 bytes for an object of 24 with one reference
_FIRST_TO_COLLECT_ONCE = 10
_QUIET_SECONDS = 3.0  # after which the rest of the events counts as dropped
_DYING_SECONDS = 1.0
_POLL_SECONDS = 0.02


def record(
    process: Process, runtime: Runtime, clr: ClrRuntime | None, name: str, buffer_mb: int, timeout: float
) -> Callable[[], Taken]:
    """The runtime walks the heap before it answers, so its buffer has to hold every event at once.

    The function that it returns makes the snapshot of the events, which takes most of our memory.
    """
    origin = Origin(name, process.pid, time.time_ns())
    dump = HeapDump()
    heap = clr.heap() if clr and having(clr, Feature.FIELDS) else None
    wanted = {(RUNTIME, event) for event in EVENTS}
    providers = [Provider(RUNTIME, KEYWORDS)]
    session = EventSessions(process, clr).session(
        providers,
        dump.take,
        check_headroom=False,  # the caller has, unless the user forces it
        wanted=wanted,
        buffer_mb=buffer_mb,
        stacks=False,
    )
    try:
        session.start(timeout)
        _wait_for_walk(session, dump)
        # It comes first, since before .NET 10 the end of the session collects again, which may move the objects.
        if heap:
            dump.find_fields(heap)
        stopping_ns = time.monotonic_ns()
        session.stop(timeout)
        second_pause_ns = time.monotonic_ns() - stopping_ns if runtime.major < _FIRST_TO_COLLECT_ONCE else 0
    except Error:
        if not _has_ended(process):
            raise
        raise IncompleteSnapshot(f"process {process.pid} ended") from None
    finally:
        session.abort()
    pause_ns = _checked_pause(process, session, dump, buffer_mb)
    names = TypeNames(heap.names if heap else None)
    return lambda: Taken(dump.snapshot(origin, names.name), pause_ns, second_pause_ns)


def _wait_for_walk(session: Session, dump: HeapDump) -> None:
    seen, since = 0, time.monotonic()
    while session.running and dump.pause_ns is None and time.monotonic() - since < _QUIET_SECONDS:
        time.sleep(_POLL_SECONDS)
        if dump.events != seen:
            seen, since = dump.events, time.monotonic()


def _has_ended(process: Process) -> bool:
    """A dying process closes its sockets a moment before it counts as gone."""
    return bool(select.select([process], [], [], _DYING_SECONDS)[0])


def _checked_pause(process: Process, session: Session, dump: HeapDump, buffer_mb: int) -> int:
    if session.error:
        raise IncompleteSnapshot(str(session.error))
    if session.lost:
        cause = f"the runtime's buffer of {buffer_mb:,} MiB was full, and it dropped {session.lost:,} events"
        raise IncompleteSnapshot(cause, "Give a larger --buffer.")
    if not session.complete:
        raise IncompleteSnapshot(f"process {process.pid} {'ended' if _has_ended(process) else 'stopped sending it'}")
    if dump.pause_ns is None:
        raise IncompleteSnapshot("the runtime did not walk its heap, as happens while it starts or shuts down")
    return dump.pause_ns
