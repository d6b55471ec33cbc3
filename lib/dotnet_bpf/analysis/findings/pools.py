"""Findings about pools of connections."""

from __future__ import annotations

from collections import Counter

from dotnet_bpf.analysis.findings.blame import culprit_of, through
from dotnet_bpf.analysis.findings.calls import calls_by_route, made_in, method_of, place, requests_command, subject
from dotnet_bpf.analysis.findings.finding import STUCK_SECONDS, Answers, Finding, lacking, threads_of
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.analysis.memory_advice import heapshot_command
from dotnet_bpf.analysis.source_names import source_stack
from dotnet_bpf.model import Stack
from dotnet_bpf.model.units import counted, span
from dotnet_bpf.requests.results import BusyConnection, CallReport, PoolReport, RouteReport
from dotnet_bpf.run.triage.observation import Need, Observation
from dotnet_bpf.runtime.libraries.drivers import DRIVERS
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT, Driver

MIN_CONNECTS, CONNECTS_A_REQUEST = 10, 0.8
_IDLE_SECONDS_IF_EMPTY = 1.0


def leaked(seen: Observation, _metrics: Metrics) -> Answers:
    for pool in seen.pools:
        if held := _held_and_idle(pool):
            (text, callers), _ = Counter((it.text, it.callers) for it in held).most_common(1)[0]
            oldest = max(each.seconds or 0 for each in held)
            summary = f"{_state(pool)} {len(held):,} are held and idle{f', for up to {span(oldest)}' if oldest else ''}"
            summary += ", so they were probably never disposed."
            if text:
                summary += (
                    f" Most last ran {subject('sql', pool.peer, text)}{f', in {place(callers)}' if callers else ''}."
                )
            waiter, waiting = _waiters(seen, pool)
            command = requests_command(seen)
            if not callers:
                summary += " Who took them was not seen."
                command = heapshot_command(_driver(pool).connection_type, str(seen.pid))
            yield Finding("pool", method_of(callers) or waiter, summary + waiting, command)
    yield from lacking(seen, "pool", Need.POOLS)


def exhausted(seen: Observation, _metrics: Metrics) -> Answers:
    """Its connections are at work. A queue of a moment is what a limit is for, so this one must be long."""
    for pool in seen.pools:
        if (
            pool.limit
            and pool.busy >= pool.limit
            and pool.waiting >= max(2, pool.limit / 2)
            and not _held_and_idle(pool)
        ):
            waiter, waiting = _waiters(seen, pool)
            running = Counter((it.text, it.callers) for it in pool.connections if it.is_running and it.text)
            summary, callers = _state(pool), Stack()
            for (text, callers), count in running.most_common(1):
                summary += f" {count:,} run {subject('sql', pool.peer, text)}.{made_in(callers)}"
            yield Finding("pool", method_of(callers) or waiter, summary + waiting, requests_command(seen))


def unused(seen: Observation, _metrics: Metrics) -> Answers:
    pairs = list(calls_by_route(seen))
    for route, call in pairs:
        if route and call.kind != "tcp" and (connects := _connects_for(route, call, pairs)) >= CONNECTS_A_REQUEST:
            pools = sum(each.pools for each in seen.pools if each.peer == call.peer)
            summary = f"{route.route} opens {connects:,.1f} new connections to {call.peer} for each request."
            if call.kind == "sql":
                summary += " Pooling is off, or each call has its own connection string or data source."
            elif pools > 1:
                summary += f" It has {pools:,} pools for that host, as when each call makes a new HttpClient."
            else:
                summary += " Each call makes a new HttpClient, or the server closes each connection."
            yield Finding("pool", method_of(call.callers), summary + made_in(call.callers), requests_command(seen))


def _connects_for(route: RouteReport, call: CallReport, pairs: list[tuple[RouteReport | None, CallReport]]) -> float:
    """For each request. Those of HTTP/2 are under none, so they go to the route that makes nearly all calls there."""
    if call.text == CONNECT:
        return call.per_request or 0 if call.calls >= MIN_CONNECTS else 0
    port = call.peer.rpartition(":")[2]
    alike = [(its, it) for its, it in pairs if it.kind == "http" and it.peer.endswith(f":{port}")]
    connects = sum(it.calls for its, it in alike if it.text == CONNECT and not its)
    is_main = call.calls >= CONNECTS_A_REQUEST * sum(it.calls for _, it in alike if it.text != CONNECT)
    return (call.per_request or 0) * connects / call.calls if call.calls and is_main and connects >= MIN_CONNECTS else 0


def _held_and_idle(pool: PoolReport) -> list[BusyConnection]:
    """Empty unless they take half of the pool. One that was never used has no age."""
    is_empty = bool(pool.limit and pool.busy >= pool.limit and pool.waiting)
    least = _IDLE_SECONDS_IF_EMPTY if is_empty else STUCK_SECONDS
    idle = [
        it for it in pool.connections if not it.is_running and (is_empty if it.seconds is None else it.seconds >= least)
    ]
    return idle if pool.limit and 2 * len(idle) >= pool.limit and (is_empty or len(idle) > 1) else []


def _state(pool: PoolReport) -> str:
    text = f"{pool.busy:,} of the {pool.limit:,} connections of {pool.library}'s pool for {pool.peer} are out"
    return text + (
        f", and {counted(pool.waiting, 'caller')} {'wait' if pool.waiting > 1 else 'waits'}." if pool.waiting else "."
    )


def _waiters(seen: Observation, pool: PoolReport) -> tuple[str | None, str]:
    """The method that most of them are in, and a sentence."""
    pattern = _driver(pool).waits_for_pool
    pending = Counter({call.stack: count for call, count in (seen.threads.awaits if seen.threads else {}).items()})
    stacks = through(pending + Counter(thread.stack for thread in threads_of(seen)), pattern)
    culprit = culprit_of({source_stack(stack): count for stack, count in stacks.items()}, waiting=True)._replace(
        doing=""
    )
    return culprit.method, f" The callers wait in {culprit.place}." if culprit.method else ""


def _driver(pool: PoolReport) -> Driver:
    return next(each for each in DRIVERS if each.library == pool.library)
