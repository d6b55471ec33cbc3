"""The processes that are traced, kept current as they load code, exec, fork and exit."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import replace
from enum import Enum, auto

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.perf_event import allow_many_descriptors
from dotnet_bpf.kernel.process_events import Executed, Forked, Mapped, ProcessEvent, ProcessEvents
from dotnet_bpf.model import Profile, RawProfile
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.detect import detect
from dotnet_bpf.symbols.native.kallsyms import KernelNames
from dotnet_bpf.symbols.stacks import name_profile
from dotnet_bpf.symbols.symbolizer import NameOptions, Symbolizer
from dotnet_bpf.targets.discovery import dotnet_processes
from dotnet_bpf.targets.target import Target

_RUNTIME_LIBRARIES = ("libcoreclr.so", "libmono")


class Follow(Enum):
    """Which other processes are traced as they appear."""

    NONE = auto()
    CHILDREN = auto()
    ALL = auto()  # every .NET process


class Targets:
    """It owns the processes that it is given."""

    def __init__(self, options: NameOptions, follow: Follow = Follow.NONE) -> None:
        allow_many_descriptors()
        self.follow = follow
        self.kernel_names = KernelNames()
        self.options = options
        # A program that we start may load and unload much within one tick of the run loop.
        self._events = ProcessEvents(urgent=follow is Follow.CHILDREN)
        self._first: Process | None = None
        self._alive: dict[int, Process] = {}
        self._by_pid: dict[int, list[Target]] = {}  # the oldest first
        self._descendants: set[int] = set()
        self._reported_as_ended: set[Target] = set()
        self._warnings: dict[str, None] = {}
        if follow is Follow.ALL:
            self._adopt_all()

    def add(self, process: Process, started_ns: int = 0) -> Target:
        self.expect(process)
        target = Target(process, self.options, started_ns)
        self._by_pid.setdefault(process.pid, []).append(target)
        return target

    def expect(self, process: Process) -> None:
        """Traces a process that is about to exec. What it does before that belongs to no target."""
        self._first = self._first or process
        self._alive[process.pid] = process

    @property
    def processes(self) -> list[Process]:
        return list(self._alive.values())

    @property
    def all(self) -> list[Target]:
        return [target for history in self._by_pid.values() for target in history]

    @property
    def running(self) -> list[Target]:
        return [target for target in self.all if not target.ended]

    @property
    def finished(self) -> bool:
        return self.follow is not Follow.ALL and self._first not in self._alive.values()

    @property
    def warnings(self) -> list[str]:
        several = len(self._by_pid) > 1
        own = (
            f"{target.name} (pid {target.pid}): {warning}" if several else warning
            for target in self.all
            for warning in target.warnings
        )
        return list(dict.fromkeys((*self._warnings, *own)))

    def warn(self, text: str) -> None:
        self._warnings[text] = None

    def at(self, pid: int, time_ns: int = 0) -> Target | None:
        """The program that the process ran at that time, or its latest."""
        return next((t for t in reversed(self._by_pid.get(pid, ())) if not time_ns or t.started_ns <= time_ns), None)

    def symbolizer_at(self, pid: int, time_ns: int = 0) -> Symbolizer | None:
        target = self.at(pid, time_ns)
        return target.symbolizer if target else None

    def wait_ready(self) -> None:
        for target in self.running:
            target.wait_ready()
        self.poll()

    def descriptors(self) -> list[int]:
        return [*self._events.descriptors(), *(process.fileno() for process in self._alive.values())]

    def poll(self) -> None:
        exited = [process for process in self._alive.values() if not process.alive]  # their last events are in by now
        strangers = {pid: time_ns for event in self._events.read() for pid, time_ns in self._apply(event)}
        for process in exited:
            self._end(process.pid)
            del self._alive[process.pid]
        for pid, time_ns in strangers.items():
            self._adopt(pid, time_ns)

    def sync(self) -> None:
        """Returns once all code up to now can be named."""
        self.poll()
        for target in self.running:
            target.sync()

    def name(self, raw: RawProfile) -> Profile:
        """Call `sync` first."""
        profile = name_profile(raw, self.symbolizer_at, self.kernel_names.name)
        profile.recording = replace(profile.recording, warnings=profile.recording.warnings + self.warnings)
        return profile

    def forget_ended(self) -> None:
        """Call it after each report. It frees the targets that had already ended at the one before."""
        for target in self._reported_as_ended:
            history = self._by_pid[target.pid]
            history.remove(target)
            target.close()
            if target.process not in (*self._alive.values(), *(other.process for other in history)):
                target.process.close()
            if not history:
                del self._by_pid[target.pid]
        self._reported_as_ended = {target for target in self.all if target.ended}

    def close(self) -> None:
        for target in self.all:
            target.close()
        for process in (*self._alive.values(), *(target.process for target in self.all)):
            process.close()
        self._events.close()

    def _apply(self, event: ProcessEvent) -> list[tuple[int, int]]:
        """Gives the pid of a process that may be one to follow, and since when it runs its program."""
        if isinstance(event, Mapped):
            if event.pid in self._alive:
                if (target := self.at(event.pid, event.time_ns)) and not target.ended:
                    target.add_mapping(event.mapping, event.time_ns)
            elif self.follow is Follow.ALL and os.path.basename(event.mapping.path).startswith(_RUNTIME_LIBRARIES):
                return [(event.pid, event.time_ns)]
        elif isinstance(event, Executed):
            if event.pid in self._alive:
                self._end(event.pid)
                self.add(self._alive[event.pid], event.time_ns)
            elif self.follow is Follow.ALL or event.pid in self._descendants:
                return [(event.pid, event.time_ns)]
        elif isinstance(event, Forked):
            self._descendants.discard(event.pid)  # an earlier process with this pid
            if self.follow is Follow.CHILDREN and (event.parent in self._alive or event.parent in self._descendants):
                self._descendants.add(event.pid)
        else:
            self._catch_up()
        return []

    def _catch_up(self) -> None:
        for target in self.running:
            target.refresh()
        if self.follow is Follow.ALL:
            self._adopt_all(time.monotonic_ns())

    def _adopt(self, pid: int, started_ns: int) -> None:
        with contextlib.suppress(Error), contextlib.ExitStack() as undo:  # it may be gone already
            process = undo.enter_context(Process(pid))
            if pid not in self._alive and (self.follow is Follow.CHILDREN or detect(process, process.maps())):
                self.add(process, started_ns)
                undo.pop_all()

    def _adopt_all(self, started_ns: int = 0) -> None:
        for process in dotnet_processes():
            if process.pid in self._alive:
                process.close()
            else:
                self.add(process, started_ns)

    def _end(self, pid: int) -> None:
        if target := self.at(pid):
            target.end()
