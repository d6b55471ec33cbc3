"""How much memory a process has, and how much more it may take before something kills it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dotnet_bpf.process.cgroups import cgroup_folders, read_numbers
from dotnet_bpf.process.live import Process


class Headroom(NamedTuple):
    size: int
    limit: str  # what sets it, for a message
    shared: bool = False  # it is a cgroup's limit, and our own memory counts against it too
    total: int = 0  # the limit itself


class _Controller(NamedTuple):
    limit: str
    usage: str
    reclaimable: str  # in memory.stat
    events: str  # the file that counts OOM kills


_VERSION_2 = _Controller("memory.max", "memory.current", "inactive_file", "memory.events")
_VERSION_1 = _Controller("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "memory.oom_control")
_NO_LIMIT = 1 << 62  # and above, in version 1


def private_bytes(process: Process) -> int:
    """Its anonymous memory, resident or swapped out. Every object's header lies in that."""
    return status_bytes(process.pid, "RssAnon", "VmSwap")


def status_bytes(pid: int, *fields: str) -> int:
    status = read_numbers(Path(f"/proc/{pid}/status"))
    return sum(status.get(field, 0) for field in fields) << 10


def headroom(process: Process) -> Headroom:
    """The least that the machine and any of the process's cgroups have left."""
    return min(all_limits(process))


def all_limits(process: Process) -> list[Headroom]:
    memory = read_numbers(Path("/proc/meminfo"))
    machine = Headroom(memory["MemAvailable"] << 10, "the machine's memory", total=memory["MemTotal"] << 10)
    return [machine, *cgroup_limits(process.pid)]


def cgroup_limits(pid: int) -> Iterator[Headroom]:
    for folder, controller in _cgroups(pid):
        with contextlib.suppress(OSError, ValueError):  # it has no memory controller, or the limit is "max"
            limit, usage = (int((folder / name).read_text()) for name in (controller.limit, controller.usage))
            if limit < _NO_LIMIT:
                usage -= read_numbers(folder / "memory.stat").get(controller.reclaimable, 0)
                shared = (folder, controller) in _cgroups(os.getpid())
                yield Headroom(max(0, limit - usage), f"its memory limit of {limit >> 20:,} MiB", shared, limit)


class OomKills:
    """The count of out-of-memory kills in a process's cgroup, and in the one above, which outlasts a container."""

    def __init__(self, pid: int) -> None:
        files = (folder / controller.events for folder, controller in _cgroups(pid))
        self._before = {
            file: read_numbers(file).get("oom_kill", 0) for file in islice(filter(os.path.exists, files), 2)
        }

    def rose(self) -> bool:
        counts = ((read_numbers(file).get("oom_kill"), before) for file, before in self._before.items())
        return next((now > before for now, before in counts if now is not None), False)


def _cgroups(pid: int) -> Iterator[tuple[Path, _Controller]]:
    return ((folder, _VERSION_1 if version == 1 else _VERSION_2) for folder, version in cgroup_folders(pid, "memory"))
