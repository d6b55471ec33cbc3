"""A report on requests, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dotnet_bpf.model import Histogram
from dotnet_bpf.model.units import counted, percent
from dotnet_bpf.report.probe.text import duration
from dotnet_bpf.report.requests.calls import call_table, more, pool_table
from dotnet_bpf.report.terminal.layout import table
from dotnet_bpf.report.text import log2_histogram, printable
from dotnet_bpf.requests.results import RequestsReport, RouteReport

_HISTOGRAMS = 3


def report_text(report: RequestsReport, top: int) -> str:
    timed = [each for each in report.routes[:top] if each.requests and not each.is_stream]
    histograms = [log2_histogram(Histogram(str(it.route), "nsecs", it.latency.buckets)) for it in timed[:_HISTOGRAMS]]
    return "\n\n".join([*_tables(report, top), *histograms]) + "\n"


def live_lines(report: RequestsReport, _width: int, height: int) -> list[str]:
    lines = "\n\n".join(_tables(report, max(1, (height - 6) * 2 // 3))).split("\n")
    estimated = " The throttle is on, so these are estimates." if report.recording.estimated else ""
    seconds = report.recording.duration_ns / 1e9
    return [*lines[: max(1, height - 1)], f"{seconds:,.0f} s. Ctrl-C gives the full report.{estimated}"]


def closing_line(report: RequestsReport) -> str:
    requests = counted(report.requests, "request")
    if report.recording.estimated:
        requests, trust = f"About {requests}", "an estimate"
    else:
        trust = "exact" if report.exact else "requests may be missing"
    line = f"{requests} in {report.recording.duration_ns / 1e9:,.1f} s ({trust})"
    if running := sum(each.running for each in report.routes):
        line += f", and {running:,} still running"
    tables = [*(each.calls for each in report.routes), report.calls.of_no_request, report.calls.unattributed]
    if calls := sum(each.calls for table in tables for each in table):
        line += f". {'About ' if report.calls.share < 1 else ''}{counted(calls, 'call')}"
    return f"{line}."


def _tables(report: RequestsReport, top: int) -> list[str]:
    routes, calls = [each for each in report.routes if not each.is_stream], report.calls
    tables = [_route_table(routes, report, top, "ROUTE")] if routes else []
    if streams := [each for each in report.routes if each.is_stream]:
        tables.append(_route_table(streams, report, top, "STREAM"))
    by_owner = {f"CALLS OF {each.route}": each.calls for each in report.routes[:top]}
    by_owner |= {
        "CALLS OUTSIDE ANY REQUEST": calls.of_no_request,
        "CALLS WHOSE REQUEST IS NOT KNOWN": calls.unattributed,
    }
    tables += [call_table(title, its, top, estimated=calls.share < 1) for title, its in by_owner.items() if its]
    if report.pools:
        tables.append(pool_table(report.pools, top))
    return tables or ["No request ended, and no call was made."]


def _route_table(routes: Sequence[RouteReport], report: RequestsReport, top: int, title: str) -> str:
    seconds = max(1, report.recording.duration_ns) / 1e9
    total_ns = sum(each.requests * each.latency.mean_ns for each in routes)
    are_running = any(each.running for each in routes)
    rows = [
        (
            percent(each.requests * each.latency.mean_ns, total_ns),
            f"{'~' * report.recording.estimated}{each.requests:,}",
            f"{each.requests / seconds:,.1f}",
            *(duration(it) if each.requests else "-" for it in each.latency[1:4]),
            *([f"{each.running:,}", duration(each.oldest_running_ns) if each.running else "-"] if are_running else []),
            printable(str(each.route)),
            _statuses(each),
        )
        for each in routes[:top]
    ]
    figures = ("TIME", "REQUESTS", "PER S", "MEAN", "P50", "P99", *(["RUNNING", "OLDEST"] if are_running else []))
    return table((*figures, title, "STATUSES"), rows, figures=len(figures)) + more(len(routes) - top, "routes")


def _statuses(route: RouteReport) -> str:
    """gRPC answers 200 whatever happened."""
    statuses = Counter({str(status): count for status, count in sorted(route.statuses.items())})
    statuses = statuses - Counter({"200": sum(route.grpc_statuses.values())}) + Counter(route.grpc_statuses)
    return str(*statuses) if len(statuses) == 1 else ", ".join(f"{name}: {n:,}" for name, n in statuses.items())
