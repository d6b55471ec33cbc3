"""Findings about locks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dotnet_bpf.analysis.findings.blame import culprit_of, through
from dotnet_bpf.analysis.findings.finding import (
    STUCK_SECONDS,
    Answers,
    Finding,
    lacking,
    profile_command,
    threads_command,
    threads_of,
)
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.model import Stack
from dotnet_bpf.run.triage.observation import Need, Observation
from dotnet_bpf.threads.dump import ThreadState
from dotnet_bpf.threads.locks import is_entering_lock

WAITING_THREADS, WAITERS_AT_THE_END, CONTENTIONS_A_SECOND = 0.5, 3, 2000


def deadlock(seen: Observation, _metrics: Metrics) -> Answers:
    if not (seen.threads and seen.threads.deadlocks):
        yield from lacking(seen, "deadlock", Need.THREADS, Need.LOCKS)
        return
    cycle, *others = seen.threads.deadlocks
    threads = [next(each for each in seen.threads.threads if each.tid == tid) for tid in cycle]
    methods = [culprit_of([each.stack], waiting=True).method for each in threads]
    places = ", ".join(
        f"{it.tid} in {method or 'no method of yours'}"
        + (f" for {it.wait.type}" if it.wait and " " in it.wait.type else "")
        for it, method in zip(threads, methods, strict=True)
    )
    summary = f"{len(cycle)} threads wait for each other's locks: {places}."
    if others:
        summary += f" So do {len(others)} more sets."
    yield Finding("deadlock", next(filter(None, methods), None), summary, threads_command(seen))


def deadlocked(seen: Observation) -> set[int]:
    """The threads of the cycles, and those that wait for them."""
    found = {tid for cycle in seen.threads.deadlocks for tid in cycle} if seen.threads else set()
    while more := {it.tid for it in threads_of(seen) if it.wait and found.intersection(it.wait.holders)} - found:
        found |= more
    return found


def contention(seen: Observation, metrics: Metrics) -> Answers:
    hopeless = deadlocked(seen)
    waiters = [it for it in threads_of(seen) if it.tid not in hopeless and (it.wait or is_entering_lock(it.stack))]
    average, rate = metrics.lock_waiting_threads, metrics.contentions_per_second or 0
    stuck = sum((each.seconds or 0) >= STUCK_SECONDS for each in waiters) if len(waiters) < WAITERS_AT_THE_END else 0
    if average is not None and average - len(hopeless) - stuck >= WAITING_THREADS:
        summary = f"On average {average:,.1f} threads wait for a lock."
    elif len(waiters) >= WAITERS_AT_THE_END:
        summary = f"{len(waiters):,} threads wait for a lock."
    elif rate >= CONTENTIONS_A_SECOND:
        summary = f"Threads wait for a lock {rate:,.0f} times a second."
    else:
        yield from lacking(seen, "contention", Need.FIGURES, Need.THREADS)
        return
    spinning = through(seen.profiles[CPU_CLOCK].stacks, r"^\[Monitor\.\w*Enter|Lock::TryEnterSlow")
    command = profile_command(seen, "-e lock") if rate >= 1 else threads_command(seen)
    yield contended(seen, summary, waiters, command, spinning)


def contended(
    seen: Observation, summary: str, waiters: Sequence[ThreadState], command: str, spinning: Iterable[Stack] = ()
) -> Finding:
    """The finding, with where they wait and where the holder is."""
    culprit = culprit_of([each.stack for each in waiters] or spinning, waiting=True)
    threads = {thread.tid: thread for thread in threads_of(seen)}
    holders = (tid for each in waiters if each.wait and each.wait.is_steady for tid in each.wait.holders)
    holder = culprit_of([threads[tid].stack for tid in holders if tid in threads], waiting=True)
    summary += culprit._replace(doing="").most("wait") + (f" Its holder is in {holder.place}." if holder.method else "")
    return Finding("contention", culprit.method, summary, command, cause=holder.method or "")
