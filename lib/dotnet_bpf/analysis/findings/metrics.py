"""The figures that dotnet-triage reports, worked out from what it observed."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.analysis.findings.waits import is_long_lived
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.model import Profile, WarningCode
from dotnet_bpf.model.activity import Activity
from dotnet_bpf.run.triage.observation import Observation
from dotnet_bpf.run.triage.vitals import latest, mean, per_second

_UNSEEN = (WarningCode.NO_RUNTIME_EVENTS, WarningCode.EVENT_STORM)


class Metrics(NamedTuple):
    """The names are JSON's keys. A figure that could not be had is None. One of cores is CPU seconds in a second.

    A rate or a share is of the whole time, and a size or a count is that at the end, unless it says otherwise.
    """

    seconds: float
    cpu_cores: float
    cpu_available_cores: float
    cpu_quota_cores: float | None
    periods: int | None
    throttled_periods: int | None
    resident_bytes: int
    memory_used_bytes: int | None  # of the limit that is fullest, by all who share it
    memory_limit_bytes: int | None
    heap_bytes: int | None
    heap_holes_bytes: int | None
    heap_limit_bytes: int | None
    gc_pause_share: float | None
    gc_pauses_per_second: float | None
    jit_cores: float
    allocated_bytes_per_second: float | None
    exceptions_per_second: float | None
    contentions_per_second: float | None
    lock_waiting_threads: float | None  # on average
    pool_threads: int | None
    pool_queue: float | None  # on average
    threads: int
    descriptors: int
    descriptor_limit: int | None
    timers: int | None
    assemblies: int | None
    finalizer_queue: int | None
    requests_per_second: float | None
    server_errors_per_second: float | None
    requests_estimated: bool
    running_requests: int | None  # without the long-lived ones
    long_lived_requests: int | None
    oldest_request_seconds: float | None


def metrics_of(seen: Observation) -> Metrics:
    samples, vitals, quota, room = seen.profiles[CPU_CLOCK], seen.vitals, seen.cpu.quota, seen.limits.memory
    compiling = sum(weight for stack, weight in samples.stacks.items() if Activity.JIT.value in (f.name for f in stack))
    paused_us, collections, throws = _runtime_rates(seen)
    requests, errors = _request_rates(seen)
    running = seen.running.running if seen.running else []
    lasting = {route for route in {each.route for each in running} if is_long_lived(seen, route)}
    ages = [each.seconds for each in running if not each.is_stream and each.route not in lasting]
    return Metrics(
        seconds=seen.seconds,
        cpu_cores=seen.cpu.cores,
        cpu_available_cores=seen.cpu.available_cores,
        cpu_quota_cores=quota.cores if quota else None,
        periods=quota.periods if quota else None,
        throttled_periods=quota.throttled if quota else None,
        resident_bytes=vitals[-1].resident,
        memory_used_bytes=room.total - room.size if room else None,
        memory_limit_bytes=room.total if room else None,
        heap_bytes=latest(vitals, "heap"),
        heap_holes_bytes=latest(vitals, "holes"),
        heap_limit_bytes=seen.limits.heap,
        gc_pause_share=None if paused_us is None else min(1, paused_us / 1e6),
        gc_pauses_per_second=collections,
        jit_cores=compiling * samples.recording.period_ns / 1e9 / seen.seconds,
        allocated_bytes_per_second=per_second(vitals, "allocated"),
        exceptions_per_second=throws,
        contentions_per_second=per_second(vitals, "contentions"),
        lock_waiting_threads=mean(vitals, "lock_waiters"),
        pool_threads=latest(vitals, "pool_threads"),
        pool_queue=mean(vitals, "pool_queue"),
        threads=vitals[-1].threads,
        descriptors=vitals[-1].descriptors,
        descriptor_limit=seen.limits.descriptors,
        timers=latest(vitals, "timers"),
        assemblies=latest(vitals, "assemblies"),
        finalizer_queue=latest(vitals, "finalizable"),
        requests_per_second=requests,
        server_errors_per_second=errors,
        requests_estimated=bool(requests) and not (seen.requests and seen.requests.share == 1),
        running_requests=len(ages) if seen.running else None,
        long_lived_requests=len(running) - len(ages) if seen.running else None,
        oldest_request_seconds=max(ages, default=0) if seen.running else None,
    )


def _runtime_rates(seen: Observation) -> tuple[float | None, ...]:
    """The GC's microseconds, its pauses and the exceptions in a second. Where memory does not tell, events may."""
    rates = [per_second(seen.vitals, name) for name in ("paused_us", "collections", "exceptions")]
    pauses, throws = (seen.profiles.get(event) for event in ("gc", "exception"))
    if rates[0] is None and pauses and _is_whole(pauses):
        count = sum(n for each in pauses.recording.histograms for _, _, n in each.buckets)
        rates[:2] = pauses.total / seen.seconds, count / seen.seconds
    if rates[2] is None and throws and _is_whole(throws):
        rates[2] = throws.total / seen.seconds
    return tuple(rates)


def _request_rates(seen: Observation) -> tuple[float | None, float | None]:
    """All requests and those with a 5xx. The probe counts those that end, and the connections those that begin."""
    report, begun = seen.requests, seen.running.begun / seen.seconds if seen.running else None
    if report is None:
        return begun, 0 if begun == 0 else None
    ended = report.requests / (max(1, report.recording.duration_ns) * report.share / 1e9)
    rate = max(begun or 0, ended)
    failed = sum(route.server_errors.total() for route in report.routes)
    return rate, (ended if report.share == 1 else rate) * failed / (report.requests or 1)


def _is_whole(profile: Profile) -> bool:
    return not any(each.code in _UNSEEN for each in profile.recording.diagnostics)
