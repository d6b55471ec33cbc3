"""What a rundown may cost its target. The runtime holds the JIT's locks while it writes an event for every method."""

from __future__ import annotations

import logging
import math
from enum import Enum, auto

from dotnet_bpf.process.limits.headroom import headroom
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.eventpipe.ipc import Unreachable

MAX_BUFFER_MB = 64  # the runtime takes it from the target's memory, but only as it fills

_MIN_BUFFER_MB = 4
_HEADROOM_SHARE = 4  # a target has been seen to grow by 1.6 times its buffer, and it has needs of its own
NEWBORN_SECONDS = 0.3  # such a process has compiled next to nothing
MAX_UNASKED_STALL_SECONDS = 0.1
_STALL_SECONDS_FOR_A_BODY = 0.3 / 10_000

_log = logging.getLogger(__name__)


def affordable_buffer_mb(process: Process, wanted_mb: int) -> int:
    """The size of an event buffer that leaves the target most of its headroom."""
    return max(1, min(wanted_mb, headroom(process).size // _HEADROOM_SHARE >> 20))


class Rundowns(Enum):
    """When a runtime may be asked for one."""

    NEVER = auto()
    IF_BRIEF = auto()
    ALWAYS = auto()


def predicted_stall(process: Process, clr: ClrRuntime | None) -> float:
    """In seconds, from the number of JIT bodies. It is infinite if that or their cost is not known."""
    heaps = clr.code.list() if clr and clr.layout.has_table else None
    if clr and heaps is not None:
        return _STALL_SECONDS_FOR_A_BODY * sum(len(clr.code.starts(heap)) for heap in heaps)
    return 0 if process.age < NEWBORN_SECONDS else math.inf


def plan_rundown(process: Process, clr: ClrRuntime | None, policy: Rundowns, purpose: str) -> int:
    """Says what it may cost, and returns the buffer's size. Raises `Unreachable` if it must not be asked for."""
    if policy is Rundowns.NEVER:
        raise Unreachable("that takes a rundown, which this command never asks for. dotnet-profile can.")
    stall = predicted_stall(process, clr)
    length = "an unknown time" if math.isinf(stall) else f"about {stall * 1000:,.0f} ms"
    if stall >= MAX_UNASKED_STALL_SECONDS and policy is not Rundowns.ALWAYS:
        raise Unreachable(
            f"that takes a rundown, which would stall the process's JIT for {length}. --rundown allows it."
        )
    buffer_mb = affordable_buffer_mb(process, MAX_BUFFER_MB)
    if buffer_mb < _MIN_BUFFER_MB:
        room = headroom(process)
        raise Unreachable(f"a rundown could push the process past {room.limit}: {room.left}.")
    if process.age > NEWBORN_SECONDS:
        _log.warning(
            "Asking process %d for a rundown, %s. That may stall its JIT for %s, and take a buffer of up to %d MiB "
            "from its memory.",
            process.pid,
            purpose,
            length,
            buffer_mb,
        )
    return buffer_mb
