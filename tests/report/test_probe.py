import json
from collections import Counter

from dotnet_bpf.model import Frame, FrameKind, Recording, Unit
from dotnet_bpf.probe.results import NULL, Call, Estimate, Group, Latency, MethodReport, ProbeReport, Value
from dotnet_bpf.report.probe.calls import CallLines, SlowCalls
from dotnet_bpf.report.probe.json import call_json, report_json
from dotnet_bpf.report.probe.text import closing_line, report_text
from dotnet_bpf.report.style import Style

HOSTILE = "\x1b[2J\x9b\x7f\u202e"


def stack(*names, kind=FrameKind.JIT):
    return tuple(Frame(name, kind) for name in names)


def report(**recording):
    stacks = {stack("A::Add", "A::Post"): 1000, stack("A::Add", "A::Post", kind=FrameKind.READY_TO_RUN): 6}
    method = MethodReport("A::Add", Counter({**stacks, stack("A::Add", HOSTILE): 3}))
    method.latency = Latency(1000, 1500, 1400, 2_500_000, ((1024, 2047, 1000),))
    method.arguments = {"sku": Counter({Value(HOSTILE, True): 1000, Value("null"): 5, Value("null", True): 4})}
    method.grouped_by, method.groups = "who", {Value(HOSTILE, True): Group(1009, method.latency)}
    idle = MethodReport("A::Idle", exact=False)
    return ProbeReport(Recording("calls", Unit.CALLS, duration_ns=10**9, **recording), [method, idle])


def test_json_has_the_documented_shape_and_merges_tiers():
    line = report_json(report())
    assert line[:-1].isprintable()
    assert json.loads(line)["methods"][0] == {
        "name": "A::Add",
        "calls": 1009,
        "exact": True,
        "stacks": [{"frames": ["A::Add", "A::Post"], "count": 1006}, {"frames": ["A::Add", HOSTILE], "count": 3}],
        "latency": {
            "timed": 1000,
            "mean_ns": 1500,
            "p50_ns": 1400,
            "p99_ns": 2_500_000,
            "buckets": [[1024, 2047, 1000]],
        },
        "args": {"sku": {HOSTILE: 1000, "[null]": 5, "null": 4}},
        "by": {HOSTILE: {"calls": 1009, "timed": 1000, "mean_ns": 1500, "p50_ns": 1400, "p99_ns": 2_500_000}},
    }


def test_text_is_safe_and_accounts_for_what_it_leaves_out():
    assert report_text(report(), Style()).replace("\n", "").isprintable()
    text = report_text(report(), Style(top=1))
    assert "1,000 timed, 9 not timed: mean 1.50 us, p50 1.40 us, p99 2.50 ms" in text
    assert "9 more, with 2 other values" in text
    assert "3 calls more" in text
    assert "A::Idle: 0 calls seen (not exact)" in text


def test_a_single_call_stays_text():
    call = Call(10**18, 5000, 7, stack("A::Add", HOSTILE), {"sku": Value(HOSTILE + "\n", True), "user": NULL})
    lines, slow = CallLines(Style()), SlowCalls(Style())
    assert (lines.text(call).count("\n"), slow.text(call).count("\n")) == (1, 3)  # a heading; the stack
    assert lines.text(call).isprintable() and slow.text(call).isprintable() and call_json(call)[:-1].isprintable()
    assert json.loads(call_json(call))["args"] == {"sku": HOSTILE + "\n", "user": None}


def test_an_estimate_is_called_one():
    estimated = report(estimated=True)
    estimated.methods[0].estimate, estimated.methods[1].estimate = Estimate(99), Estimate(0, 0.1)
    text = report_text(estimated, Style())
    assert "A::Add: about 1,009 calls (an estimate, from 99 seen while the probe was on)" in text
    assert "A::Idle: no call seen in the 10.0% of the time that it was armed" in text
    assert closing_line(estimated) == "About 1,009 calls in 1.0 s (an estimate)."
    estimated.methods[0].estimate = Estimate(99, is_lower_bound=True)
    assert "A::Add: at least 1,009 calls (a lower bound, from 99 seen" in report_text(estimated, Style())
    assert closing_line(estimated) == "At least 1,009 calls in 1.0 s (a lower bound)."
    assert closing_line(report()) == "1,009 calls in 1.0 s (calls may be missing)."
