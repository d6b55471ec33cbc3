"""A probe's report for people: for each method its calls, times, arguments and stacks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from dotnet_bpf.analysis.async_frames import readable_stacks
from dotnet_bpf.model import Histogram, Stack, Unit
from dotnet_bpf.model.units import counted, percent, quantity
from dotnet_bpf.probe.results import AwaitSite, Latency, ListedMethod, MethodReport, ProbeReport, Value
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import table
from dotnet_bpf.report.terminal.stacks import stack_rows
from dotnet_bpf.report.terminal.table import top_stacks
from dotnet_bpf.report.text import bar, log2_histogram, printable

_STEPS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
_VALUE_BAR_WIDTH = 20


def report_text(report: ProbeReport, style: Style, *, with_stacks: bool = True) -> str:
    sections: list[str] = []
    for method in (method for method in report.methods if method.calls):
        sections += _figures(method, style)
        sections += _stacks(method, style) if with_stacks else ()
    if idle := [_heading(method) for method in report.methods if not method.calls]:
        sections.append("\n".join(idle))
    return "\n\n".join(sections) + "\n"


def closing_line(report: ProbeReport) -> str:
    calls = quantity(report.calls, Unit.CALLS)
    if any(method.estimate and method.estimate.is_lower_bound for method in report.methods):
        calls, trust = f"At least {calls}", "a lower bound"
    elif report.recording.estimated:
        calls, trust = f"About {calls}", "an estimate"
    else:
        trust = "exact" if all(method.exact for method in report.methods) else "calls may be missing"
    return f"{calls} in {report.recording.duration_ns / 1e9:,.1f} s ({trust})."


def listing_text(methods: Sequence[ListedMethod]) -> str:

    sections = []
    for method in methods:
        heading = printable(f"{method.assembly}!{method.signature}".lstrip("!"))
        rows: list[tuple[str, ...]] = [
            (body.tier, f"{body.address:#x}", str(body.size), body.probe, printable(body.signature))
            for body in method.bodies
        ]
        headers = ["TIER", "ADDRESS", "SIZE", "PROBE", "CODE"]
        if all(body.signature == method.signature for body in method.bodies):
            rows, headers = [row[:-1] for row in rows], headers[:-1]
        text = table(headers, rows) if rows else "no code yet; it would be probed once it is compiled"
        sections.append("\n    ".join([heading, *text.splitlines()]))
    return "\n\n".join(sections) + "\n"


def shown_stacks(stacks: Counter[Stack], style: Style) -> Counter[tuple[str, ...]]:
    """The stacks as text, with no plumbing among the callers."""
    labels: Counter[tuple[str, ...]] = Counter()
    for stack, weight in readable_stacks(stacks, style.plumbing).items():
        labels[tuple(frame_label(frame, style.annotate) for frame in stack)] += weight
    return labels


def duration(nanoseconds: int) -> str:
    for size, unit in _STEPS:
        if nanoseconds >= size:
            return f"{nanoseconds / size:,.2f} {unit}"
    return f"{nanoseconds} ns"


def value_text(value: Value) -> str:
    return f'"{printable(value.text)}"' if value.is_string else printable(value.text)


def times_text(latency: Latency) -> str:
    figures = (("mean", latency.mean_ns), ("p50", latency.p50_ns), ("p99", latency.p99_ns))
    return ", ".join(f"{name} {duration(value)}" for name, value in figures)


def await_text(site: AwaitSite) -> str:
    file = re.split(r"[/\\]", site.file or "")[-1]
    place = f"{file}:{site.line}" if file else f"await {site.state + 1}"
    return printable(f"{site.awaited or '[a task in a variable]'} ({place})")


def _figures(method: MethodReport, style: Style) -> Iterator[str]:
    yield _heading(method)
    if method.not_timed:
        yield f"Not timed: {printable(method.not_timed)}."
    elif method.latency:
        yield _latency(method.latency, method.calls)
    if method.latency and method.latency.timed and method.outcomes:
        succeeded, failed, at_once = method.outcomes
        yield (
            f"Each is timed until its task completes: {succeeded:,} succeeded, {failed:,} faulted or were cancelled; "
            f"{at_once:,} never waited."
        )
    if method.awaits:
        yield _awaits(method)
    if method.groups:
        yield _groups(method, style)
    for name, values in method.arguments.items():
        yield _values(name, values, style)


def _stacks(method: MethodReport, style: Style) -> Iterator[str]:
    shown = readable_stacks(method.stacks, style.plumbing)
    stacks = top_stacks(shown, len(shown), style)
    top = stacks[: style.top]
    for labels, stack, count in top:
        heading = f"{count:>10,} {percent(count, method.calls):>7} {bar(count, top[0][2])}"
        yield "\n".join([heading, *(f"    {row}" for row in stack_rows(labels, stack))])
    if len(stacks) > len(top):
        rest = quantity(method.calls - sum(count for _, _, count in top), Unit.CALLS)
        yield f"{rest} more, in {counted(len(stacks) - len(top), 'other stack')}. --top shows more."


def _heading(method: MethodReport) -> str:
    calls, estimate = quantity(method.calls, Unit.CALLS), method.estimate
    if estimate:
        seen, share, is_lower_bound = estimate
        when = "while the probe was on" if share is None else f"in the {share:.1%} of the time that it was armed"
        about, kind = ("at least", "a lower bound") if is_lower_bound else ("about", "an estimate")
        calls = f"{about} {calls} ({kind}, from {seen:,} seen {when})" if method.calls else f"no call seen {when}"
    elif not method.exact:
        calls = f"{calls} seen (not exact)"
    return f"{printable(method.name)}: {calls}"


def _latency(latency: Latency, calls: int) -> str:
    if not latency.timed:
        return "No call was timed."
    untimed = f", {calls - latency.timed:,} not timed" if calls > latency.timed else ""
    title = f"{latency.timed:,} timed{untimed}: {times_text(latency)}"
    return log2_histogram(Histogram(title, "nsecs", latency.buckets))


def _awaits(method: MethodReport) -> str:
    lines = ["Where the time went:", _row(["SHARE", "CALLS", "WAITS EACH", "MEAN", "P99"], "AWAITED")]
    for site, times, share, waits in method.awaits:
        cells = [
            f"{share:.1%}",
            f"{times.timed:,}",
            f"{waits / times.timed:,.1f}",
            *map(duration, (times.mean_ns, times.p99_ns)),
        ]
        lines.append(_row(cells, await_text(site)))
    rest = max(0, 1 - sum(each.share for each in method.awaits))
    return "\n".join([*lines, _row([f"{rest:.1%}", "", "", "", ""], "[running, or blocking its thread]")])


def _groups(method: MethodReport, style: Style) -> str:
    groups, name = list(method.groups.items()), printable(method.grouped_by)
    headers = ["CALLS", *(["TIMED", "MEAN", "P50", "P99"] if method.latency else ["SHARE"])]
    lines = [f"By {name}{', the slowest first' if method.latency else ''}:", _row(headers, "VALUE")]
    for value, (calls, latency) in groups[: style.top]:
        cells = [percent(calls, method.calls)]
        if latency:
            times = (latency.mean_ns, latency.p50_ns, latency.p99_ns)
            cells = [f"{latency.timed:,}", *(duration(each) if latency.timed else "-" for each in times)]
        lines.append(_row([f"{calls:,}", *cells], value_text(value)))
    if rest := groups[style.top :]:
        lines.append(f"{sum(group.calls for _, group in rest):>10,} more, with {len(rest):,} other values")
    return "\n".join(lines)


def _row(cells: Sequence[str], last: str) -> str:
    return " ".join(f"{cell:>10}" for cell in cells) + f"  {last}"


def _values(name: str, values: Counter[Value], style: Style) -> str:
    top, total = values.most_common(style.top), values.total()
    lines = [f"Values of {printable(name)}, in all calls:"]
    for value, count in top:
        share = f"{percent(count, total):>7} {bar(count, top[0][1], _VALUE_BAR_WIDTH)}"
        lines.append(f"{count:>10,} {share} {value_text(value)}")
    if len(values) > len(top):
        rest = total - sum(count for _, count in top)
        lines.append(f"{rest:>10,} more, with {len(values) - len(top):,} other values")
    return "\n".join(lines)
