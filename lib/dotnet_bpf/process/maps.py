"""The text of /proc/PID/maps."""

from __future__ import annotations

import functools
import mmap
import os
import re
from pathlib import Path

from dotnet_bpf.model import Mapping
from dotnet_bpf.process.paths import descriptor_path

_DELETED = " (deleted)"
_MOST_KEPT_ROWS = 8192


def parse_maps(data: bytes) -> list[Mapping]:
    return [_parse_row(row) for row in os.fsdecode(data).split("\n") if row]


def parse_smaps(data: bytes) -> dict[Mapping, int]:
    """Each mapping, with its resident bytes."""
    rows = re.findall(r"(?m)^([0-9a-f]+-.*)\n(?:.*\n)*?Rss: +(\d+)", os.fsdecode(data))
    return {_parse_row(row): int(kibibytes) << 10 for row, kibibytes in rows}


def inode_when_mapped(descriptor: int) -> int | None:
    """The inode that a maps file shows for this file. On overlayfs before Linux 6.8, it need not be that of stat."""
    try:
        # No access is allowed, so a file that is cut short meanwhile cannot hurt us.
        with mmap.mmap(descriptor, 1, flags=mmap.MAP_PRIVATE, prot=0):
            rows = parse_maps(Path("/proc/self/maps").read_bytes())
    except (OSError, ValueError):
        return None
    path = os.readlink(descriptor_path(descriptor)).removesuffix(_DELETED)
    ours = (row for row in rows if (row.path, row.permissions, row.offset) == (path, "---p", 0))
    return next((row.inode for row in ours), None)


@functools.lru_cache(_MOST_KEPT_ROWS)  # a run reads the same maps again and again
def _parse_row(row: str) -> Mapping:
    span, permissions, offset, device, inode, *rest = row.split(None, 5)
    start, _, end = span.partition("-")
    major, _, minor = device.partition(":")
    path = rest[0] if rest else ""
    return Mapping(
        int(start, 16),
        int(end, 16),
        permissions,
        int(offset, 16),
        os.makedev(int(major, 16), int(minor, 16)),
        int(inode),
        path.removesuffix(_DELETED),
        path.endswith(_DELETED),
    )
