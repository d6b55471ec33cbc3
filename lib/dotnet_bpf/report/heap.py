"""A heap snapshot's types, holders and changes as tables, as JSON, and as a profile for the flame graph."""

from __future__ import annotations

import dataclasses
import json
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.heap.rows import Change, Holder, TypeRow
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Unit
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.table import columns
from dotnet_bpf.report.text import percent, printable
from dotnet_bpf.report.units import amount

if TYPE_CHECKING:
    from dotnet_bpf.heap.snapshot import Snapshot

SHOWN_PATHS = 5


def totals(snapshot: Snapshot) -> dict[str, object]:
    return {**snapshot.origin._asdict(), "objects": len(snapshot.sizes), "bytes": int(snapshot.sizes.sum())}


def json_line(**fields: object) -> str:
    return json.dumps(fields, default=dataclasses.asdict)


def heading(snapshot: Snapshot) -> str:
    """`Shop (pid 12): 1,009 objects, 12.50 MiB, at 2026-01-01 12:00:00 UTC`."""
    process, pid, time_ns = snapshot.origin
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time_ns // 10**9))
    size = _bytes(int(snapshot.sizes.sum()))
    return f"{printable(process)} (pid {pid}): {len(snapshot.sizes):,} objects, {size}, at {when}"


def types_table(rows: Sequence[TypeRow], style: Style) -> str:
    def section(title: str, ordered: Sequence[TypeRow]) -> str:
        cells = [
            (f"{row.count:,}", _bytes(row.bytes), _bytes(row.retained), printable(row.name))
            for row in ordered[: style.top]
        ]
        return columns(f"{title}{_of(cells, rows)}", ("COUNT", "BYTES", "RETAINED", "TYPE"), cells, style)

    by_retained = sorted(rows, key=lambda row: -row.retained)
    sections = [
        section("Types, by their own bytes", rows),
        section("Types, by the bytes that they retain", by_retained),
    ]
    sections += (
        _path(f"Shortest path to the most bytes of {printable(row.name)}", (*row.root_path, row.name))
        for row in rows[: min(style.top, SHOWN_PATHS)]
    )
    return "\n\n".join(sections)


def holders_table(row: TypeRow, holders: Sequence[Holder], style: Style) -> str:
    sections = [f"{printable(row.name)}: {_objects(row.count)}, {_bytes(row.bytes)}, retaining {_bytes(row.retained)}"]
    for group in holders[: style.top]:
        title = f"{_objects(group.count)}, {_bytes(group.bytes)} ({percent(group.bytes, row.bytes)}), held by"
        sections.append(_path(title, group.root_path))
    if rest := holders[style.top :]:
        sections.append(f"... and {_objects(sum(group.count for group in rest))} on {len(rest):,} more paths")
    return "\n\n".join(sections)


def changes_table(rows: Sequence[Change], style: Style) -> str:
    def section(title: str, ordered: Sequence[Change]) -> str:
        cells = [
            (f"{r.count_change:+,}", _signed(r.bytes_change), f"{r.count:,}", _bytes(r.bytes), printable(r.name))
            for r in ordered[: style.top]
        ]
        return columns(f"{title}{_of(cells, ordered)}", ("+COUNT", "+BYTES", "COUNT", "BYTES", "TYPE"), cells, style)

    grown = [row for row in rows if row.bytes_change >= 0]
    shrunk = [row for row in reversed(rows) if row.bytes_change < 0]
    sections = [section(title, part) for title, part in (("Grew", grown), ("Shrank", shrunk)) if part]
    sections += (
        _path(f"Path on which {printable(row.name)} grew most", (*row.root_path, row.name))
        for row in grown[: min(style.top, SHOWN_PATHS)]
        if row.root_path
    )
    return "\n\n".join(sections) or "No type changed."


def retention_profile(snapshot: Snapshot, retention: Iterable[tuple[tuple[str, ...], int]]) -> Profile:
    """Each frame is a type, as wide as what its objects there keep alive."""
    process, pid, time_ns = snapshot.origin
    stacks = {tuple(Frame(name, FrameKind.LABEL) for name in reversed(path)): size for path, size in retention}
    return Profile(Recording("retained memory", Unit.BYTES, process, pid, time_ns), stacks)


def _path(title: str, names: Sequence[str]) -> str:
    root, *types = map(printable, names)
    return "\n".join([title, f"    {root}", *(f"    -> {name}" for name in types)])


def _of(shown: Sequence[object], whole: Sequence[object]) -> str:
    return f" (the first {len(shown):,} of {len(whole):,})" if len(shown) < len(whole) else ""


def _objects(count: int) -> str:
    return "1 object" if count == 1 else f"{count:,} objects"


def _bytes(size: int) -> str:
    return amount(size, Unit.BYTES)


def _signed(size: int) -> str:
    return f"+{_bytes(size)}" if size > 0 else _bytes(size)
