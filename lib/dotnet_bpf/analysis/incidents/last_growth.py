"""What had been growing in a process that ran out of memory."""

from __future__ import annotations

from collections.abc import Iterable

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.model.units import byte_amount, counted, span
from dotnet_bpf.run.recording.buffer import Buffer
from dotnet_bpf.run.triage.vitals import series

_LEAST_BYTES, _LEAST_THREADS = 8 << 20, 20
_PARTS = {"committed": "GC heap", "native": "native memory"}


def last_growth(buffer: Buffer, findings: Iterable[Finding], end_ns: int) -> str:
    """Sentences, each after a space. The findings are those of growth from its last review."""
    vitals, text = list(buffer.vitals), ""
    readings = {name: series(vitals, name) for name in (*_PARTS, "anonymous", "threads")}
    gains = {name: values[-1][1] - values[0][1] for name, values in readings.items() if values}
    if gains.get("anonymous", 0) < _LEAST_BYTES:
        watched = vitals[-1].time - vitals[0].time if vitals else 0
        return f" Its memory did not grow in the {span(watched)} up to the last reading." if watched else ""
    part = max((name for name in _PARTS if name in gains), key=gains.__getitem__, default="anonymous")
    (began, before), (ended, after) = readings[part][0], readings[part][-1]
    text += f" In its last {span(ended - began)}, its {_PARTS.get(part, 'memory')} grew"
    text += f" from {byte_amount(max(0, before))} to {byte_amount(after)}"
    text += f", and it gained {gains['threads']:,} threads." if gains["threads"] >= _LEAST_THREADS else "."
    if told := "".join(f" {it.summary}" for it in findings):
        return text + told
    if part == "committed" and buffer.census:
        when, largest = buffer.census
        text += f" {span(end_ns / 1e9 - when).capitalize()} before the end, the largest type was {largest.name}, with"
        text += f" {byte_amount(largest.bytes)} in {counted(largest.count, 'object')}, dead or alive."
    return text
