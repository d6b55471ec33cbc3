"""The folders of a process's cgroups, in version 1 and 2, and their small files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path


def cgroup_folders(pid: int, controller: str) -> Iterator[tuple[Path, int]]:
    """Those of its cgroup and of the ones above that, as far as they are mounted here, each with its version."""
    mounts = [row.split() for row in _lines(Path("/proc/self/mountinfo")) if " cgroup" in row]
    for row in _lines(Path(f"/proc/{pid}/cgroup")):
        _, controllers, path = row.split(":", 2)
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            version_1 = kind == "cgroup" and all(controller in names.split(",") for names in (controllers, options))
            if version_1 or (kind == "cgroup2" and not controllers):
                for group in (Path(path), *Path(path).parents):
                    if group.is_relative_to(root) and ".." not in group.parts:
                        yield mount_point / group.relative_to(root), 1 if version_1 else 2


def read_numbers(path: Path) -> dict[str, int]:
    """Of a file whose rows are a name and a number. It is empty if there is no such file."""
    rows = (row.split() for row in _lines(path))
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").split("\n")[:-1]
    except OSError:
        return []
