"""A probe's report as one line of JSON. It is ASCII, so no name or string can act on a terminal."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from dotnet_bpf.model import Diagnostic
from dotnet_bpf.probe.results import ListedMethod, MethodReport, ProbeReport, SlowCall, Value


def report_json(report: ProbeReport, slow_calls: Sequence[SlowCall] | None = None) -> str:
    recording = report.recording
    content: dict[str, object] = {
        "methods": [_method(method) for method in report.methods],
        **_warnings(recording.diagnostics),
        "estimated": recording.estimated,
        "pid": recording.pid,
        "start_ns": recording.start_ns,
        "duration_ns": recording.duration_ns,
    }
    if slow_calls is not None:
        content["slow_calls"] = [_slow_call(call) for call in slow_calls]
    return _line(content)


def listing_json(methods: Sequence[ListedMethod], diagnostics: Sequence[Diagnostic]) -> str:
    listed = [{**method._asdict(), "bodies": [body._asdict() for body in method.bodies]} for method in methods]
    return _line({"methods": listed, **_warnings(diagnostics)})


def _warnings(diagnostics: Sequence[Diagnostic]) -> dict[str, list[str]]:
    """The two lists are in the same order."""
    return {"warnings": [each.text for each in diagnostics], "warning_codes": [each.code.value for each in diagnostics]}


def _line(content: object) -> str:
    return json.dumps(content).replace("\x7f", "\\u007f") + "\n"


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
    if method.arguments:
        content["args"] = {name: _values(values) for name, values in method.arguments.items()}
    return content


def _values(values: Counter[Value]) -> dict[str, int]:
    """Where a string reads like another value, such as "null", the other one is put in brackets."""
    strings = {value.text for value in values if value.is_string}
    counts: Counter[str] = Counter()
    for value, count in values.items():
        counts[f"[{value.text}]" if value.text in strings and not value.is_string else value.text] += count
    return dict(counts.most_common())


def _slow_call(call: SlowCall) -> dict[str, object]:
    frames = [frame.name for frame in call.stack]
    return {"duration_ns": call.duration_ns, "end_ns": call.time_ns, "thread": call.thread, "frames": frames}
