"""The probes on the allocators of the targets, which may load one at any time."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable
from typing import NamedTuple

from dotnet_bpf.collect.malloc.sites import Site, find_sites
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource, file_identity
from dotnet_bpf.kernel.uprobes import Uprobes, detach_all
from dotnet_bpf.model import Mapping
from dotnet_bpf.process.live import Process
from dotnet_bpf.targets.tracker import Targets

_ALLOCATORS = ("libc.so", "libc-", "ld-musl", "libjemalloc", "libtcmalloc", "libmimalloc")


class _Library(NamedTuple):
    process: Process
    device: int
    inode: int


class _Probed(NamedTuple):
    uprobes: Uprobes
    file: int


class AllocatorProbes:
    """`pause` and `resume` may be called from another thread."""

    def __init__(self, targets: Targets, function: int, attach_type: int, *, frees: bool) -> None:
        self._targets = targets
        self._function = function
        self._attach_type = attach_type
        self._frees = frees
        self._sites: dict[object, dict[int, Site]] = {}
        self._tried: set[_Library] = set()
        self._probed: dict[_Library, _Probed] = {}
        self._seen_changes: object = None
        self._lock = threading.Lock()
        self._paused = False

    def __bool__(self) -> bool:
        return bool(self._probed)

    def follow_targets(self) -> None:
        processes, running = self._targets.processes, self._targets.running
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

    def _probe_all(self, process: Process, mappings: Iterable[Mapping]) -> None:
        for row in mappings:
            library = _Library(process, row.device, row.inode)
            if row.executable and os.path.basename(row.path).startswith(_ALLOCATORS) and library not in self._tried:
                self._tried.add(library)
                try:
                    self._probe(library, row)
                except (FormatError, OSError) as error:
                    if process.alive:
                        self._targets.warn(f"allocations by {row.path} in process {process.pid} are not seen: {error}")

    def _probe(self, library: _Library, row: Mapping) -> None:
        file = library.process.open_mapped(row)
        if file is None:
            raise FormatError("the file cannot be opened")
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, file)
            if sites := self._sites_in(file):
                uprobes = Uprobes(self._function, self._attach_type, library.process.pid, file, sites)
                if not self._paused:
                    uprobes.attach()
                self._probed[library] = _Probed(uprobes, file)
                undo.pop_all()

    def _sites_in(self, file: int) -> dict[int, Site]:
        identity = file_identity(file)
        if identity not in self._sites:
            self._sites[identity] = find_sites(Elf(FileSource(file)), frees=self._frees)
        return self._sites[identity]

    def _remove(self, libraries: list[_Library]) -> None:
        self._tried.difference_update(libraries)
        removed = [self._probed.pop(library) for library in libraries if library in self._probed]
        detach_all(probed.uprobes for probed in removed)
        for probed in removed:
            os.close(probed.file)
