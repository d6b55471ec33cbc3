"""Uprobes on one file in one process. They hang on descriptors, so they go when we do.

There is no return probe here, since one on managed code aborts the process at its next exception.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from dotnet_bpf.kernel.bpf.links import UPROBE_BATCH, has_uprobe_batches, link_event, link_uprobes
from dotnet_bpf.kernel.bpf.program import DEFAULT_ATTACH_TYPE
from dotnet_bpf.kernel.perf_event import EventAttributes, open_event

EVENT_TYPE_FILE = "/sys/bus/event_source/devices/uprobe/type"
_MAX_CLOSING_THREADS = 32


def best_attach_type() -> int:
    """What to load a uprobe's functions with. Removing a batch takes one wait, and single uprobes 0.1 s each."""
    return UPROBE_BATCH if has_uprobe_batches() else DEFAULT_ATTACH_TYPE


class Uprobes:
    """They see every thread of the process, old and new. `attach` and `detach` may alternate."""

    def __init__(self, function: int, attach_type: int, pid: int, file: int, cookies: Mapping[int, int]) -> None:
        """`function` was loaded with `attach_type`. The caller keeps `file` open.

        The keys of `cookies` are file offsets, and each must be the start of an instruction: the kernel overwrites
        that byte. The values are what bpf_get_attach_cookie gives there.
        """
        self._function = function
        self._batched = attach_type == UPROBE_BATCH
        self._pid = pid
        self._path = f"/proc/self/fd/{file}"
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
        with open(EVENT_TYPE_FILE, encoding="ascii") as file:
            event_type = int(file.read())
        path = ctypes.create_string_buffer(self._path.encode())
        attributes = EventAttributes(type=event_type, sample_period=1, config1=ctypes.addressof(path), config2=offset)
        event = open_event(attributes, pid=self._pid)
        try:
            return link_event(self._function, event, cookie)  # which holds the event
        finally:
            os.close(event)


def detach_all(uprobes: Iterable[Uprobes]) -> None:
    """The code is restored at once, but the kernel then waits for running programs. These waits can overlap."""
    with ThreadPoolExecutor(_MAX_CLOSING_THREADS) as pool:
        list(pool.map(Uprobes.detach, uprobes))
