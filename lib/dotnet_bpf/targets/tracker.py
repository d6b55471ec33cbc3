"""Which processes are traced, kept current as they load code, exec, fork and exit."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto
from typing import Protocol

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.process_events import Executed, Exited, Forked, Mapped, Missed, ProcessEvent
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.process.live import NoSuchProcess, Process
from dotnet_bpf.runtime.detect import detect
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.symbolizer import Symbolizer
from dotnet_bpf.targets.discovery import application_name, descendants, dotnet_processes
from dotnet_bpf.targets.target import Target

_RUNTIME_LIBRARIES = ("libcoreclr.so", "libmono")

_log = logging.getLogger(__name__)


class Follow(Enum):
    """Which other processes are traced as they appear."""

    NONE = auto()
    CHILDREN = auto()
    ALL = auto()  # every .NET process


class ProcessEventSource(Protocol):
    def descriptors(self) -> list[int]: ...

    def read(self) -> list[ProcessEvent]: ...


class Tracker:
    """The traced processes, and the programs that they run or have run. It owns the processes that it is given.

    One thread calls `poll`. Another may read, and `release` the targets that have ended.
    """

    def __init__(self, events: ProcessEventSource, options: SymbolOptions, follow: Follow = Follow.NONE) -> None:
        self.follow = follow
        self.on_runtime: list[Callable[[Target], None]] = []  # see Target
        self.is_wanted: Callable[[Process], bool] = lambda _: True  # of those that it finds by itself
        self.diagnostics = Diagnostics()
        self.changes = 0  # it rises whenever `processes` or `running` changes
        self._events = events
        self._options = options
        self._lock = threading.Lock()  # for the two dictionaries
        self._alive: dict[int, Process] = {}
        self._by_pid: dict[int, tuple[Target, ...]] = {}  # the oldest first
        self._exits = select.epoll()
        self._first: Process | None = None
        self._descendants: set[int] = set()  # those that are not traced, having run no program of their own

    def add(self, process: Process, started_ns: int = 0) -> Target:
        """Traces the program that a process runs now. If that fails, the process is still the caller's."""
        target = Target(process, self._options, started_ns, self.on_runtime)
        with self._lock:
            self._by_pid[process.pid] = (*self._by_pid.get(process.pid, ()), target)
        self.expect(process)
        _log.info("tracing %s (pid %d)", target.name, target.pid)
        return target

    def expect(self, process: Process) -> None:
        """Traces a process that is about to exec. What it does before that belongs to no target."""
        self._first = self._first or process
        if process.pid not in self._alive:
            self._exits.register(process, select.EPOLLIN)
        with self._lock:
            self._alive[process.pid] = process
        self.changes += 1

    def add_all(self, started_ns: int = 0) -> None:
        """Adds every .NET process that is not yet traced."""
        for process in dotnet_processes():
            self._adopt(process, started_ns)

    @property
    def processes(self) -> list[Process]:
        with self._lock:
            return list(self._alive.values())

    @property
    def all(self) -> list[Target]:
        with self._lock:
            return [target for history in self._by_pid.values() for target in history]

    @property
    def running(self) -> list[Target]:
        return [target for target in self.all if not target.ended]

    @property
    def finished(self) -> bool:
        """Whether the processes that the run is about have exited."""
        if self.follow is Follow.NONE:
            return not self._alive
        return self.follow is not Follow.ALL and not (self._first and self._alive.get(self._first.pid) is self._first)

    def at(self, pid: int, time_ns: int = 0) -> Target | None:
        """The program that the process ran at that time, or its latest."""
        for target in reversed(self._by_pid.get(pid, ())):
            if not time_ns or target.started_ns <= time_ns:
                return target
        return None

    def symbolizer_at(self, pid: int, time_ns: int = 0) -> Symbolizer | None:
        target = self.at(pid, time_ns)
        return target.symbolizer if target else None

    def descriptors(self) -> list[int]:
        return [*self._events.descriptors(), self._exits.fileno()]

    def poll(self) -> None:
        """Takes in the new mappings, execs, forks and exits. It waits for no process."""
        gone = {descriptor for descriptor, _ in self._exits.poll(0)}  # first, so that their last events are read below
        exited = [process for process in self.processes if process.fileno() in gone] if gone else []
        events = self._events.read()
        newcomers: dict[int, Executed | Mapped] = {}
        for event in events:
            if isinstance(event, Executed | Mapped) and event.pid not in self._alive:
                if self._may_be_new_target(event):
                    newcomers[event.pid] = event
            else:
                self._apply(event)
        for process in exited:
            self._remove(process)
        for newcomer in newcomers.values():
            self._welcome(newcomer)
        if missed := [event for event in events if isinstance(event, Missed)]:
            self._recover(missed)

    def release(self, targets: Iterable[Target]) -> None:
        """Frees targets that have ended. Their stacks can be symbolized no longer."""
        for target in targets:
            target.close()
            with self._lock:
                history = tuple(other for other in self._by_pid[target.pid] if other is not target)
                self._by_pid[target.pid] = history
                if not history:
                    del self._by_pid[target.pid]
                self._close_if_unused(target.process)

    def close(self) -> None:
        for target in self.all:
            target.end()  # all at once, so that their waits overlap
        self.release(self.all)
        for process in self.processes:
            process.close()
        self._exits.close()

    def _may_be_new_target(self, event: Executed | Mapped) -> bool:
        followed = self.follow is Follow.ALL or event.pid in self._descendants
        return followed and (isinstance(event, Executed) or _is_runtime(event))

    def _apply(self, event: ProcessEvent) -> None:
        if isinstance(event, Mapped):
            if (target := self.at(event.pid, event.time_ns)) and not target.ended:
                with self._sparing_others(target.process):
                    target.add_mapping(event.mapping, event.time_ns)
        elif isinstance(event, Executed):
            self._restart(self._alive[event.pid], event.time_ns)
        elif isinstance(event, Forked):
            self._descendants.discard(event.pid)  # an earlier process with this pid
            if self.follow is Follow.CHILDREN and (event.parent in self._alive or event.parent in self._descendants):
                self._descendants.add(event.pid)
        elif isinstance(event, Exited):
            self._descendants.discard(event.pid)

    def _restart(self, process: Process, time_ns: int) -> None:
        self._end_program(process.pid)
        with self._sparing_others(process):
            self.add(process, time_ns)

    def _welcome(self, event: Executed | Mapped) -> None:
        try:
            process = Process(event.pid)
        except NoSuchProcess:
            if isinstance(event, Mapped):
                message = "it ended before it could be traced"
                self._warn(WarningCode.PROCESS_MISSED, message, pid=event.pid, name="a .NET process")
        except Error as error:
            self._warn(WarningCode.PROCESS_LEFT_OUT, f"it is not traced: {error}", pid=event.pid, name="a process")
        else:
            self._adopt(process, event.time_ns, if_dotnet=self.follow is Follow.ALL and isinstance(event, Executed))

    def _adopt(self, process: Process, started_ns: int, *, if_dotnet: bool = False) -> None:
        if process.pid not in self._alive:
            with contextlib.suppress(Error) if if_dotnet else self._sparing_others(process):
                if self.is_wanted(process) and (not if_dotnet or detect(process, process.maps())):
                    self.add(process, started_ns)
        if self._alive.get(process.pid) is not process:
            process.close()

    @contextlib.contextmanager
    def _sparing_others(self, process: Process) -> Iterator[None]:
        """One process's trouble must not end the run."""
        try:
            yield
        except (Error, OSError) as error:
            if process.alive:
                message = f"it is not traced, or not in full: {error}"
                self._warn(WarningCode.PROCESS_LEFT_OUT, message, pid=process.pid, name=process.name)

    def _recover(self, missed: Collection[Missed]) -> None:
        """The kernel's ring overflowed, so /proc has to tell what happened."""
        now = time.monotonic_ns()
        for process in self.processes:
            target = self.at(process.pid)
            with self._sparing_others(process):
                if target is None or target.ended or (process.alive and application_name(process) != target.name):
                    self._restart(process, now)
                else:
                    target.refresh()
        if self.follow is Follow.ALL:
            self.add_all(now)
        elif self.follow is Follow.CHILDREN:
            for process in descendants({*self._alive, *self._descendants}):
                self._adopt(process, now)
        if self.follow is not Follow.NONE:
            message = (
                "processes started too fast to be followed, so brief ones, and the start of others, may be missing"
            )
            self._warn(WarningCode.PROCESS_EVENTS_LOST, message)
        _log.info("the kernel dropped %d process events", sum(event.records for event in missed))

    def _remove(self, process: Process) -> None:
        self._exits.unregister(process)
        self._end_program(process.pid)
        with self._lock:
            del self._alive[process.pid]
            self._close_if_unused(process)
        _log.info("process %d has exited", process.pid)

    def _end_program(self, pid: int) -> None:
        if (target := self.at(pid)) and not target.ended:
            target.end()
        self.changes += 1

    def _close_if_unused(self, process: Process) -> None:
        in_use = (target.process is process for target in self._by_pid.get(process.pid, ()))
        if self._alive.get(process.pid) is not process and not any(in_use):
            process.close()

    def _warn(self, code: WarningCode, message: str, *, pid: int = 0, name: str = "") -> None:
        self.diagnostics.add(Diagnostic(code, message, pid=pid, process=name))


def _is_runtime(event: Mapped) -> bool:
    return os.path.basename(event.mapping.path).startswith(_RUNTIME_LIBRARIES)
