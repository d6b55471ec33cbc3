"""Findings about routes that are slow."""

from __future__ import annotations

import shlex
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import readable_stack
from dotnet_bpf.analysis.findings.blame import culprit_of
from dotnet_bpf.analysis.findings.finding import Answers, Finding, lacking, profile_command, threads_of
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.analysis.findings.waits import calls_serving, is_long_lived
from dotnet_bpf.analysis.own_code import is_own
from dotnet_bpf.analysis.source_names import source_stack
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.model import Stack, Unit
from dotnet_bpf.model.units import amount, span
from dotnet_bpf.probe.results import Latency
from dotnet_bpf.run.triage.observation import Need, Observation

SLOW_NS, MIN_SLOW_REQUESTS = 1 << 28, 3  # a bound of the histogram's buckets: 268 ms


class SlowRoute(NamedTuple):
    route: str
    figures: str
    seconds: float  # that its requests took together, in the whole run


def slow(seen: Observation, _metrics: Metrics) -> Answers:
    for each in sorted(_slow_routes(seen), key=lambda each: -each.seconds):
        if not is_long_lived(seen, each.route):
            yield explained(seen, each)
    yield from lacking(seen, "slow-route", Need.RUNNING_REQUESTS)


def _slow_routes(seen: Observation) -> Iterator[SlowRoute]:
    """The probe times all that it sees. The looks at the connections see all that last, whatever the probe does."""
    timed = set()
    for report in seen.requests.routes if seen.requests else ():
        latency, share = report.latency, seen.requests.share if seen.requests else 1
        if not report.is_stream and slow_count(latency) >= (MIN_SLOW_REQUESTS if share == 1 else 2):
            timed.add(str(report.route))
            figures = f"takes {time_taken(latency.p50_ns)} at the median and {time_taken(latency.p99_ns)} at p99"
            yield SlowRoute(str(report.route), figures, report.requests * latency.mean_ns / 1e9 / share)
    for route, spans in seen.running.ended.items() if seen.running else ():
        if route not in timed and len(long := [each for each in spans if each * 1e9 >= SLOW_NS]) >= MIN_SLOW_REQUESTS:
            yield SlowRoute(
                route, f"took at least {span(statistics.median(long))} for {len(long):,} requests", sum(spans)
            )


def explained(seen: Observation, it: SlowRoute) -> Finding:
    samples, summary = seen.profiles[CPU_CLOCK], f"{it.route} {it.figures}."
    working: Counter[Stack] = Counter()
    for labels, stacks in samples.by_labels.items():
        working.update(stacks if labels.route == it.route else {})
    if 2 * working.total() * samples.recording.period_ns / 1e9 > it.seconds:
        culprit = culprit_of(working)
        return Finding(
            "slow-route",
            culprit.method,
            summary + culprit.of("its CPU time"),
            profile_command(seen, "--by route --lines"),
        )
    waiting = Counter(readable_stack(thread.stack) for thread in threads_of(seen) if thread.route == it.route)
    for call, count in calls_serving(seen, it.route).items():
        waiting[source_stack(call.stack)] += count
    culprit, method = culprit_of(waiting, waiting=True), _own_to_route(seen, it.route, waiting)
    summary += culprit.most("are") + (
        f" Other routes call that too, and this one through {method}." if method not in (None, culprit.method) else ""
    )
    command = f"dotnet-requests --slower-than {SLOW_NS // 10**6} {seen.pid}"
    if method and ".lambda#" not in method:
        command = f"dotnet-trace-probe --latency {seen.pid} {shlex.quote(method)}"
    return Finding("slow-route", method or culprit.method, summary, command)


def _own_to_route(seen: Observation, route: str, waiting: Counter[Stack]) -> str | None:
    """The innermost application method of its commonest wait that is no helper of another route."""
    others = [source_stack(call.stack) for search in seen.pending for call in search if call.route not in ("", route)]
    others += [readable_stack(it.stack) for it in threads_of(seen) if it.route not in ("", route)]
    by_labels = seen.profiles[CPU_CLOCK].by_labels.items()
    others += [
        source_stack(stack) for labels, stacks in by_labels if labels.route not in ("", route) for stack in stacks
    ]
    shared = {frame.name for stack in others for frame in stack}
    own = ([frame.name for frame in stack if is_own(frame)] for stack, _ in waiting.most_common())
    return next((name for name in next(filter(None, own), []) if name not in shared), None)


def slow_count(latency: Latency) -> int:
    return sum(count for low, _, count in latency.buckets if low >= SLOW_NS)


def time_taken(nanoseconds: int) -> str:
    return amount(nanoseconds // 1000, Unit.MICROSECONDS)
