"""Keeping our own memory from killing a process that shares a limit with us, as under `kubectl exec`."""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Iterable, Iterator
from pathlib import Path

from dotnet_bpf.errors import Error
from dotnet_bpf.process.limits.cgroups import read_numbers
from dotnet_bpf.process.limits.headroom import cgroup_limits, dies_with_us, status_bytes
from dotnet_bpf.process.live import Process

OUTSIDE_HINT = "Run this command outside its cgroup, such as on the host or with `kubectl debug node/NAME`"
TRACING_MB = 160  # what a profile or a probe adds after its start, if it has to compile its BPF program
MARGIN_BYTES = 16 << 20  # left to the others for their own growth


def require_room_beside(process: Process, needed_mb: int, other_hint: str = "") -> bool:
    """Tells whether we share a limit with the process. Raises Error if that leaves us less than this."""
    shared = [room for room in cgroup_limits(process.pid) if room.shared]
    for room in shared:
        if room.size < needed_mb << 20:
            raise Error(
                f"this command could push process {process.pid} past {room.limit}, which the two share: it needs "
                f"{needed_mb:,} MiB, and {room.size >> 20:,} MiB are left. {OUTSIDE_HINT}{other_hint}."
            )
    return bool(shared)


def volunteer_for_oom_kill(pids: Iterable[int]) -> None:
    """Makes the kernel pick us if memory runs out after all, unless one of these processes would die with us."""
    if not any(map(dies_with_us, pids)):
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def has_room_for(size: int) -> bool:
    """Whether we can take so many bytes more, and leave the machine and our cgroups a margin."""
    available = read_numbers(Path("/proc/meminfo"))["MemAvailable"] << 10
    return size + MARGIN_BYTES <= min([available, *(it.size for it in cgroup_limits(os.getpid()) if it.total)])


@contextlib.contextmanager
def within_own_limits(reserved_bytes: int = 0) -> Iterator[None]:
    """In the block, an allocation that our cgroups have no room for raises MemoryError, and so kills nobody."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if room := min((each for each in cgroup_limits(os.getpid()) if each.total), default=None):
        most = status_bytes(os.getpid(), "VmData") + max(0, room.size - reserved_bytes - MARGIN_BYTES)
        if before[0] == resource.RLIM_INFINITY or most < before[0]:
            resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
