"""The report of dotnet-memory: the parts, the types, what grew, and what to do."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from dotnet_bpf.analysis.memory_advice import LEAST_GROWTH, MANY_PINS, PART_NAMES, Advice
from dotnet_bpf.heap.resident.results import Accounts, MemoryReport
from dotnet_bpf.model.units import byte_amount, counted, percent
from dotnet_bpf.process.limits.headroom import fullest_limit
from dotnet_bpf.report.heap.text import counts_table, growth_sections
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.summary import warning_fields
from dotnet_bpf.report.terminal.layout import table
from dotnet_bpf.report.text import printable, wrapped

_TEXT_WIDTH = 110
_MAX_GROWN = 5


def memory_text(report: MemoryReport, advice: Sequence[Advice], style: Style) -> str:
    accounts, growth = report.accounts, report.growth
    sections = ["\n".join(_heading(report)), _parts_table(report)]
    if growth and (grown := [row for row in growth.types if row.bytes_change > 0]):
        title = f"Live objects that grew in {growth.seconds:,.1f} s"
        sections += growth_sections(title, grown, style._replace(top=min(style.top, _MAX_GROWN)))
    elif accounts.types:
        sections.append(counts_table("Types on the heap, dead objects included", accounts.types, style))
    for number, each in enumerate(advice, 1):
        meaning = (
            each.meaning
            if growth
            else f"{byte_amount(getattr(accounts.parts, each.part))} is {PART_NAMES[each.part]}. {each.meaning}"
        )
        rows = wrapped(meaning, min(style.width or _TEXT_WIDTH, _TEXT_WIDTH) - 3)
        sections.append(f"{number}. " + "\n   ".join([*rows, f"Next: {printable(each.next)}"]))
    if not advice:
        sections.append(_all_clear(report))
    return "\n\n".join(sections) + "\n"


def memory_json(report: MemoryReport, advice: Sequence[Advice]) -> str:
    accounts, growth = report.accounts, report.growth
    document: dict[str, object] = {
        "process": report.process,
        "pid": report.pid,
        "resident_bytes": sum(accounts.parts),
        "limits": [{"limit": it.limit, "bytes": it.total, "left_bytes": it.size} for it in report.limits if it.total],
        "parts": accounts.parts._asdict(),
        "gc": accounts.gc and accounts.gc._asdict(),
        "malloc": accounts.malloc and accounts.malloc._asdict(),
        "assemblies": accounts.assemblies,
        "types": accounts.types,
        "advice": [each._asdict() for each in advice],
    }
    if growth:
        document["growth"] = growth._asdict() | {"parts": growth.parts._asdict()}
    return json.dumps(document | warning_fields(accounts.diagnostics), default=vars) + "\n"


def _heading(report: MemoryReport) -> Iterator[str]:
    gc, parts = report.accounts.gc, report.accounts.parts
    yield f"{printable(report.process)} (pid {report.pid}, {report.runtime}): {byte_amount(sum(parts))} resident"
    if fullest := fullest_limit(report.limits):
        yield f"{percent(fullest.total - fullest.size, fullest.total)} of {fullest.limit} is in use."
    if gc and gc.hard_limit_bytes:
        used = percent(sum(gc.generations.values()) + gc.holes_bytes, gc.hard_limit_bytes)
        yield f"The heap takes {used} of the GC's hard limit of {byte_amount(gc.hard_limit_bytes)}."


def _parts_table(report: MemoryReport) -> str:
    parts, growth, notes = report.accounts.parts, report.growth, _notes(report.accounts)
    unread = tuple(name for name in ("gc", "malloc") if getattr(report.accounts, name) is None)
    rows = []
    for index, (part, size) in enumerate(parts._asdict().items()):
        if part.startswith(unread):
            continue  # it is not known to be 0
        change = [f"{'+' if growth.parts[index] > 0 else ''}{byte_amount(growth.parts[index])}"] if growth else []
        note = f": {notes[part]}" if notes.get(part) else ""
        rows.append([byte_amount(size), percent(size, sum(parts)), *change, printable(PART_NAMES[part] + note)])
    headers = ["RESIDENT", "SHARE", *(["CHANGE"] if growth else []), "PART"]
    return table(headers, rows, figures=len(headers) - 1)


def _notes(accounts: Accounts) -> dict[str, str]:
    notes = {"loader": f"{accounts.assemblies:,} assemblies" if accounts.assemblies else ""}
    if gc := accounts.gc:
        sizes = ((name.removesuffix(" objects"), size) for name, size in gc.generations.items() if size)
        notes["gc_objects"] = ", ".join(f"{name} {byte_amount(size)}" for name, size in sizes)
        if (pins := sum(row.count for row in gc.pinned)) >= MANY_PINS:
            notes["gc_free"] = f"{pins:,} pinned, mostly {gc.pinned[0].name}"
    if accounts.malloc:
        notes["malloc_free"] = counted(accounts.malloc.arenas, "arena")
    return notes


def _all_clear(report: MemoryReport) -> str:
    if not report.growth:
        return "No part stands out. To see what grows, give a duration too."
    if report.growth.live_bytes is None:
        return "Nothing outside the managed heap grew. Whether its live objects did is not known."
    return f"Nothing grew by as much as {byte_amount(LEAST_GROWTH)}, other than garbage that awaits a collection."
