"""A probe's report for people: for each method its calls, times, arguments and stacks."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.model import Histogram, Profile, Recording, Stack, Unit
from dotnet_bpf.model.units import percent, quantity
from dotnet_bpf.probe.results import Latency, ListedMethod, MethodReport, ProbeReport, SlowCall, Value
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.stacks import stack_rows
from dotnet_bpf.report.text import BAR_WIDTH, log2_histogram, printable

_STEPS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
_VALUE_BAR_WIDTH = 20


def report_text(report: ProbeReport, style: Style) -> str:
    called = [method for method in report.methods if method.calls]
    sections = [section for method in called for section in _method(method, report.recording, style)]
    if idle := [_heading(method, report.recording) for method in report.methods if not method.calls]:
        sections.append("\n".join(idle))
    return "\n\n".join(sections) + "\n"


def closing_line(report: ProbeReport) -> str:
    calls = quantity(report.calls, Unit.CALLS)
    if report.recording.estimated:
        calls, trust = f"About {calls}", "an estimate"
    else:
        trust = "exact" if all(method.exact for method in report.methods) else "calls may be missing"
    return f"{calls} in {report.recording.duration_ns / 1e9:,.1f} s ({trust})."


def slow_call_text(call: SlowCall, style: Style) -> str:
    seconds, nanoseconds = divmod(call.time_ns, 10**9)
    when = f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{nanoseconds // 10**6:03}"
    (labels,) = shown_stacks(Counter({call.stack: 1}), style)
    heading = f"{when} {printable(call.stack[0].name)} took {duration(call.duration_ns)} on thread {call.thread}"
    return "\n".join([heading, *(f"    {row}" for row in stack_rows(labels))]) + "\n"


def listing_text(methods: Sequence[ListedMethod]) -> str:
    from tabulate import tabulate

    sections = []
    for method in methods:
        heading = printable(f"{method.assembly}!{method.signature}".lstrip("!"))
        rows: list[tuple[object, ...]] = [
            (body.tier, f"{body.address:#x}", body.size, body.probe, printable(body.signature))
            for body in method.bodies
        ]
        headers = ["TIER", "ADDRESS", "SIZE", "PROBE", "CODE"]
        if all(body.signature == method.signature for body in method.bodies):
            rows, headers = [row[:-1] for row in rows], headers[:-1]
        table = tabulate(rows, headers, "plain") if rows else "no code yet; it would be probed once it is compiled"
        sections.append("\n    ".join([heading, *table.splitlines()]))
    return "\n\n".join(sections) + "\n"


def shown_stacks(stacks: Counter[Stack], style: Style) -> Counter[tuple[str, ...]]:
    """The stacks as text, with no plumbing among the callers."""
    labels: Counter[tuple[str, ...]] = Counter()
    for stack, weight in readable(Profile(Recording("", Unit.CALLS), stacks), style.plumbing).stacks.items():
        labels[tuple(frame_label(frame, style.annotate) for frame in stack)] += weight
    return labels


def duration(nanoseconds: int) -> str:
    for size, unit in _STEPS:
        if nanoseconds >= size:
            return f"{nanoseconds / size:,.2f} {unit}"
    return f"{nanoseconds} ns"


def _method(method: MethodReport, recording: Recording, style: Style) -> Iterator[str]:
    yield _heading(method, recording)
    if method.latency:
        yield _latency(method.latency, method.calls)
    for name, values in method.arguments.items():
        yield _values(name, values, style)
    stacks = shown_stacks(method.stacks, style)
    top = stacks.most_common(style.top)
    for labels, count in top:
        bar = "*" * (count * BAR_WIDTH // top[0][1])
        heading = f"{count:>10,} {percent(count, method.calls):>7} |{bar:<{BAR_WIDTH}}|"
        yield "\n".join([heading, *(f"    {row}" for row in stack_rows(labels))])
    if len(stacks) > len(top):
        rest = quantity(method.calls - sum(count for _, count in top), Unit.CALLS)
        yield f"{rest} more, in {len(stacks) - len(top):,} other stacks. --top shows more."


def _heading(method: MethodReport, recording: Recording) -> str:
    calls = quantity(method.calls, Unit.CALLS)
    if recording.estimated:
        calls = f"about {calls} (an estimate)"
    elif not method.exact:
        calls = f"{calls} seen (not exact)"
    return f"{printable(method.name)}: {calls}"


def _latency(latency: Latency, calls: int) -> str:
    if not latency.timed:
        return "No call was timed."
    figures = (("mean", latency.mean_ns), ("p50", latency.p50_ns), ("p99", latency.p99_ns))
    untimed = f", {calls - latency.timed:,} not timed" if calls > latency.timed else ""
    title = f"{latency.timed:,} timed{untimed}: " + ", ".join(f"{name} {duration(value)}" for name, value in figures)
    return log2_histogram(Histogram(title, "nsecs", latency.buckets))


def _values(name: str, values: Counter[Value], style: Style) -> str:
    top, total = values.most_common(style.top), values.total()
    lines = [f"Values of {printable(name)}:"]
    for value, count in top:
        text = printable(value.text)
        bar = "*" * (count * _VALUE_BAR_WIDTH // top[0][1])
        quoted = f'"{text}"' if value.is_string else text
        lines.append(f"{count:>10,} {percent(count, total):>7} |{bar:<{_VALUE_BAR_WIDTH}}| {quoted}")
    if len(values) > len(top):
        lines.append(
            f"{total - sum(count for _, count in top):>10,} more, with {len(values) - len(top):,} other values"
        )
    return "\n".join(lines)
