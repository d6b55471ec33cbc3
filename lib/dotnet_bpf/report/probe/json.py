"""A probe's report as one line of JSON. It is ASCII, so no name or string can act on a terminal."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Sequence

from dotnet_bpf.model import Diagnostic
from dotnet_bpf.probe.results import NULL, Await, AwaitSite, Call, Group, ListedMethod, MethodReport, ProbeReport, Value
from dotnet_bpf.report.summary import warning_fields


def report_json(report: ProbeReport, slow_calls: Sequence[Call] | None = None) -> str:
    recording = report.recording
    content: dict[str, object] = {
        "methods": [_method(method) for method in report.methods],
        **warning_fields(recording.diagnostics),
        "estimated": recording.estimated,
        "pid": recording.pid,
        "start_ns": recording.start_ns,
        "duration_ns": recording.duration_ns,
    }
    if slow_calls is not None:
        content["slow_calls"] = [_call(call) for call in slow_calls]
    return json.dumps(content) + "\n"


def call_json(call: Call) -> str:
    return json.dumps({"method": call.stack[0].name, **_call(call)}) + "\n"


def listing_json(methods: Sequence[ListedMethod], diagnostics: Sequence[Diagnostic]) -> str:
    listed = [{**method._asdict(), "bodies": [body._asdict() for body in method.bodies]} for method in methods]
    return json.dumps({"methods": listed, **warning_fields(diagnostics)}) + "\n"


def _method(method: MethodReport) -> dict[str, object]:
    stacks: Counter[tuple[str, ...]] = Counter()
    for stack, count in method.stacks.items():
        stacks[tuple(frame.name for frame in stack)] += count
    content: dict[str, object] = {
        "name": method.name,
        "calls": method.calls,
        "exact": method.exact,
        "stacks": [{"frames": frames, "count": count} for frames, count in stacks.most_common()],
    }
    if method.latency:
        content["latency"] = method.latency._asdict()
    if method.outcomes:
        content["outcomes"] = method.outcomes._asdict()
        content["awaits"] = [_await(each) for each in method.awaits]
    if method.not_timed:
        content["not_timed"] = method.not_timed
    if method.arguments:
        content["args"] = {name: _values(values) for name, values in method.arguments.items()}
    if method.grouped_by:
        keys = _keys(method.groups)
        content["by"] = {keys[value]: _group(group) for value, group in method.groups.items()}
    if method.estimate:
        content["estimate"] = method.estimate._asdict()
    return content


def _site(site: AwaitSite) -> dict[str, object]:
    return {"awaited": site.awaited, "file": site.file, "line": site.line}


def _await(waited: Await) -> dict[str, object]:
    site, times, share, waits = waited
    figures = {"count": times.timed, "waits": waits, "mean_ns": times.mean_ns, "p99_ns": times.p99_ns, "share": share}
    return _site(site) | figures


def _keys(values: Collection[Value]) -> dict[Value, str]:
    """Where a string reads like another value, such as "null", the other one is put in brackets."""
    strings = {value.text for value in values if value.is_string}
    keys = {value: value.text for value in values}
    for value in values:
        while keys[value] in strings and not value.is_string:
            keys[value] = f"[{keys[value]}]"
    return keys


def _values(values: Counter[Value]) -> dict[str, int]:
    keys = _keys(values)
    return {keys[value]: count for value, count in values.most_common()}


def _group(group: Group) -> dict[str, int]:
    times = group.latency._asdict() if group.latency else {}
    return {"calls": group.calls, **{name: figure for name, figure in times.items() if name != "buckets"}}


def _call(call: Call) -> dict[str, object]:
    waits = [{**_site(site), "duration_ns": waited} for site, waited in call.waits]
    return {
        "duration_ns": call.duration_ns,
        "start_ns": call.start_ns,
        "end_ns": call.duration_ns and call.start_ns + call.duration_ns,
        "thread": call.thread,
        "frames": [frame.name for frame in call.stack],
        "args": {name: None if value == NULL else value.text for name, value in call.values.items()},
        **({} if call.failed is None else {"failed": call.failed, "awaits": waits}),
    }
