"""The states of a recorded target's threads, from its long waits and its CPU samples."""

from __future__ import annotations

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from dotnet_bpf.model import RawStack
from dotnet_bpf.process.threads import thread_name
from dotnet_bpf.run.recording.buffer import Buffer, Span
from dotnet_bpf.run.recording.long_waits import Sleep
from dotnet_bpf.run.recording.spikes import LockLook
from dotnet_bpf.threads.dump import ThreadState
from dotnet_bpf.threads.stacks import thread_labels

_LATELY_NS = 15 * 10**8  # the samples are up to a second old when they are collected


def threads_now(buffer: Buffer, sleeps: Mapping[int, Sleep]) -> list[ThreadState]:
    """A thread that runs has the stack in which it was sampled most lately. One that was never seen is left out."""
    now = time.monotonic_ns()
    return _states(buffer, sleeps, thread_labels(buffer.target), Span(now - _LATELY_NS, now))


def threads_at_lock(buffer: Buffer, look: LockLook, stall: Span) -> list[ThreadState]:
    """The waiters and the holders."""
    tids = {*look.waits, *(holder for wait in look.waits.values() for holder in wait.holders)}
    labels = {tid: look.labels.get(tid, tid) for tid in tids}
    # A sample's time is the start of its slice, and one from before the wait may be of other work.
    states = _states(buffer, look.sleeps, labels, stall._replace(start_ns=stall.start_ns + 10**8))
    return [it._replace(wait=look.waits.get(it.tid)) for it in states]


def threads_asleep(buffer: Buffer, span: Span) -> list[ThreadState]:
    """One for each long wait of that time."""
    return list(_blocked(buffer, buffer.sleeps_in(span)))


def _states(buffer: Buffer, sleeps: Mapping[int, Sleep], labels: Mapping[int, int], span: Span) -> list[ThreadState]:
    target, sampled = buffer.target, defaultdict[int, Counter[RawStack]](Counter)
    states = {it.tid: it for it in _blocked(buffer, (sleeps[tid] for tid in labels if tid in sleeps))}
    for sample in buffer.samples_in(span):
        sampled[sample.labels.tid][sample.stack] += sample.weight
    for tid in labels.keys() - states.keys():
        for raw, _ in sampled[labels[tid]].most_common(1):
            name = target.thread_names.full_name(tid, thread_name(target.pid, tid))
            states[tid] = ThreadState(tid, name, "running", buffer.symbolize(raw), route=raw.route)
    return list(states.values())


def _blocked(buffer: Buffer, sleeps: Iterable[Sleep]) -> Iterable[ThreadState]:
    symbolize, names = functools.cache(buffer.symbolize), buffer.target.thread_names
    for it in sleeps:
        if it.stack:
            name, stack, seconds = (
                names.full_name(it.tid, it.name),
                symbolize(it.stack),
                None if it.is_idle else it.seconds,
            )
            yield ThreadState(
                it.tid, name, "blocked", stack, bool(it.is_idle), steady=True, route=it.stack.route, seconds=seconds
            )
