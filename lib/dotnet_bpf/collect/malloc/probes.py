"""The probes on the allocators of the targets, which may load one at any time."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dotnet_bpf.abi.malloc import AllocatorSite
from dotnet_bpf.collect.malloc.sites import find_sites
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource, file_identity
from dotnet_bpf.kernel.uprobes import Uprobes, detach_all, require_breakpoint
from dotnet_bpf.model import Diagnostic, Diagnostics, Mapping, WarningCode
from dotnet_bpf.process.live import Process
from dotnet_bpf.targets.tracker import Tracker

_ALLOCATORS = ("libc.so", "libc-", "ld-musl", "libjemalloc", "libtcmalloc", "libmimalloc")


class _Library(NamedTuple):
    process: Process
    path: str  # not the inode, on which the maps file and the kernel's events may disagree under overlayfs


class _Probed(NamedTuple):
    uprobes: Uprobes
    file: int


class AllocatorProbes:
    """The uprobes on every target's allocators. `pause` and `resume` may be called from another thread."""

    def __init__(self, tracker: Tracker, function: int, *, frees: bool) -> None:
        self.diagnostics = Diagnostics()
        self._tracker = tracker
        self._function = function
        self._frees = frees
        self._sites: dict[object, dict[int, AllocatorSite]] = {}
        self._tried: set[_Library] = set()
        self._probed: dict[_Library, _Probed] = {}
        self._seen_changes: object = None
        self._lock = threading.Lock()
        self._paused = False
        self._removals = ThreadPoolExecutor(1)  # the kernel takes its time, which the run loop must not wait for

    def __bool__(self) -> bool:
        return bool(self._probed)

    def follow_targets(self) -> None:
        processes, running = self._tracker.processes, self._tracker.running
        changes = processes, [(target, target.space.changes) for target in running]
        if changes == self._seen_changes:
            return
        self._seen_changes = changes
        spaces = {target.process: target.space for target in running}
        with self._lock:
            self._remove([library for library in self._tried if library.process not in processes])
            for process in processes:
                # A command that has yet to exec will most likely load the libc that it has now. Probes outlast exec.
                self._probe_all(process, spaces[process].mappings() if process in spaces else process.maps())

    def pause(self) -> None:
        with self._lock:
            self._paused = True
            detach_all(probed.uprobes for probed in self._probed.values())

    def resume(self) -> None:
        with self._lock:
            self._paused = False
            for probed in self._probed.values():
                with contextlib.suppress(ProcessLookupError):
                    probed.uprobes.attach()

    def close(self) -> None:
        with self._lock:
            self._remove(list(self._tried))
        self._removals.shutdown()

    def _probe_all(self, process: Process, mappings: Iterable[Mapping]) -> None:
        for row in mappings:
            library = _Library(process, row.path)
            if row.executable and os.path.basename(row.path).startswith(_ALLOCATORS) and library not in self._tried:
                self._tried.add(library)
                try:
                    self._probe(library, row)
                except (FormatError, OSError) as error:
                    if process.alive:
                        message = f"allocations by {row.path} are not seen: {getattr(error, 'strerror', error)}"
                        code = WarningCode.ALLOCATOR_NOT_PROBED
                        self.diagnostics.add(Diagnostic(code, message, pid=process.pid, process=process.name))

    def _probe(self, library: _Library, row: Mapping) -> None:
        file = library.process.open_mapped(row)
        if file is None:
            raise FormatError("the file cannot be opened")
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, file)
            if sites := self._sites_in(file):
                uprobes = Uprobes(self._function, library.process.pid, file, sites)
                if not self._paused:
                    uprobes.attach()
                    undo.callback(uprobes.detach)
                    require_breakpoint(library.process, row, sites)
                self._probed[library] = _Probed(uprobes, file)
                undo.pop_all()

    def _sites_in(self, file: int) -> dict[int, AllocatorSite]:
        identity = file_identity(file)
        if identity not in self._sites:
            self._sites[identity] = find_sites(Elf(FileSource(file)), frees=self._frees)
        return self._sites[identity]

    def _remove(self, libraries: list[_Library]) -> None:
        self._tried.difference_update(libraries)
        removed = [self._probed.pop(library) for library in libraries if library in self._probed]
        if removed:
            self._removals.submit(_detach, removed)


def _detach(removed: list[_Probed]) -> None:
    detach_all(probed.uprobes for probed in removed)
    for probed in removed:
        os.close(probed.file)
