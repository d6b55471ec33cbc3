"""Noticing that a command hands its work to a .NET process which it did not start, such as a compiler server."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple

from dotnet_bpf.background import Worker
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.peers import other_ends
from dotnet_bpf.runtime.detect import detect
from dotnet_bpf.targets.discovery import application_name, with_descendants

_LEAST_SECONDS = 0.1  # the kernel counts in ticks of 0.01
_LOOK_SECONDS = 0.1
_HINT = (
    "If it does the command's work, as a build server does, profile it by its PID or with --all, "
    "or stop it first (dotnet build-server shutdown)."
)


class Usage(NamedTuple):
    """A process's CPU time so far, in seconds."""

    parent: int
    started: float
    own: float
    of_ended_children: float


class UntracedProcesses:
    """The CPU time of all other processes from the moment that a command starts, and which of them it talks to."""

    def __init__(self, command_pid: int, family: Callable[[], Collection[Process]]) -> None:
        """`family` gives the command's living processes. A thread watches their descriptors until `close`."""
        self._command_pid = command_pid
        self._family = family
        self._at_start = _read_usage()
        self._partners: set[int] = set()
        self._known = self._inherited = _links(os.getpid())  # other jobs of the same shell have them too
        self._seen_once: set[str] = set()
        self._closed = threading.Event()
        self._worker = Worker("partners", self._watch)
        self._worker.start()

    def close(self) -> None:
        self._closed.set()
        self._worker.join()

    def diagnostics(self, traced: Collection[int]) -> list[Diagnostic]:
        """Warnings of its busier .NET partners. Call it before the command is waited for, which ends its figures."""
        self._worker.check()
        of_command, busier = busier_than(self._at_start, _read_usage(), {self._command_pid, *traced})
        found = Diagnostics()
        for pid, seconds in busier:
            with contextlib.suppress(Error), Process(pid) as process:
                if pid in self._partners and detect(process, process.maps()):
                    message = (
                        f"it is not in the profile, and used {seconds:,.1f} s of CPU while the command, which was "
                        f"connected to it, used {of_command:,.1f} s"
                    )
                    name = application_name(process)
                    found.add(Diagnostic(WarningCode.WORK_ELSEWHERE, message, _HINT, pid=pid, process=name))
        return list(found)

    def _watch(self) -> None:
        pace = Pace(_LOOK_SECONDS)
        while not self._closed.wait(pace.remaining):
            pace.run(self._look)

    def _look(self) -> None:
        """A partner can be found only while the connection is open. Each is followed twice, as it may await accept."""
        family = {process.pid: set(process.descriptors().values()) for process in self._family()}
        current: set[str] = set().union(*family.values())
        ends = {end for pid, links in family.items() for end in other_ends(pid, links - self._known)}
        self._known = self._inherited | (self._seen_once & current)
        self._seen_once = current
        if ends := ends - {link for link in current if not link.startswith("pipe:")}:
            others = (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) not in family)
            self._partners |= {pid for pid in others if not ends.isdisjoint(_links(pid))}


def busier_than(
    before: dict[int, Usage], after: dict[int, Usage], family: set[int]
) -> tuple[float, list[tuple[int, float]]]:
    """The CPU time of these processes with their descendants, and the others that used more, the busiest first."""
    family = set(with_descendants(family, {pid: usage.parent for pid, usage in after.items()}))
    of_family = sum(after[pid].own + after[pid].of_ended_children for pid in family & after.keys())
    used = {
        pid: usage.own - (before[pid].own if pid in before and before[pid].started == usage.started else 0)
        for pid, usage in after.items()
        if pid not in family
    }
    busier = [(pid, seconds) for pid, seconds in used.items() if seconds > max(of_family, _LEAST_SECONDS)]
    return of_family, sorted(busier, key=lambda pair: -pair[1])


def _links(pid: int) -> set[str]:
    with contextlib.suppress(Error), Process(pid) as process:
        return set(process.descriptors().values())
    return set()


def _read_usage() -> dict[int, Usage]:
    import psutil

    found = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            with process.oneshot():
                times = process.cpu_times()
                own, of_children = times.user + times.system, times.children_user + times.children_system
                found[pid] = Usage(process.ppid(), process.create_time(), own, of_children)
    return found
