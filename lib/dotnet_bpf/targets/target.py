"""One traced program."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from dotnet_bpf.model import Diagnostic, Labels, Mapping, RawStack
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.death import DeathWatch
from dotnet_bpf.process.limits.container import find_container
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.pods import find_pod
from dotnet_bpf.progress import waiting_for
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.newer import what_is_off
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having, open_clr
from dotnet_bpf.runtime.detect import Family, Runtime, detect
from dotnet_bpf.runtime.eventpipe.shared import EventSessions
from dotnet_bpf.runtime.eventpipe.startup import startup_pause
from dotnet_bpf.symbols.activity.names import Activities
from dotnet_bpf.symbols.inlined.calls import InlinedCalls
from dotnet_bpf.symbols.inlined.prefetch import Prefetcher
from dotnet_bpf.symbols.inlined.roots import Roots
from dotnet_bpf.symbols.jit.symbols import JitSymbols
from dotnet_bpf.symbols.managed.application import OwnAssemblies
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.space import LiveSpace
from dotnet_bpf.symbols.symbolizer import Symbolizer
from dotnet_bpf.targets.discovery import application_name
from dotnet_bpf.targets.thread_names import ThreadNames

_RECENT_NS = 10**8  # an address that was passed on this lately is not passed on again

_log = logging.getLogger(__name__)


class Target:
    """One program that runs in a live process, with all that symbolizes its code. An exec starts another.

    `runtime` and `jit` are None until the program has loaded a runtime. Then each of `on_runtime` is called, and may
    subscribe to `events`. The symbols outlast the program, until `close`.
    """

    def __init__(
        self,
        process: Process,
        options: SymbolOptions,
        started_ns: int = 0,
        on_runtime: Sequence[Callable[[Target], None]] = (),
    ) -> None:
        self.process = process
        self.pid = process.pid
        self.name = application_name(process)
        self.container = find_container(process)
        self.pod = find_pod(process, self.container)
        self.started_ns = started_ns  # 0 if it was there before us
        self.ended = False
        self.death = DeathWatch(process, seen_starting=bool(started_ns))
        self.before_close: list[Callable[[Target], None]] = []  # for those who still need its files
        self.has_new_stacks = False  # since the last `sync`
        self.space = LiveSpace(process)
        self.own_code = OwnAssemblies(self.space, options.own_code)
        self.events = EventSessions(process, None)
        self.clr: ClrRuntime | None = None  # if it is a CoreCLR whose structures are known
        self.runtime: Runtime | None = None
        self.jit: JitSymbols | None = None
        self.thread_names = ThreadNames(process)
        self.activities: Activities | None = None
        self.inlined: InlinedCalls | None = None
        self._prefetcher: Prefetcher | None = None
        self._options = options
        self._may_be_paused = True
        self._on_runtime = on_runtime
        self._detecting = threading.Lock()
        self._recent: set[int] = set()
        self._recent_since_ns = 0
        self._pdb_reads, self._helper_reads = Pace(), Pace()
        try:
            self.assemblies = Assemblies(self.space, options.map_dir)
            self.symbolizer = Symbolizer(self.space, self.assemblies, None, options)
            self._look_for_runtime()
        except BaseException:
            self.space.close()
            raise

    @property
    def labels(self) -> Labels:
        """What all its samples have in common."""
        runtime = self.runtime.version if self.runtime else ""
        return Labels(
            self.pid,
            self.name,
            container=self.container.id,
            pod=self.container.pod,
            runtime=runtime,
            namespace=self.pod.namespace,
            pod_name=self.pod.name,
        )

    @property
    def diagnostics(self) -> list[Diagnostic]:
        found = [*self.death.diagnostics(), *self.space.diagnostics, *(self.jit.diagnostics if self.jit else ())]
        found += filter(None, [self._startup_pause()])
        return [replace(diagnostic, pid=self.pid) for diagnostic in found]

    @property
    def finished(self) -> bool:
        """Whether it has ended, and all that it sent has arrived."""
        return self.ended and (self.jit is None or self.jit.finished)

    def add_mapping(self, mapping: Mapping, time_ns: int) -> None:
        self.space.add(mapping, time_ns)
        if mapping.file_backed:
            self._look_for_runtime()

    def refresh(self) -> None:
        """Reads the maps again."""
        if not self.ended:
            self.space.refresh()
            self._look_for_runtime()

    def remember(self, stack: RawStack) -> None:
        """Keeps a new stack's symbols, since some can be had only while the process lives."""
        self.has_new_stacks = True
        if abs(stack.time_ns - self._recent_since_ns) > _RECENT_NS:
            self._recent, self._recent_since_ns = set(), stack.time_ns
        if self.jit and not self._recent.issuperset(stack.user):
            new = set(stack.user) - self._recent
            self._recent |= new
            self.jit.remember(new, stack.time_ns)
            if self.activities:
                self._helper_reads.run(self.activities.read_helpers)
            if self._options.lines:
                self._pdb_reads.run(self.assemblies.memory_pdbs)
            if self._prefetcher:
                self._prefetcher.add(stack)

    def wait_ready(self, seconds: float | None = None) -> None:
        """Waits until the code that was there at the start can be symbolized."""
        if self.jit and not self.jit.wait_ready(0):
            with waiting_for(f"{self.name} (pid {self.pid}) to list its methods"):
                self.jit.wait_ready(seconds)

    def sync(self, sync: Sync | None = None) -> bool:
        """Waits until all code up to then can be symbolized. False if the target did not answer in time."""
        self.has_new_stacks = False
        self.refresh()
        if self.activities and not self.ended:
            self.activities.read_helpers()
        return self.jit.sync(sync) if self.jit else True

    def end(self) -> None:
        """Lets go of the process, which has exited, runs another program, or is traced no longer. It never waits."""
        self.ended = True
        self.death.end()  # now, while the kernel still knows
        if self.jit:
            self.jit.request_close()

    def close(self) -> None:
        self.ended = True
        while self.before_close:
            self.before_close.pop()(self)
        if self._prefetcher:
            self._prefetcher.close()
        if self.jit:
            self.jit.close()
        self.space.close()

    def _startup_pause(self) -> Diagnostic | None:
        """A runtime pauses only once, so one that has got past that is not looked at again."""
        if self._may_be_paused and self.runtime and not self.ended:
            pause = startup_pause(self.process, self.runtime)
            self._may_be_paused = pause is not None
            return pause
        return None

    def _look_for_runtime(self) -> None:
        from dotnet_bpf.runtime.mono.diagnosis import diagnose

        with self._detecting:
            if self.runtime and not self.runtime.is_library:
                return
            runtime = detect(self.process, self.space.mappings())
            if not runtime or (self.runtime and runtime.is_library):
                return
            clr = open_clr(self.process, runtime)
            if clr is None and self._may_be_loading(runtime):
                return
            if self.process.alive:  # the kernel tells of an exec before the arguments are in place
                self.name = application_name(self.process)
            _log.info("%s (pid %d) runs %s", self.name, self.pid, runtime)
            self.assemblies.use_runtime(self.process, clr)
            if runtime.family is Family.CORECLR:
                self.own_code.read()
            self.clr, self.events = clr, EventSessions(self.process, clr)
            self.thread_names = ThreadNames(self.process, having(clr, Feature.THREADS))
            self.runtime = runtime
            self.space.diagnostics.add(*what_is_off(runtime, clr))
            if runtime.family is Family.MONO:
                self.space.diagnostics.add(*diagnose(self.process, starting=bool(self.started_ns)))
            for listener in self._on_runtime:
                listener(self)
            options = self._options._replace(may_be_brief=bool(self.started_ns))
            self.jit = JitSymbols(self.process, runtime, self.assemblies, self.events, options)
            self._make_symbolizer(runtime, self.jit)

    def _may_be_loading(self, runtime: Runtime) -> bool:
        """A runtime's descriptor can be read only once its library has been relocated."""
        if not (self.started_ns and runtime.is_libcoreclr):
            return False
        return not any(row.path.endswith(".dll") for row in self.space.mappings())

    def _make_symbolizer(self, runtime: Runtime, jit: JitSymbols) -> None:
        space, assemblies, clr = self.space, self.assemblies, having(self.clr, Feature.OBJECTS)
        self.activities = Activities(space, runtime.mapping, clr) if runtime.family is Family.CORECLR else None
        self.inlined = InlinedCalls(functools.partial(Roots, assemblies, jit, clr, space.refresh)) if clr else None
        self.symbolizer = Symbolizer(
            space, assemblies, jit, self._options, self.activities, self.inlined, self.own_code
        )
        if self.inlined and self._options.prefetch:  # with no options, since only a report's thread may read the PDBs
            ahead = Symbolizer(space, assemblies, jit, SymbolOptions(), self.activities, self.inlined, self.own_code)
            self._prefetcher = Prefetcher(ahead.inlined_frames)
