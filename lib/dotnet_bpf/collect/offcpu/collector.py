"""The time that threads spend blocked, summed in the kernel by the stack at which they left the CPU."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections import defaultdict

from dotnet_bpf.abi import offcpu as abi
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.offcpu import WaitTag
from dotnet_bpf.abi.unwind import COUNT_KEY
from dotnet_bpf.collect.collector import Collector, Context, Flush
from dotnet_bpf.collect.events import OffCpuEvent
from dotnet_bpf.collect.offcpu.idle import IdleStacks
from dotnet_bpf.collect.offcpu.sleepers import Blocked, OpenWait, Sleepers
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.on_demand import call
from dotnet_bpf.model import Diagnostic, Diagnostics, Ending, Labels, Recording, Sample, Unit, WarningCode
from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.stacks import code_addresses
from dotnet_bpf.unwind.counts import StackCounts, labels_of

_PREEMPTED_LEAF = "[preempted]"
_SCHEDULER = ("schedule", "__schedule")  # every wait ends in these, and then in the tracing
_NEVER = 2**64 - 1
_WORTH_A_SECOND_WALK_NS = 100_000_000


class OffCpuCollector(Collector):
    unit = Unit.MICROSECONDS

    def __init__(self, event: OffCpuEvent, context: Context, *, with_preemption: bool = False) -> None:
        """`with_preemption` also counts the time that a thread is ready to run, and waits for a CPU."""
        self._event = event
        self._tracker = context.tracker
        self._unwinder = context.need_unwinder()
        self._kernel_symbols = context.kernel_symbols
        self._program = program = self._unwinder.load(event.programs()[0])
        program.link_tail_call("wait_steps", "walk_wait")
        self._flush_wait = program.function("flush_wait")
        self._counts = StackCounts(self._unwinder, program)
        self._waits = program.map("waits", U64, abi.WAIT)
        self._window_map = program.map("window", U32, abi.WINDOW)
        self._window = abi.Window(0, 0, event.min_block_us * 1000, with_preemption)
        self._dropped = program.map("dropped_waits", U32, U64)
        self._sleepers = Sleepers(self._unwinder, program)
        self._lock = threading.Lock()  # for the sleepers
        self._diagnostics = Diagnostics()
        self._attached = contextlib.ExitStack()
        self._searched: set[Process] = set()
        self._seen_changes = -1
        self._tags_in_use: set[int] = set()
        self._dropped_before = self._idle_ns = 0
        self._running = False

    def prepare(self) -> None:
        self._window_map[0] = self._window
        self._attached.callback(os.close, self._program.attach_raw_tracepoint("sched_switch", "on_switch"))
        self._adopt_sleepers(patient=True)

    def start(self, time_ns: int) -> None:
        self._window = self._window._replace(start_ns=time_ns, end_ns=_NEVER)
        self._window_map[0] = self._window
        self._running = True

    def poll(self) -> None:
        if self._tracker.changes != self._seen_changes and self._lock.acquire(blocking=False):
            try:
                self._adopt_sleepers(patient=False)
            finally:
                self._lock.release()

    def stop(self, time_ns: int) -> None:
        if self._running:
            self._window_map[0] = self._window._replace(end_ns=time_ns)

    def detach(self) -> None:
        with self._attached:
            self.flush()
            self._running = False

    def flush(self) -> list[int]:
        if not self._running:
            return []
        with self._lock:
            self._mend_broken_stacks()
            waits = self._under_way()
            self._tags_in_use = {wait.key.tag for wait in waits}
            self._sleepers.mark()
        for wait in waits:
            call(self._flush_wait, wait.task)
        return [wait.key.stack for wait in waits]

    def take_samples(self, flush: Flush) -> list[Sample]:
        idle_stacks = functools.cache(IdleStacks)
        judged = functools.cache(lambda judge, target, stack: judge(idle_stacks(target), stack))
        in_state = functools.cache(Labels._replace)
        without_tracing = functools.cache(self._without_tracing)
        samples = []
        for tag, stack, ns, time_ns, labels in self._counts.take():
            if tag == WaitTag.PREEMPTED:
                stack, is_idle = stack._replace(leaf=_PREEMPTED_LEAF), IdleStacks.awaits_work
            elif blocked := Blocked(stack, labels) if tag == WaitTag.BLOCKED else self._sleepers.stacks.get(tag):
                stack, labels = blocked.stack._replace(kernel=without_tracing(blocked.stack.kernel)), blocked.labels
                is_idle = IdleStacks.blocks
            else:
                continue
            target = None if self._event.include_idle else self._tracker.at(stack.pid, stack.time_ns)
            if target and judged(is_idle, target, stack):
                self._idle_ns += ns
            elif microseconds := round(ns / 1000):
                labels = in_state(labels, state="preempted" if tag == WaitTag.PREEMPTED else "blocked")
                samples.append(Sample(self._event.name, stack, microseconds, time_ns, labels))
        with self._lock:
            self._sleepers.sweep(self._tags_in_use)
        return samples

    def take_recording(self) -> Recording:
        before, self._dropped_before = self._dropped_before, self._dropped[0]
        recording = Recording(self._event.name, self.unit, lost_events=self._dropped_before - before)
        idle_ns, self._idle_ns = self._idle_ns, 0
        if idle_ns:
            message = f"{idle_ns / 1e9:,.2f} s of idle runtime and thread-pool threads is left out; -I keeps it"
            recording.diagnostics.append(Diagnostic(WarningCode.IDLE_LEFT_OUT, message, count=idle_ns // 1000))
        return recording.noting(*self._diagnostics)

    def _adopt_sleepers(self, *, patient: bool) -> None:
        self._seen_changes = self._tracker.changes
        searched, self._searched = self._searched, set(self._tracker.processes)
        for process in self._searched - searched:
            try:
                self._sleepers.adopt(process, wait_for_tables=patient)
            except (OSError, Error) as error:
                if process.alive:
                    message = f"threads that were asleep at the start count only from their next wait: {error}"
                    self._diagnostics.add(Diagnostic(WarningCode.SLEEPERS_MISSED, message))

    def _under_way(self) -> list[OpenWait]:
        waits = self._waits.items()
        return [OpenWait(task, COUNT_KEY.unpack(wait.key), wait.began_ns) for task, wait in waits if wait.counted_to_ns]

    def _mend_broken_stacks(self) -> None:
        """Walks broken stacks again: a thread may have fallen asleep in code whose unwind table came only later."""
        before_ns = time.monotonic_ns() - _WORTH_A_SECOND_WALK_NS
        waits = [wait for wait in self._under_way() if wait.key.tag != WaitTag.PREEMPTED and wait.began_ns < before_ns]
        self._unwinder.stacks.catch_up()
        broken: defaultdict[int, dict[OpenWait, Blocked]] = defaultdict(dict)
        for wait in waits:
            key = wait.key
            blocked = self._sleepers.stacks.get(key.tag)
            blocked = blocked or Blocked(self._unwinder.stacks.get(key.stack, key.pid), labels_of(key))
            if blocked.stack.ending is Ending.BROKEN:
                broken[key.pid][wait] = blocked
        for process in self._tracker.processes:
            if process.pid in broken:
                with contextlib.suppress(OSError, Error):  # they stay as they are, and count as incomplete
                    self._sleepers.walk_again(process, broken[process.pid])

    def _without_tracing(self, kernel: tuple[int, ...]) -> tuple[int, ...]:
        for depth, address in reversed(list(enumerate(code_addresses(kernel)))):
            if self._kernel_symbols.name(address) in _SCHEDULER:
                return kernel[depth + 1 :]
        return kernel
