"""Findings about the calls that a service makes: those that are slow, and those that are too many."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from dotnet_bpf.analysis.findings.finding import STUCK_SECONDS, Answers, Finding, lacking
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.analysis.findings.routes import MIN_SLOW_REQUESTS, SLOW_NS, slow_count, time_taken
from dotnet_bpf.analysis.findings.waits import is_long_lived
from dotnet_bpf.model import Stack
from dotnet_bpf.model.units import counted, span
from dotnet_bpf.requests.results import CallReport, RouteReport
from dotnet_bpf.run.triage.observation import Need, Observation

MANY_CALLS, MANY_CALLS_IF_SLOW = 20, 10  # of one shape, in a request
_MAX_TEXT, _SHOWN = 120, 3


def slow(seen: Observation, _metrics: Metrics) -> Answers:
    found = sorted(_slow_calls(seen), key=itemgetter(0), reverse=True)
    by_method = {finding.method: finding for _, finding in reversed(found)}
    yield from list(reversed(by_method.values()))[:_SHOWN] or _unseen_statements(seen)
    yield from lacking(seen, "slow-call", Need.CALLS)


def repeated(seen: Observation, _metrics: Metrics) -> Answers:
    pairs = [(route, call) for route, call in calls_by_route(seen) if route and _is_repeated(route, call)]
    for route, call in sorted(pairs, key=lambda pair: -pair[1].total_ns)[:_SHOWN]:
        each_ns = int((call.per_request or 0) * call.latency.mean_ns)
        summary = f"{route.route} makes {call.per_request:,.0f} equal calls for each request, which take "
        summary += f"{time_taken(each_ns)} together, and the request {time_taken(route.latency.mean_ns)}: "
        summary += f"{subject(call.kind, call.peer, call.text)}.{made_in(call.callers)}"
        yield Finding("n-plus-one", method_of(call.callers), summary, requests_command(seen))


def calls_by_route(seen: Observation) -> Iterator[tuple[RouteReport | None, CallReport]]:
    """A stream or a long poll calls for as long as its client likes."""
    for route in seen.requests.routes if seen.requests else ():
        if route.calls and not route.is_stream and not is_long_lived(seen, str(route.route)):
            yield from ((route, call) for call in route.calls)
    yield from ((None, call) for call in (*seen.calls.of_no_request, *seen.calls.unattributed))


def subject(kind: str, peer: str, text: str) -> str:
    if text[:1] in ("", "["):
        return f"{text} {kind} to {peer}".lstrip()
    return f"`{text if len(text) <= _MAX_TEXT else f'{text[:_MAX_TEXT]}...'}`"


def place(callers: Stack) -> str:
    names = (f"{it.name} ({os.path.basename(it.file)}:{it.line})" if it.line else it.name for it in callers[:2])
    return ", called by ".join(names)


def made_in(callers: Stack) -> str:
    return f" It is in {place(callers)}." if callers else ""


def method_of(callers: Stack) -> str | None:
    return callers[0].name if callers else None


def requests_command(seen: Observation, options: str = "") -> str:
    return " ".join(filter(None, ("dotnet-requests", options, f"{seen.pid} 10")))


def _slow_calls(seen: Observation) -> Iterator[tuple[int, Finding]]:
    least = MIN_SLOW_REQUESTS if seen.calls.share == 1 else 2
    for route, call in calls_by_route(seen):
        # In the background, a call that lasts may be a wait for work.
        if not route and (call.kind != "sql" or not call.callers or not call.latency.timed):
            continue
        running = call.running if call.oldest_running_ns >= SLOW_NS else 0
        is_stuck = route is not None and call.oldest_running_ns >= STUCK_SECONDS * 1e9
        is_most = route is not None and slow_count(route.latency) >= least and _share(route, call) > 0.5
        if (
            slow_count(call.latency) + running >= least
            or is_stuck
            or (is_most and route and not _is_repeated(route, call))
        ):
            yield call.total_ns, _described(seen, route, call)


def _described(seen: Observation, route: RouteReport | None, call: CallReport) -> Finding:
    figures = []
    if call.latency.timed:
        figures.append(
            f"takes {time_taken(call.latency.p50_ns)} at the median and {time_taken(call.latency.p99_ns)} at p99"
        )
    if call.oldest_running_ns >= max(SLOW_NS, call.latency.p99_ns):
        figures.append(
            f"has {counted(call.running, 'call')} with no answer, for up to {span(call.oldest_running_ns / 1e9)}"
        )
    summary = f"{subject(call.kind, call.peer, call.text)} {', and '.join(figures)}"
    if route:
        share = _share(route, call)
        summary += f". That is {min(1, share):.0%} of the time of {route.route}" if share else f", in {route.route}"
    summary += f".{made_in(call.callers)}{_open_transaction(seen, call.peer) if call.kind == 'sql' else ''}"
    command = requests_command(seen, f"--slower-than {SLOW_NS // 10**6}" if route and route.requests else "")
    return Finding("slow-call", method_of(call.callers), summary, command)


def _unseen_statements(seen: Observation) -> Iterator[Finding]:
    """Those that began before the run show in their pools. If nobody waits for one, it may be a job that takes long."""
    longest = max((it.seconds for it in seen.running.running if not it.is_stream), default=0) if seen.running else 0
    for pool in seen.pools:
        by_text = defaultdict(list)
        for each in pool.connections:
            if each.is_running and each.text and (each.seconds or 0) * 1e9 >= SLOW_NS:
                by_text[each.text].append(each)
        for alike in sorted(by_text.values(), key=len)[-1:]:
            first, seconds = alike[0], alike[0].seconds or 0
            is_awaited = pool.waiting or longest >= seconds / 2
            if is_awaited and (seconds >= STUCK_SECONDS or len(alike) >= MIN_SLOW_REQUESTS):
                summary = f"{subject('sql', pool.peer, first.text)} has {counted(len(alike), 'call')} with no answer, "
                summary += f"for up to {span(seconds)}.{made_in(first.callers)}{_open_transaction(seen, pool.peer)}"
                yield Finding("slow-call", method_of(first.callers), summary, requests_command(seen))


def _open_transaction(seen: Observation, peer: str) -> str:
    """A pool has its server's name, and a call its address."""
    pools = (each for each in seen.pools if each.peer.rpartition(":")[2] == peer.rpartition(":")[2])
    idle = [it for pool in pools for it in pool.connections if it.in_transaction and not it.is_running]
    oldest = max(idle, key=lambda each: each.seconds or 0, default=None)
    if oldest is None or (oldest.seconds or 0) * 1e9 < SLOW_NS:
        return ""
    text = f" It may wait for a lock: another connection has been idle in a transaction for {span(oldest.seconds or 0)}"
    text += f", after {subject('sql', peer, oldest.text)}" if oldest.text else ""
    return text + (f" in {place(oldest.callers[:1])}." if oldest.callers else ".")


def _share(route: RouteReport, call: CallReport) -> float:
    return (call.per_request or 0) * call.latency.mean_ns / (route.latency.mean_ns or 1)


def _is_repeated(route: RouteReport, call: CallReport) -> bool:
    least = MANY_CALLS_IF_SLOW if route.latency.mean_ns >= SLOW_NS else MANY_CALLS
    return (call.per_request or 0) >= least and call.text[:1] not in ("", "[")
