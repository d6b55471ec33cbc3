"""One look at a process's threads, locks and pending async calls."""

from __future__ import annotations

import functools
import importlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping

from dotnet_bpf.arch import machine
from dotnet_bpf.errors import Error
from dotnet_bpf.formats import fsharp
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.descriptors import Descriptors
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import asleep_since, seconds_asleep, system_call
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import ThreadDump, ThreadState
from dotnet_bpf.threads.locks import Locks
from dotnet_bpf.threads.stacks import read_stacks
from dotnet_bpf.threads.waits import with_locks
from dotnet_bpf.unwind.unwinder import StackOptions

ReadStacks = Callable[[Target], tuple[list[ThreadState], list[Diagnostic]]]

_log = logging.getLogger(__name__)


def dump_threads(process: Process, names: SymbolOptions, *, with_awaits: bool) -> ThreadDump:
    """It takes the process over. A hung runtime may not answer, so it is asked only if its memory cannot be read."""
    names = names._replace(
        lines=True, native_lines=False, follow_jit=False, rundowns=Rundowns.NEVER, prefetch=False, after_exit=False
    )
    with process, TraceSession(names, StackOptions(by_thread=True)) as session:
        meanwhile = functools.partial(importlib.import_module, "numpy") if with_awaits else tuple
        stacks = functools.partial(read_stacks, session, meanwhile=meanwhile)
        return read_threads(session.attach(process), stacks, with_awaits=with_awaits)


def read_threads(target: Target, stacks: ReadStacks, *, with_awaits: bool) -> ThreadDump:
    before = {tid: asleep_since(target.pid, tid) for tid in target.process.threads()}
    threads, diagnostics = stacks(target)
    _log.info("read the stacks of %d threads", len(threads))
    dump = ThreadDump(
        target.name, target.pid, str(target.runtime), _with_ages(target, threads, before), [], Counter(), diagnostics
    )
    if clr := having(target.clr, Feature.LOCKS):
        dump = with_locks(dump, Locks(target.process, clr), before)
        _log.info("read the locks")
        dump = _with_awaits(dump, target, clr) if with_awaits else dump
    else:
        why = f"{target.runtime} is not {known_releases(8)}"
        message = f"the holders of locks and pending async calls are left out: {why}"
        diagnostics.append(Diagnostic(WarningCode.LOCKS_UNKNOWN, message))
    if not target.process.alive:
        raise Error(f"process {target.pid} exited while its threads were being read.")
    if missed := sum(not thread.stack for thread in threads):
        message = f"there is no stack for {missed:,} of the threads, which had only just begun or got no CPU in time"
        diagnostics.append(Diagnostic(WarningCode.THREADS_MISSED, message, count=missed))
    diagnostics += target.diagnostics
    return dump


def _with_ages(target: Target, threads: list[ThreadState], before: Mapping[int, object]) -> list[ThreadState]:
    """Says for how long, and in which system call, each thread is blocked that has not run since `before`."""
    pid, descriptors = target.pid, functools.cache(lambda: Descriptors(target.process))
    ages = seconds_asleep(pid, (it.tid for it in threads if it.state == "blocked" and before.get(it.tid)))
    calls = {it.tid: system_call(pid, it.tid) for it in threads if it.state == "blocked" and not it.idle}

    def completed(thread: ThreadState) -> ThreadState:
        if before.get(thread.tid) is None or before[thread.tid] != asleep_since(pid, thread.tid):
            return thread
        number, descriptor = calls.get(thread.tid) or (-1, 0)
        doing = machine.BLOCKING_CALLS.get(number, "")
        doing = doing.format(descriptors().describe(descriptor)) if "{}" in doing else doing
        return thread._replace(seconds=ages.get(thread.tid), doing=doing)

    return list(map(completed, threads))


def _with_awaits(dump: ThreadDump, target: Target, clr: ClrRuntime) -> ThreadDump:
    from dotnet_bpf.threads.awaits import PendingCalls  # NumPy takes long to import

    awaits, diagnostics = PendingCalls(target, clr).find()
    _log.info("found %d pending calls", awaits.total())
    dump.diagnostics.extend(diagnostics)
    if clr.find_type(fsharp.CORE_LIBRARY, fsharp.TRAMPOLINE):
        message = "it uses F# async { }, whose pending calls are closures, and are not listed. Those of task { } are"
        dump.diagnostics.append(Diagnostic(WarningCode.AWAITS_INCOMPLETE, message))
    return dump._replace(awaits=awaits)
