"""A heap snapshot's types, holders and changes as tables, as JSON, and as a profile for the flame graph."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence

from dotnet_bpf.heap.rows import Change, Holder, TypeRow
from dotnet_bpf.heap.snapshot import Snapshot
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Unit
from dotnet_bpf.model.units import amount, percent
from dotnet_bpf.report.flamegraph.subjects import RETAINED_MEMORY
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import columns
from dotnet_bpf.report.text import printable

SHOWN_PATHS = 5
Holders = dict[str, list[Holder]]  # by type name


def types_json(snapshot: Snapshot, rows: Sequence[TypeRow], holders: Holders | None) -> bytes:
    types = [vars(row) | ({"holders": holders[row.name]} if holders else {}) for row in rows]
    return _json({**_totals(snapshot), "types": types})


def changes_json(before: Snapshot, after: Snapshot, rows: Sequence[Change]) -> bytes:
    return _json({"before": _totals(before), "after": _totals(after), "types": rows})


def types_text(snapshot: Snapshot, rows: Sequence[TypeRow], holders: Holders | None, style: Style) -> bytes:
    sections = [_heading(snapshot), _types_table("Types, by their own bytes", rows, style)]
    if holders:
        for name in dict.fromkeys(row.name for row in rows[: style.top]):
            sections += _holder_paths(name, holders[name], style)
        return _text(sections)
    by_retained = sorted(rows, key=lambda row: -row.retained)
    sections.append(_types_table("Types, by the bytes that they retain", by_retained, style))
    for row in rows[: min(style.top, SHOWN_PATHS)]:
        sections.append(_path(f"Main root path of {row.name}", row.root_path))
    return _text(sections)


def changes_text(before: Snapshot, after: Snapshot, rows: Sequence[Change], style: Style) -> bytes:
    sections = [f"Before: {_heading(before)}\nAfter:  {_heading(after)}"]
    grown = [row for row in rows if row.bytes_change >= 0]
    shrunk = [row for row in reversed(rows) if row.bytes_change < 0]
    sections += (_changes_table(title, part, style) for title, part in (("Grew", grown), ("Shrank", shrunk)) if part)
    for row in grown[: min(style.top, SHOWN_PATHS)]:
        if row.root_path:
            sections.append(_path(f"{row.name} grew most under", row.root_path))
    return _text(sections if rows else [*sections, "No type changed."])


def totals_line(snapshot: Snapshot) -> str:
    references = len(snapshot.references.targets)
    return f"Analysed {_size(snapshot)}, {len(snapshot.type_names):,} types and {references:,} references."


def retention_profile(snapshot: Snapshot, retention: Iterable[tuple[tuple[str, ...], int]]) -> Profile:
    """Each frame is a type, as wide as what its objects there keep alive."""
    process, pid, time_ns = snapshot.origin
    stacks = {tuple(Frame(name, FrameKind.LABEL) for name in reversed(path)): size for path, size in retention}
    return Profile(Recording(RETAINED_MEMORY, Unit.BYTES, process, pid, time_ns), stacks)


def _types_table(title: str, rows: Sequence[TypeRow], style: Style) -> str:
    cells = [(f"{r.count:,}", _bytes(r.bytes), _bytes(r.retained), printable(r.name)) for r in rows[: style.top]]
    return columns(title + _share(cells, rows), ("COUNT", "BYTES", "RETAINED", "TYPE"), cells, style)


def _changes_table(title: str, rows: Sequence[Change], style: Style) -> str:
    cells = [
        (f"{r.count_change:+,}", _signed(r.bytes_change), f"{r.count:,}", _bytes(r.bytes), printable(r.name))
        for r in rows[: style.top]
    ]
    return columns(title + _share(cells, rows), ("+COUNT", "+BYTES", "COUNT", "BYTES", "TYPE"), cells, style)


def _holder_paths(name: str, groups: Sequence[Holder], style: Style) -> Iterable[str]:
    whole = sum(group.bytes for group in groups)
    for group in groups[: style.top]:
        title = f"{name}: {_objects(group.count)}, {_bytes(group.bytes)} ({percent(group.bytes, whole)}), held by"
        yield _path(title, group.root_path)
    if rest := groups[style.top :]:
        yield f"{printable(name)}: {_objects(sum(group.count for group in rest))} on other paths (raise --top)"


def _path(title: str, names: Sequence[str]) -> str:
    root, *types = map(printable, names)
    return "\n".join([printable(title), f"    {root}", *(f"    -> {name}" for name in types)])


def _heading(snapshot: Snapshot) -> str:
    process, pid, time_ns = snapshot.origin
    who = " ".join(filter(None, (printable(process), f"(pid {pid})" if pid else "")))  # a .gcdump may tell neither
    when = time.strftime(", at %Y-%m-%d %H:%M:%S UTC", time.gmtime(time_ns // 10**9)) if time_ns else ""
    return f"{who or 'Heap'}: {_size(snapshot)}{when}"


def _totals(snapshot: Snapshot) -> dict[str, object]:
    return {**snapshot.origin._asdict(), "objects": len(snapshot.sizes), "bytes": int(snapshot.sizes.sum())}


def _size(snapshot: Snapshot) -> str:
    return f"{_objects(len(snapshot.sizes))}, {_bytes(int(snapshot.sizes.sum()))}"


def _json(report: dict[str, object]) -> bytes:
    return _text([json.dumps(report, default=vars)])


def _text(sections: Sequence[str]) -> bytes:
    return ("\n\n".join(sections) + "\n").encode()


def _share(shown: Sequence[object], whole: Sequence[object]) -> str:
    return f" (the first {len(shown):,} of {len(whole):,})" if len(shown) < len(whole) else ""


def _objects(count: int) -> str:
    return "1 object" if count == 1 else f"{count:,} objects"


def _bytes(size: int) -> str:
    return amount(size, Unit.BYTES)


def _signed(size: int) -> str:
    return f"+{_bytes(size)}" if size > 0 else _bytes(size)
