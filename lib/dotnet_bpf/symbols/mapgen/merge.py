"""The merged perf map: every named piece of a process's managed code, in the file where perf and bcc look."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dotnet_bpf.errors import Error
from dotnet_bpf.formats.perfmap import PerfMapReader, format_line
from dotnet_bpf.model import Body, Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.paths import descriptor_path
from dotnet_bpf.process.shared_folder import replace_file
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.mapgen.generation import Outcomes

MIN_GAP_BYTES = 8 << 20  # room for some 40,000 methods
MAX_LIVE_MAP_BYTES = 1 << 30

# More than the runtime can write between our look at its map and our next write.
_MARGIN = 1 << 20
_FOLDER = "/tmp"


class Merged(NamedTuple):
    precompiled: list[Body]
    jit: list[Body]  # the runtime's stubs too
    outcomes: Outcomes

    def lines(self) -> Iterator[str]:
        return map(format_line, itertools.chain(self.precompiled, self.jit))


class Placement(NamedTuple):
    path: str  # as we see it
    gap: int = 0  # the bytes left for the runtime, if it is writing the file too


def merge(assemblies: Assemblies, runtime_bodies: Iterable[Body]) -> Merged:
    """The bodies of every image, and those that only the runtime knows."""
    outcomes = Outcomes()
    precompiled: list[Body] = []
    for assembly in assemblies.all():
        # Only a map can name the code of an image that cannot be listed.
        if (assembly.map or outcomes.admits(assembly)) and assembly.code:
            precompiled += (
                Body(assembly.base + rva, size, method, tier) for rva, size, method, tier in assembly.bodies()
            )
            if assembly.map_fault:
                outcomes.failed[assembly.map_path or ""] = f"{assembly.map_fault}; took the names from the assembly"
            elif assembly.damage:
                outcomes.failed[assembly.path] = assembly.damage
            else:
                outcomes.succeeded.append(assembly.map_path or assembly.path)
    outcomes.add_unreadable(assemblies)
    listed = {body.address for body in precompiled}
    jit: list[Body] = []
    for body in sorted(runtime_bodies, key=lambda body: body.address):
        if body.address not in listed:
            (precompiled if body.tier is Tier.READY_TO_RUN else jit).append(body)
    return Merged(precompiled, jit, outcomes)


def place(process: Process, merged: Merged) -> Placement:
    """Writes /tmp/perf-PID.map as the process sees it, or else, if that cannot be written, as we do."""
    name = f"perf-{process.ns_pid}.map"
    path, fallback = f"{_FOLDER}/{name}", f"{_FOLDER}/perf-{process.pid}.map"
    with contextlib.ExitStack() as opened:
        folder, live = process.open_folder(_FOLDER), process.open_written(name)
        for descriptor in (folder, live):
            if descriptor is not None:
                opened.callback(os.close, descriptor)
        ours = os.open(_FOLDER, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, ours)
        shared = folder is not None and os.path.sameopenfile(folder, ours)
        path = path if shared else f"/proc/{process.pid}/root{path}"
        try:
            if folder is not None and live is not None and _is_entry(live, folder, name):
                return Placement(path, _append(live, merged))
            if folder is not None and (shared or os.access(".", os.W_OK, dir_fd=folder)):
                replace_file(folder, name, merged.lines(), mode=0o600)
            else:
                path = fallback
                replace_file(ours, os.path.basename(fallback), merged.lines(), mode=0o600)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}. Write the map elsewhere with -o.") from None
    return Placement(path)


def _is_entry(descriptor: int, folder: int, name: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return False


def _append(live: int, merged: Merged) -> int:
    """Adds our lines to the map that the runtime is writing, and returns the size of the gap.

    The runtime writes at its own offset, so our lines go behind a gap of blank lines for it to fill.

    We only ever append, and cut only far ahead of it, so none of its lines is lost.
    """
    descriptor = os.open(descriptor_path(live), os.O_WRONLY | os.O_APPEND)
    with open(descriptor, "a", encoding="utf-8", errors="replace") as file:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error("another merge is writing this process's map. Try again when it has ended.") from None
        written, used, blank = _survey(live)
        if blank:
            os.ftruncate(descriptor, used + blank)  # drops the lines of the last merge
        gap = max(MIN_GAP_BYTES, used)
        file.write("\n" * (gap - blank))
        missing = [body for body in merged.jit if (body.address, body.size) not in written]
        file.writelines(merged._replace(jit=missing).lines())
    return gap


def _survey(live: int) -> tuple[set[tuple[int, int]], int, int]:
    """The runtime's bodies, the bytes that they take, and how far it is safe to keep an earlier gap behind them."""
    reader, written, used, end = PerfMapReader(), set[tuple[int, int]](), 0, 0
    while data := os.pread(live, _MARGIN, end):
        if lines := data.rstrip(b"\n"):
            used = end + len(lines) + 1
        end += len(data)
        if not lines and len(data) == _MARGIN:
            return written, used, end - used
        if end > MAX_LIVE_MAP_BYTES:
            raise Error(f"the runtime's map is larger than {MAX_LIVE_MAP_BYTES >> 20} MiB. Write a new one with -o.")
        written.update((body.address, body.size) for body in reader.feed(data))
    return written, used, 0
