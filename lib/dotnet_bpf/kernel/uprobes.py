"""Uprobes on one file in one process. They hang on descriptors, so they go when we do.

There is no return probe here, since one on managed code aborts the process at its next exception.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.kernel.bpf import features
from dotnet_bpf.kernel.bpf.links import link_event, link_uprobes
from dotnet_bpf.kernel.perf_event import EventAttributes, open_event
from dotnet_bpf.model import Mapping as Mapped
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.paths import descriptor_path

EVENT_TYPE_FILE = "/sys/bus/event_source/devices/uprobe/type"
_MAX_CLOSING_THREADS = 32


class Uprobes:
    """A set of uprobes. They see every thread of the process, old and new. `attach` and `detach` may alternate."""

    def __init__(self, function: int, pid: int, file: int, cookies: Mapping[int, int]) -> None:
        """The caller keeps `file` open.

        The keys of `cookies` are file offsets, and each must be the start of an instruction: the kernel overwrites
        that byte. The values are what bpf_get_attach_cookie gives there.
        """
        self._function = function
        self._batched = features.has_uprobe_batches()  # removing a batch takes one wait, and single uprobes 0.1 s each
        self._pid = pid
        self._path = descriptor_path(file)
        self._cookies = dict(cookies)
        self._links: list[int] = []

    def attach(self) -> None:
        """All or none. Raises OSError."""
        if self._links:
            return
        if self._batched:
            self._links.append(link_uprobes(self._function, self._path, self._cookies, self._pid))
            return
        try:
            for offset, cookie in self._cookies.items():
                self._links.append(self._attach_one(offset, cookie))
        except OSError:
            self.detach()
            raise

    def detach(self) -> None:
        while self._links:
            os.close(self._links.pop())

    def _attach_one(self, offset: int, cookie: int) -> int:
        event = open_uprobe(self._path, offset, self._pid)
        try:
            return link_event(self._function, event, cookie)  # which holds the event
        finally:
            os.close(event)


def open_uprobe(path: str, offset: int, pid: int) -> int:
    """A perf event. Raises OSError."""
    with open(EVENT_TYPE_FILE, encoding="ascii") as file:
        event_type = int(file.read())
    name = ctypes.create_string_buffer(os.fsencode(path))
    attributes = EventAttributes(type=event_type, sample_period=1, config1=ctypes.addressof(name), config2=offset)
    return open_event(attributes, pid=pid)


def detach_all(uprobes: Iterable[Uprobes]) -> None:
    """Detaches in parallel. The code is restored at once, but the kernel then waits for running programs."""
    with ThreadPoolExecutor(_MAX_CLOSING_THREADS) as pool:
        list(pool.map(Uprobes.detach, uprobes))


def require_breakpoint(process: Process, row: Mapped, offsets: Iterable[int]) -> None:
    """A uprobe is on an inode. On overlayfs, the path may lead to a copy that the process has not mapped."""
    addresses = (row.start + offset - row.offset for offset in offsets)
    address = next((address for address in addresses if row.start <= address < row.end), 0)
    if process.read(address, len(instructions.BREAKPOINT)) not in (instructions.BREAKPOINT, b""):
        raise FormatError("the file was replaced or copied up after it was loaded. Restart the process")
