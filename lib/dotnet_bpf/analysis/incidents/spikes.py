"""The findings of spikes. They are triage's kinds, for a stretch that is too short for its means."""

from __future__ import annotations

from collections import Counter

from dotnet_bpf.analysis.findings import errors, locks, routes
from dotnet_bpf.analysis.findings.blame import culprit_of, through
from dotnet_bpf.analysis.findings.calls import made_in, method_of, requests_command, subject
from dotnet_bpf.analysis.findings.cpu import WARM_UP_SECONDS
from dotnet_bpf.analysis.findings.finding import Answers, Finding, profile_command, threads_of
from dotnet_bpf.analysis.findings.metrics import metrics_of
from dotnet_bpf.analysis.findings.routes import SlowRoute, time_taken
from dotnet_bpf.analysis.findings.waits import is_long_lived
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.model import Stack
from dotnet_bpf.model.units import counted
from dotnet_bpf.requests.results import POOL_WAIT
from dotnet_bpf.run.recording.buffer import WAITS
from dotnet_bpf.run.recording.spikes import Spike, SpikeKind
from dotnet_bpf.run.triage.observation import Observation

_STARTING_UP = r"^\[(JIT|type loading|assembly loading|preparing a method)\]$"
_INDUCING, _COLLECTING = r"^System\.GC::_?Collect|^\[GC\.Collect", r"^\[GC\]$"


def findings_of(seen: Observation, spike: Spike) -> list[Finding]:
    """Empty if it is no fault after all."""
    rule = {SpikeKind.PAUSE: _pause, SpikeKind.LOCK: _lock, SpikeKind.FAILURES: _failures}.get(spike.kind, _request)
    return [each for each in rule(seen, spike) if isinstance(each, Finding)][:1]


def _pause(seen: Observation, spike: Spike) -> Answers:
    """A server GC runs on threads of its own, while the one that set it off sleeps."""
    assert spike.pause
    running, asleep, pause = seen.profiles[CPU_CLOCK].stacks, seen.profiles[WAITS].stacks, spike.pause
    asking = culprit_of(through(running, _INDUCING) or through(asleep, _INDUCING))
    culprit = asking if asking.method else culprit_of(through(running, _COLLECTING))
    culprit = (culprit if culprit.method else culprit_of(through(asleep, _COLLECTING)))._replace(doing="")
    collections = "a collection" if pause.collections == 1 else f"{pause.collections:,} collections, one"
    summary = f"The GC stopped it for {time_taken(1000 * pause.microseconds)}, "
    summary += f"in {collections} of generation {pause.generation}."
    if culprit.method:
        summary += f" {culprit.place} {'asked for it' if asking.method else 'set it off, by allocating'}."
    yield Finding("gc", culprit.method, summary, profile_command(seen, f"-e {'gc' if asking.method else 'alloc'}"))


def _lock(seen: Observation, spike: Spike) -> Answers:
    yield from locks.deadlock(seen, metrics_of(seen))
    waiters = [it for it in threads_of(seen) if it.wait]
    holders = {tid for it in waiters if it.wait for tid in it.wait.holders}
    held = {it.stack: 1 for it in threads_of(seen) if it.tid in holders}
    if seen.age < WARM_UP_SECONDS and (
        through(held, _STARTING_UP) or any(it.wait and " " in it.wait.type for it in waiters)
    ):
        return  # code is compiled and types are set up under locks, once
    if waiters:
        waited = time_taken(spike.end_ns - spike.start_ns)
        summary = f"{counted(max(spike.waiters, len(waiters)), 'thread')} waited for a lock, "
        summary += f"the first for at least {waited}{'' if spike.is_over else ' so far'}."
        yield locks.contended(seen, summary, waiters, profile_command(seen, "-e lock"))


def _failures(seen: Observation, _spike: Spike) -> Answers:
    if seen.requests and any(errors.failing_routes(seen.requests)):
        for finding in errors.failing(seen, metrics_of(seen)):
            if isinstance(finding, Finding) and not finding.method:
                route = max(seen.requests.routes, key=lambda it: it.server_errors.total()).route
                culprit = culprit_of(_stacks_of(seen, str(route)))._replace(doing="")
                place = f" That route ran {culprit.place}." if culprit.method else ""
                yield finding._replace(method=culprit.method, summary=finding.summary + place)
            else:
                yield finding


def _request(seen: Observation, spike: Spike) -> Answers:
    if is_long_lived(seen, spike.route):
        return
    request, taken = spike.request, time_taken(spike.end_ns - spike.start_ns)
    figures = f"had a request that took {taken}" if request else f"has a request that has run for {taken} so far"
    figures += f" (trace {request.trace_id})" if request and request.trace_id else ""
    times: Counter[tuple[str, str, str, Stack]] = Counter()
    for step in request.steps if request else ():
        times[step.kind, step.peer, step.text, step.callers] += step.duration_ns or 0
    for (kind, peer, text, callers), ns in times.most_common(1):
        if 2 * ns > spike.end_ns - spike.start_ns:
            what = f"the wait for a connection to {peer}" if kind == POOL_WAIT else subject(kind, peer, text)
            summary = f"{spike.route} {figures}. {time_taken(ns)} of that went to {what}.{made_in(callers)}"
            yield Finding(
                "pool" if kind == POOL_WAIT else "slow-call", method_of(callers), summary, requests_command(seen)
            )
    finding = routes.explained(seen, SlowRoute(spike.route, figures, spike.seconds))
    summary = finding.summary.replace(" Most are in ", " It was in ")
    yield finding._replace(summary=summary if finding.method else f"{summary} Where it waited was not seen.")


def _stacks_of(seen: Observation, route: str) -> Counter[Stack]:
    stacks: Counter[Stack] = Counter()
    for labels, weights in seen.profiles[CPU_CLOCK].by_labels.items():
        stacks.update(weights if labels.route == route else {})
    return stacks
