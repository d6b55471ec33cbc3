"""A stack for each thread, with no pause: the one in which it spends most of a brief moment."""

from __future__ import annotations

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from dotnet_bpf.collect.collector import Context, Flush
from dotnet_bpf.collect.events import WallEvent
from dotnet_bpf.collect.offcpu.idle import IdleStacks
from dotnet_bpf.collect.wall import WallCollector
from dotnet_bpf.model import Diagnostic, RawStack, Stack
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.process.threads import innermost_id, thread_name
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import ThreadState
from dotnet_bpf.unwind.target_filter import in_pid_namespace

EVENT = WallEvent("wall", frequency=499, include_idle=True)

_MOMENT_SECONDS, _TICK_SECONDS = 0.1, 0.02
_MOMENTS = 5  # at most, for threads that have to wait long for a CPU
_Weights = dict[int, Counter[tuple[str, RawStack]]]  # the time in each state and stack, by the thread's label


def read_stacks(
    context: Context, target: Target, meanwhile: Callable[[], object] = tuple
) -> tuple[list[ThreadState], list[Diagnostic]]:
    """The state of each thread that lives at the end. One that was never seen has no stack."""
    weights, diagnostics = watch_threads(context, target, meanwhile)
    target.sync()
    target.thread_names.read()
    symbolizer = StackSymbolizer(context.tracker.symbolizer_at, context.kernel_symbols.name)
    idle, threads = IdleStacks(target), []

    @functools.cache  # most of a thousand threads are in the same place
    def describe(state: str, raw: RawStack) -> tuple[Stack, bool]:
        return symbolizer.symbolize(raw), idle.blocks(raw) if state == "blocked" else idle.awaits_work(raw)

    for tid, label in thread_labels(target).items():
        name = target.thread_names.full_name(tid, thread_name(target.pid, tid))
        if weights[label]:
            state, raw = weights[label].most_common(1)[0][0]
            stack, is_idle = describe(state, raw._replace(leaf="", time_ns=0))
            threads.append(ThreadState(tid, name, state, stack, is_idle, len(weights[label]) == 1, route=raw.route))
        else:
            threads.append(ThreadState(tid, name, "unknown", ()))
    return threads, diagnostics


def watch_threads(
    context: Context, target: Target, meanwhile: Callable[[], object] = tuple
) -> tuple[_Weights, list[Diagnostic]]:
    """`meanwhile` is work for the time in which the kernel counts."""
    with context.need_unwinder().temporary_programs(by_thread=True):
        return _watch(context, target, meanwhile)


def _watch(context: Context, target: Target, meanwhile: Callable[[], object]) -> tuple[_Weights, list[Diagnostic]]:
    collector, unwinder = WallCollector(EVENT, context), context.need_unwinder()
    weights: _Weights = defaultdict(Counter)
    target.wait_ready()
    context.poll()
    unwinder.wait_ready()
    try:
        collector.prepare()
        collector.start(time.monotonic_ns())
        unseen = set(thread_labels(target).values())
        for _ in range(_MOMENTS):
            end = time.monotonic() + _MOMENT_SECONDS
            meanwhile()
            context.poll()
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, _TICK_SECONDS))
                context.poll()
            collector.flush()
            unwinder.advance_epoch(running=True)
            for sample in collector.take_samples(Flush(Sync.now(), (), for_report=True)):
                weights[sample.labels.tid][sample.labels.state, sample.stack] += sample.weight
            unseen -= weights.keys()
            if not unseen or unseen.isdisjoint(thread_labels(target).values()):
                break
    finally:
        collector.stop(time.monotonic_ns())
        collector.detach()
    return weights, [*collector.take_recording().diagnostics, *unwinder.diagnostics]


def thread_labels(target: Target) -> dict[int, int]:
    """The id that each thread's samples have, by the one that we see."""
    is_nested = in_pid_namespace() and target.process.ns_pid != target.pid
    return {tid: innermost_id(target.pid, tid) if is_nested else tid for tid in target.process.threads()}
