"""Telling bpf/unwind/targets.h which processes are traced."""

from __future__ import annotations

import os
from collections.abc import Collection

from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.process.live import Process

_INITIAL_PID_NAMESPACE = 0xEFFFFFFC  # the kernel gives it this fixed inode


def in_pid_namespace() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino != _INITIAL_PID_NAMESPACE


class TargetFilter:
    def __init__(self, program: Program) -> None:
        self._targets = program.table("targets", "Q", "I")
        self._namespace_table = program.table("pid_namespaces", value="QQ") if in_pid_namespace() else None
        self._namespaces: list[tuple[int, int]] = []
        self._keys: dict[Process, int] = {}

    def trace_only(self, processes: Collection[Process]) -> list[Process]:
        """Gives those for which there is no room."""
        for process in self._keys.keys() - processes:
            self._targets.delete((self._keys.pop(process),))
        for process in set(processes) - self._keys.keys():
            key = self._key(process)
            if key is not None and self._targets.set((key,), (process.pid,)):
                self._keys[process] = key
        return [process for process in processes if process not in self._keys]

    def _key(self, process: Process) -> int | None:
        if self._namespace_table is None:
            return process.pid
        if process.pid_namespace not in self._namespaces:
            device, inode = process.pid_namespace
            kernel_device = os.major(device) << 20 | os.minor(device)
            if not self._namespace_table.set((len(self._namespaces),), (kernel_device, inode)):
                return None
            self._namespaces.append(process.pid_namespace)
        return self._namespaces.index(process.pid_namespace) << 32 | process.ns_pid
