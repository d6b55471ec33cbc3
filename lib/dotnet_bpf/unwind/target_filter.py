"""Telling bpf/unwind/targets.h which processes are traced."""

from __future__ import annotations

import os
from collections.abc import Collection

from dotnet_bpf.abi import unwind as abi
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.kernel.bpf.maps import MapFull
from dotnet_bpf.kernel.bpf.program import MapSet
from dotnet_bpf.process.live import Process

_INITIAL_PID_NAMESPACE = 0xEFFFFFFC  # the kernel gives it this fixed inode


def own_pid_namespace() -> tuple[int, int]:
    """Its device and inode."""
    status = os.stat("/proc/self/ns/pid")
    return status.st_dev, status.st_ino


def in_pid_namespace() -> bool:
    return own_pid_namespace()[1] != _INITIAL_PID_NAMESPACE


def kernel_namespace(namespace: tuple[int, int]) -> abi.PidNamespace:
    """The kernel numbers devices in its own way."""
    device, inode = namespace
    return abi.PidNamespace(os.major(device) << 20 | os.minor(device), inode)


class TargetFilter:
    """The kernel's set of traced processes. From inside a PID namespace, each goes by its own namespace's slot."""

    def __init__(self, maps: MapSet, by_namespace: bool) -> None:
        self._targets = maps.map("targets", U64, U32)
        self._namespaces = maps.map("pid_namespaces", U32, abi.PID_NAMESPACE)
        self._by_namespace = by_namespace
        self._slots: dict[tuple[int, int], int] = {}
        self._keys: dict[Process, int] = {}

    def __contains__(self, process: Process) -> bool:
        return process in self._keys

    def trace_only(self, processes: Collection[Process]) -> list[Process]:
        """Traces these processes and no others. Returns those for which there is no room."""
        for process in self._keys.keys() - processes:
            self._targets.delete(self._keys.pop(process))
        for namespace in self._slots.keys() - {process.pid_namespace for process in processes}:
            self._namespaces[self._slots.pop(namespace)] = abi.PidNamespace()
        left_out = []
        for process in processes:
            if process not in self._keys:
                try:
                    key = self._key(process)
                    self._targets[key] = process.pid
                    self._keys[process] = key
                except MapFull:
                    left_out.append(process)
        return left_out

    def _key(self, process: Process) -> int:
        if not self._by_namespace:
            return process.pid
        if process.pid_namespace not in self._slots:
            slot = min(set(range(len(self._slots) + 1)) - set(self._slots.values()))
            self._namespaces[slot] = kernel_namespace(process.pid_namespace)
            self._slots[process.pid_namespace] = slot
        return self._slots[process.pid_namespace] << 32 | process.ns_pid
