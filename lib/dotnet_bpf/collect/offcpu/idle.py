"""Telling a thread that waits for work from one whose work waits. Where that is unclear, a thread is not idle."""

from __future__ import annotations

import os
import re

from dotnet_bpf.model import Ending, Frame, FrameKind, RawStack
from dotnet_bpf.symbols.stacks import code_addresses
from dotnet_bpf.targets.target import Target

_C_LIBRARIES = ("libc.so", "libc-", "libpthread", "ld-musl")
_RUNTIME_HELPERS = (
    "libclrgc",
    "libSystem.Native",
    "System.Native",
    "liblttng-ust",
    "libmono-native",
    "libmono-profiler",
)

# The loops in which the framework's own threads wait for something to do.
_IDLE_LOOP = r"""
    System\.Threading\.( LowLevelLifoSemaphore::Wait | TimerQueue::TimerThread | Timer\+Scheduler::SchedulerThread
        | PortableThreadPool\+( GateThread::GateThreadStart | WaitThread::WaitThreadStart ) )
    | System\.Net\.Sockets\.SocketAsyncEngine::EventLoop
    | System\.Diagnostics\.Tracing\.CounterGroup::PollForValues
    | System\.IO\.FileSystemWatcher\+\w+::(ProcessEvents|TryReadEvent)
    | Microsoft\.AspNetCore\.Server\.Kestrel\.[\w.]+\.Heartbeat::TimerLoop
    | Microsoft\.Extensions\.Logging\.Console\.ConsoleLoggerProcessor::(ProcessLogQueue|TryDequeue) """
# What may lie between such a loop and the system call.
_WAITING = r"""
    Interop\+Sys:: | (\w+::)?IL_STUB_PInvoke
    | System\.Threading\.( (LowLevel\w+ | WaitHandle | WaitSubsystem[\w+]* | Monitor | Condition | ManualResetEventSlim)
        ::<?(Wait|ObjWait|TimedWait|InternalWait) | Thread::<?(Sleep|UninterruptibleSleep|Yield) ) """


class IdleStacks:
    """The judge of one target's stacks. It remembers each address, so it serves one batch of samples."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._frames: dict[int, Frame] = {}
        self._idle_loop, self._waiting = (re.compile(rule, re.VERBOSE) for rule in (_IDLE_LOOP, _WAITING))

    def blocks(self, stack: RawStack) -> bool:
        return self.awaits_work(stack) or self._is_runtime_thread(stack)

    def awaits_work(self, stack: RawStack) -> bool:
        """Whether a managed loop waits for its next job. A pool thread first yields the CPU for a while."""
        if not stack.user or not self._is_in(stack.user[0], _C_LIBRARIES):
            return False
        for address in code_addresses(stack.user):
            if self._is_in(address, _C_LIBRARIES) or self._is_runtime(address):
                continue
            frame = self._frame(address, stack.time_ns)
            if self._idle_loop.match(frame.name):
                return True
            if frame.kind is not FrameKind.STUB and not self._waiting.match(frame.name):
                break
        return False

    def _is_runtime_thread(self, stack: RawStack) -> bool:
        """The finalizer, the tiered compiler, the GC's workers and the like wait with no managed frame at all."""
        # The main thread starts in the program itself, and one that is blocked in other code has had a page fault.
        ends = stack.user[:1] + stack.user[-1:]
        if stack.ending is not Ending.COMPLETE or not all(self._is_in(address, _C_LIBRARIES) for address in ends):
            return False
        others = [address for address in code_addresses(stack.user) if not self._is_in(address, _C_LIBRARIES)]
        return bool(others) and all(map(self._is_runtime, others))

    def _is_runtime(self, address: int) -> bool:
        runtime, mapping = self._target.runtime, self._target.space.mapping_at(address)
        if runtime is None or mapping is None:
            return False
        if mapping.path != runtime.mapping.path:
            return self._is_in(address, _RUNTIME_HELPERS)
        # A single-file program holds its precompiled methods in the same file as its runtime.
        return self._target.assemblies.at(address) is None

    def _is_in(self, address: int, libraries: tuple[str, ...]) -> bool:
        mapping = self._target.space.mapping_at(address)
        return mapping is not None and os.path.basename(mapping.path).startswith(libraries)

    def _frame(self, address: int, time_ns: int) -> Frame:
        if address not in self._frames:
            self._frames[address] = self._target.symbolizer.frame(address, time_ns)
        return self._frames[address]
