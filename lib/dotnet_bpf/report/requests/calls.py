"""The tables of calls and of pools."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from dotnet_bpf.model import Stack
from dotnet_bpf.model.units import span
from dotnet_bpf.report.probe.text import duration
from dotnet_bpf.report.terminal.layout import table
from dotnet_bpf.report.text import printable
from dotnet_bpf.requests.results import BusyConnection, CallReport, PoolReport

_MAX_TEXT = 160  # JSON has all of it


def call_table(title: str, calls: Sequence[CallReport], top: int, *, estimated: bool) -> str:
    per_request = any(each.per_request for each in calls)
    rows = [
        (
            f"{'~' * estimated}{each.calls:,}",
            *([f"{each.per_request:,.2f}" if each.per_request else "-"] if per_request else []),
            *(duration(it) if each.latency.timed else "-" for it in (each.latency.p50_ns, each.latency.p99_ns)),
            duration(each.calls * each.latency.mean_ns) if each.latency.timed else "-",
            f"{call_text(each.kind, each.peer, each.text)}\n  {'; '.join(_notes(each))}",
        )
        for each in calls[:top]
    ]
    headers = ("CALLS", *(["PER REQ"] if per_request else []), "P50", "P99", "TIME", printable(title))
    return table(headers, rows, figures=len(headers) - 1) + more(len(calls) - top, "calls")


def pool_table(pools: Sequence[PoolReport], top: int) -> str:
    rows = [
        (
            *(f"{figure:,}" for figure in (each.busy, each.idle)),
            "-" if each.limit is None else f"{each.limit:,}",
            f"{each.waiting:,}",
            "\n  ".join([_pool_name(each), *_connection_lines(each.connections, top)]),
        )
        for each in pools[:top]
    ]
    return table(("BUSY", "IDLE", "MAX", "WAITING", "POOL"), rows, figures=4) + more(len(pools) - top, "pools")


def call_text(kind: str, peer: str, text: str) -> str:
    shown = printable(text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}...")
    return f"{shown} {kind} to {printable(peer)}".lstrip() if text[:1] in ("", "[") and peer else shown


def place(callers: Stack, most: int = 2) -> str:
    """Such as `Repo::Get (Repo.cs:12) < Orders::List (Orders.cs:40)`."""
    frames = (f"{it.name} ({os.path.basename(it.file)}:{it.line})" if it.line else it.name for it in callers[:most])
    return printable(" < ".join(frames))


def more(count: int, things: str) -> str:
    return f"\n{count:,} more {things}. --top shows more." if count > 0 else ""


def _notes(call: CallReport) -> list[str]:
    notes = [f"in {place(call.callers)}" if call.callers else "in no method of the application's"]
    if call.failed:
        notes.append(f"{call.failed:,} failed")
    if call.running:
        notes.append(f"{call.running:,} running, for up to {duration(call.oldest_running_ns)}")
    if call.until_headers:
        notes.append("timed until the headers")
    return notes


def _pool_name(pool: PoolReport) -> str:
    return f"{pool.library} to {printable(pool.peer)}" + (f", in {pool.pools:,} pools" if pool.pools > 1 else "")


def _connection_lines(connections: Sequence[BusyConnection], top: int) -> list[str]:
    groups = defaultdict(list)
    for each in connections:
        groups[each._replace(seconds=None)].append(each.seconds)
    lines = []
    for alike, ages in list(groups.items())[:top]:
        state = (
            "running" if alike.is_running else "held and idle" + (" in a transaction" if alike.in_transaction else "")
        )
        oldest = max(filter(None, ages), default=0)
        age = f" for {'up to ' if ages[1:] else ''}{span(oldest)}" if oldest else ""
        text = f"{': ' if alike.is_running else ' after: '}{call_text('', '', alike.text)}" if alike.text else ""
        lines.append(f"{len(ages):,} {state}{age}{text}")
        if alike.callers:
            lines.append(f"  {'its text is in' if alike.is_by_literal else 'in'} {place(alike.callers)}")
    return lines
