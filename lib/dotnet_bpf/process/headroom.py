"""How much memory a process has, and how much more it may take before something kills it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dotnet_bpf.process.live import Process


class Headroom(NamedTuple):
    size: int
    limit: str  # what sets it, for a message


class _Controller(NamedTuple):
    limit: str
    usage: str
    reclaimable: str  # in memory.stat


_VERSION_2 = _Controller("memory.max", "memory.current", "inactive_file")
_VERSION_1 = _Controller("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def private_bytes(process: Process) -> int:
    """Its anonymous memory, resident or swapped out. Every object's header lies in that."""
    status = _numbers(Path(f"/proc/{process.pid}/status"))
    return (status.get("RssAnon", 0) + status.get("VmSwap", 0)) << 10


def headroom(process: Process) -> Headroom:
    """The least that the machine and any of the process's cgroups have left."""
    found = [Headroom(_numbers(Path("/proc/meminfo"))["MemAvailable"] << 10, "the machine's memory")]
    for folder, controller in _cgroups(process):
        with contextlib.suppress(OSError, ValueError):  # it has no memory controller, or the limit is "max"
            limit, usage = (int((folder / name).read_text()) for name in (controller.limit, controller.usage))
            usage -= _numbers(folder / "memory.stat").get(controller.reclaimable, 0)
            found.append(Headroom(max(0, limit - usage), f"its memory limit of {limit >> 20:,} MiB"))
    return min(found)


def _cgroups(process: Process) -> Iterator[tuple[Path, _Controller]]:
    """The folders of its cgroup and of those above that, as far as they are mounted here."""
    mounts = [row.split() for row in _lines(Path("/proc/self/mountinfo"))]
    for row in _lines(Path(f"/proc/{process.pid}/cgroup")):
        _, controllers, path = row.split(":", 2)
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            version_1 = kind == "cgroup" and all("memory" in names.split(",") for names in (controllers, options))
            if version_1 or (kind == "cgroup2" and not controllers):
                for group in (Path(path), *Path(path).parents):
                    if group.is_relative_to(root) and ".." not in group.parts:
                        yield mount_point / group.relative_to(root), _VERSION_1 if version_1 else _VERSION_2


def _numbers(path: Path) -> dict[str, int]:
    rows = (row.split() for row in _lines(path))
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").split("\n")[:-1]
    except OSError:
        return []
