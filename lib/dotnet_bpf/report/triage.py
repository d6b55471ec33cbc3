"""The report of dotnet-triage: one screen of figures and findings, or one line of JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.analysis.findings.rules import Assessment
from dotnet_bpf.analysis.findings.waits import is_long_lived
from dotnet_bpf.model import Diagnostic
from dotnet_bpf.model.units import byte_amount, percent, span
from dotnet_bpf.report.endings import ending_fields, ending_lines
from dotnet_bpf.report.summary import warning_fields
from dotnet_bpf.report.text import printable, wrapped
from dotnet_bpf.run.triage.observation import Observation

_LABEL_WIDTH = 12
_UNKNOWN = "not known"


def triage_lines(seen: Observation, metrics: Metrics, assessment: Assessment, width: int) -> list[str]:
    lines = [f"{printable(seen.process)} (pid {seen.pid}, {seen.runtime}), over {metrics.seconds:,.1f} s", ""]
    lines += (f"{label:<{_LABEL_WIDTH}}{text}" for label, text in _figures(seen, metrics))
    findings, not_checked = assessment
    for number, finding in enumerate(findings, 1):
        rows = *wrapped(finding.summary, width - 3), f"Next: {printable(finding.next)}"
        lines += ["", printable(f"{number}. {finding_heading(finding)}"), *(f"   {row}" for row in rows)]
        if finding.kind == "died" and seen.death:
            lines += (f"   {row}".rstrip() for row in ending_lines(seen.death))
    by_reason = defaultdict(list)
    for kind, reason in not_checked:
        by_reason[reason].append(kind)
    lines += [""] if not_checked or not findings else []
    for reason, kinds in by_reason.items():
        lines += wrapped(f"Not checked, {', '.join(kinds)}: {reason}.", width)
    if not findings:
        kinds = list(dict.fromkeys(each.kind for each in not_checked))
        lines.append(
            f"No findings, but these could not be ruled out: {', '.join(kinds)}."
            if kinds
            else "No findings: it looks healthy."
        )
    return lines


def triage_json(seen: Observation, metrics: Metrics, assessment: Assessment, warnings: Sequence[Diagnostic]) -> str:
    document = {
        "process": seen.process,
        "pid": seen.pid,
        "metrics": metrics._asdict(),
        "findings": list(map(finding_fields, assessment.findings)),
        "not_checked": [each._asdict() for each in assessment.not_checked],
        **({"ending": ending_fields(seen.death)} if seen.death else {}),
        **warning_fields(warnings),
    }
    return json.dumps(document) + "\n"


def finding_heading(finding: Finding) -> str:
    resource = f" of {finding.resource}" if finding.resource else ""
    return finding.kind.upper() + resource + (f" in {finding.method}" if finding.method else "")


def finding_fields(finding: Finding) -> dict[str, object]:
    return {key: value for key, value in finding._asdict().items() if value != "" or key == "next"}


def _figures(seen: Observation, it: Metrics) -> Iterator[tuple[str, str]]:
    quota = f"; its quota stopped it in {it.throttled_periods:,} of {it.periods:,} periods" if seen.cpu.quota else ""
    yield "CPU", f"{it.cpu_cores:,.2f} of {it.cpu_available_cores:g} cores, {it.jit_cores:,.2f} for the JIT{quota}"
    room = seen.limits.memory
    limit = f"; {percent(room.total - room.size, room.total)} of {room.limit} is in use" if room else ""
    yield "Memory", f"{byte_amount(it.resident_bytes)}{limit}"
    heap = (
        ("{} of objects", it.heap_bytes),
        ("{} of holes", it.heap_holes_bytes),
        ("a hard limit of {}", it.heap_limit_bytes),
    )
    yield "Heap", _known(*((text, None if count is None else byte_amount(count)) for text, count in heap))
    allocated = None if it.allocated_bytes_per_second is None else byte_amount(it.allocated_bytes_per_second)
    pauses = ("{:.1%} of the time", it.gc_pause_share), ("{:,.1f} pauses a second", it.gc_pauses_per_second)
    yield (
        "GC",
        _known(
            *pauses, ("{} allocated a second", allocated), ("{:,} objects await finalizers", it.finalizer_queue or None)
        ),
    )
    yield "Exceptions", _known(("{:,.1f} a second", it.exceptions_per_second))
    contended = "{:,.1f} contended a second", it.contentions_per_second
    yield "Locks", _known(contended, ("{:,.2f} threads waiting on average", it.lock_waiting_threads))
    yield "Pool", _known(("{:,} threads", it.pool_threads), ("{:,.1f} jobs queued on average", it.pool_queue))
    descriptors = f"{it.descriptors:,}" + (f" of {it.descriptor_limit:,}" if it.descriptor_limit else "")
    holds = (
        ("{:,} threads", it.threads),
        ("{} descriptors", descriptors),
        ("{:,} timer" + "s" * (it.timers != 1), it.timers),
    )
    yield "Holds", _known(*holds, ("{:,} assemblies", it.assemblies))
    if it.requests_per_second is not None:
        about = "about " if it.requests_estimated else ""
        text = _known(
            (about + "{:,.1f} a second", it.requests_per_second), ("{:,.1f} with a 5xx", it.server_errors_per_second)
        )
        timed = (
            [each for each in seen.requests.routes if not is_long_lived(seen, str(each.route))] if seen.requests else []
        )
        if slowest := max(timed, key=lambda each: each.latency.p99_ns, default=None):
            text += f"; the highest p99 is {slowest.latency.p99_ns / 1e6:,.1f} ms, of {printable(str(slowest.route))}"
        yield "Requests", text
        oldest = span(age) if (age := it.oldest_request_seconds or 0) >= 0.1 else None
        lasting = "{:,} streams or long polls", it.long_lived_requests or None
        yield "", _known(("{:,} running", it.running_requests), ("the oldest for {}", oldest), lasting)


def _known(*parts: tuple[str, object]) -> str:
    return ", ".join(template.format(value) for template, value in parts if value is not None) or _UNKNOWN
