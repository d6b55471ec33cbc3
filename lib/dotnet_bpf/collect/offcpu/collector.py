"""The time that threads spend blocked, summed in the kernel by the stack at which they left the processor."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.offcpu.idle import IdleStacks
from dotnet_bpf.collect.offcpu.sleepers import MAX_COPIED_PAGES, Sleepers, Wait
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.bcc_loader import kernel_version
from dotnet_bpf.kernel.bpf.on_demand import call
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.model import Ending, RawProfile, RawStack, Recording, Unit
from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.stacks import code_addresses
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.counts import KEY_FIELDS, CountKey, StackCounts, full_table_warnings
from dotnet_bpf.unwind.unwinder import Walker, walker_text

_SAMPLED, _BLOCKED, _PREEMPTED = range(3)  # the tags of bpf/programs/sample.c and bpf/programs/offcpu/waits.h
_PREEMPTED_LEAF = "[preempted]"
_SCHEDULER = ("schedule", "__schedule")  # every wait ends in these, and then in the tracing
_FIRST_KERNEL_TO_TELL_STATE = (5, 18)
_NEVER = 2**64 - 1
_WORTH_A_SECOND_WALK_NS = 100_000_000


def create(request: Request, targets: Targets) -> OffCpu:
    return OffCpu(request, targets, "programs/offcpu.c")


def source_text(request: Request) -> str:
    return walker_text("programs/offcpu.c", request.storage_size, defines(request))


def defines(request: Request, *, preemption: bool = False) -> dict[str, int]:
    return {
        "KERNEL_FRAMES": request.kernel_frames,
        "BY_THREAD": request.threads,
        "COUNT_PREEMPTION": preemption,
        "SWITCH_TELLS_STATE": kernel_version() >= _FIRST_KERNEL_TO_TELL_STATE,
        "MAX_COPIED_PAGES": MAX_COPIED_PAGES,
    }


class _Times(NamedTuple):
    """Nanoseconds by stack."""

    blocked: Counter[RawStack]
    preempted: Counter[RawStack]
    running: Counter[RawStack]


class OffCpu:
    def __init__(self, request: Request, targets: Targets, file: str, sample_period_ns: int = 0) -> None:
        """With a sample period, `file` also counts samples, and the time between them that preemption takes."""
        self._request = request
        self._targets = targets
        self._sample_period_ns = sample_period_ns
        self._walker = Walker(targets, file, request.storage_size, defines(request, preemption=bool(sample_period_ns)))
        self._counts = StackCounts(self._walker)
        self._sleepers = Sleepers(self._walker, request.threads)
        self._waits = self._walker.program.table("waits", "Q", f"{KEY_FIELDS}QQ")
        self._window = self._walker.program.table("window", value="QQQ")
        self._dropped = self._walker.program.table("dropped_waits")
        self._dropped_before = 0
        self._attached = contextlib.ExitStack()
        self._searched: set[Process] = set()
        self._start_ns = 0
        self._running = False

    def arm(self) -> None:
        self._walker.link("wait_steps", "walk_wait", ProgramType.RAW_TRACEPOINT)
        self._walker.wait_ready()
        self._attached.callback(os.close, self._walker.program.attach_raw_tracepoint("sched_switch", "on_switch"))
        self._adopt_sleepers()
        self._start_ns = time.monotonic_ns()
        self._count_until(_NEVER)
        self._running = True

    def descriptors(self) -> list[int]:
        return self._walker.descriptors()

    def poll(self) -> None:
        self._walker.poll()
        self._adopt_sleepers()

    def disarm(self) -> None:
        with self._attached:
            if self._running:
                self._running = False
                self._count_until(time.monotonic_ns())
                self._settle()

    def drain(self) -> RawProfile:
        times = self._take_times()
        idle_ns = 0 if self._request.include_idle else self._remove_idle(times)
        stacks = {stack: us for stack, ns in sum(times, Counter()).items() if (us := round(ns / 1000))}
        warnings = full_table_warnings(stacks, self._request.storage_size)
        if idle_ns:
            warnings.append(f"{idle_ns / 1e9:,.2f} s of idle runtime and thread-pool threads is left out; -I keeps it")
        recording = Recording(
            self._request.event,
            Unit.MICROSECONDS,
            estimated=bool(self._sample_period_ns),
            lost_events=self._take_dropped(),
            warnings=warnings,
        )
        return RawProfile(recording, stacks)

    def close(self) -> None:
        self._walker.close()

    def _count_until(self, end_ns: int) -> None:
        self._window.set((0,), (self._start_ns, end_ns, self._request.min_block_us * 1000))

    def _adopt_sleepers(self) -> None:
        searched, self._searched = self._searched, set(self._targets.processes)
        for process in self._searched - searched:
            try:
                self._sleepers.adopt(process)
            except (OSError, Error) as error:
                self._targets.warn(f"threads that were asleep at the start count only from their next wait: {error}")

    def _settle(self) -> list[CountKey]:
        """Counts the waits that are under way, up to now, and gives their keys."""
        settle = self._walker.program.function("settle_wait", ProgramType.RAW_TRACEPOINT)
        self._mend_broken_stacks()
        waits = self._under_way()
        for wait in waits:
            call(settle, wait.task)
        return [wait.key for wait in waits]

    def _under_way(self) -> list[Wait]:
        return [
            Wait(task, CountKey._make(key), began_ns)
            for (task,), (*key, began_ns, counted_to_ns) in self._waits.items()
            if counted_to_ns
        ]

    def _mend_broken_stacks(self) -> None:
        before_ns = time.monotonic_ns() - _WORTH_A_SECOND_WALK_NS
        waits = [wait for wait in self._under_way() if wait.key.tag == _BLOCKED and wait.began_ns < before_ns]
        self._walker.catch_up()
        broken: defaultdict[int, dict[Wait, RawStack]] = defaultdict(dict)
        for wait in waits:
            if (stack := self._counts.stack_of(wait.key)).ending is Ending.BROKEN:
                broken[stack.pid][wait] = stack
        for process in self._targets.processes:
            if process.pid in broken:
                with contextlib.suppress(OSError, Error):  # they stay as they are, and count as incomplete
                    self._sleepers.walk_again(process, broken[process.pid])

    def _take_times(self) -> _Times:
        waiting = self._settle() if self._running else []
        weights = self._counts.drain(running=self._running, stacks_in_use=[key.stack for key in waiting])
        times = _Times(Counter(), Counter(), Counter())
        for (tag, stack), weight in weights.items():
            if tag == _SAMPLED:
                times.running[stack] += weight * self._sample_period_ns
            elif tag == _PREEMPTED:
                times.preempted[stack._replace(leaf=_PREEMPTED_LEAF)] += weight
            elif blocked := stack if tag == _BLOCKED else self._sleepers.stacks.get(tag):
                times.blocked[blocked._replace(kernel=self._without_tracing(blocked.kernel))] += weight
        self._sleepers.keep_only({key.tag for key in waiting})
        return times

    def _without_tracing(self, kernel: tuple[int, ...]) -> tuple[int, ...]:
        # From the root, since naming a BPF program would read all of kallsyms.
        for depth, address in reversed(list(enumerate(code_addresses(kernel)))):
            if self._targets.kernel_names.name(address) in _SCHEDULER:
                return kernel[depth + 1 :]
        return kernel

    def _remove_idle(self, times: _Times) -> int:
        """Gives the time that it took out."""
        self._targets.sync()
        idle_stacks = functools.cache(IdleStacks)
        idle_ns = 0
        for stacks, is_idle in ((times.blocked, IdleStacks.blocks), (times.preempted, IdleStacks.awaits_work)):
            for stack in list(stacks):
                if (target := self._targets.at(stack.pid, stack.time_ns)) and is_idle(idle_stacks(target), stack):
                    idle_ns += stacks.pop(stack)
        return idle_ns

    def _take_dropped(self) -> int:
        before, self._dropped_before = self._dropped_before, self._dropped.counter()
        return self._dropped_before - before
