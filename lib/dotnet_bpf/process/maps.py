"""The text of /proc/PID/maps."""

from __future__ import annotations

import os

from dotnet_bpf.model import Mapping

_DELETED = " (deleted)"


def parse_maps(data: bytes) -> list[Mapping]:
    return [_parse_row(row) for row in os.fsdecode(data).split("\n") if row]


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
