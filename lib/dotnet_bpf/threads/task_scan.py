"""Searching a process's memory for tasks that have yet to complete."""

from __future__ import annotations

import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.model import Mapping
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.libraries.tasks import PENDING, PENDING_MASK

_CHUNK_BYTES = 1 << 20  # it stays in the CPU's cache, and holds the target's mmap lock only briefly
_PAGES_AT_ONCE = 1 << 16
_PRESENT, _SWAPPED = np.uint64(1 << 63), np.uint64(1 << 62)


class TaskScan:
    """One pass over the memory that is in RAM. Reading other pages would make the target's memory grow."""

    def __init__(self, process: Process, flags_at: int) -> None:
        self.swapped_bytes = 0
        self._process = process
        self._flags_at = flags_at

    def candidates(self) -> Iterator[NDArray[np.int64]]:
        """Addresses whose bytes look like such a task's. Most that are no task, or are old copies, are among them."""
        buffer, inset = np.empty(_CHUNK_BYTES // 8, np.uint64), self._flags_at % 8
        mask, pending = (np.uint64(bits << 8 * inset) for bits in (PENDING_MASK, PENDING))
        for mapping in filter(_may_be_heap, self._process.maps()):
            for start, end in self._resident(mapping):
                for address in range(start, end, _CHUNK_BYTES):
                    size = self._process.memory.read_into(address, buffer.data.cast("B")[: end - address])
                    words = buffer[: size // 8]
                    words &= mask
                    if len(found := np.flatnonzero(words == pending)):
                        yield address + 8 * found + inset - self._flags_at

    def _resident(self, mapping: Mapping) -> Iterator[tuple[int, int]]:
        for start in range(mapping.start, mapping.end, _PAGES_AT_ONCE * mmap.PAGESIZE):
            count = min(_PAGES_AT_ONCE, (mapping.end - start) // mmap.PAGESIZE)
            entries: NDArray[np.uint64] = np.frombuffer(self._process.page_map(start, count), np.uint64)
            if not len(entries):  # the kernel was built without it
                yield start, start + count * mmap.PAGESIZE
            self.swapped_bytes += mmap.PAGESIZE * int(np.count_nonzero(entries & _SWAPPED))
            edges = np.flatnonzero(np.diff(entries >= _PRESENT, prepend=False, append=False)).tolist()
            for begin, end in zip(edges[::2], edges[1::2], strict=True):
                yield start + begin * mmap.PAGESIZE, start + end * mmap.PAGESIZE


def _may_be_heap(mapping: Mapping) -> bool:
    return mapping.permissions == "rw-p" and (not mapping.path or mapping.path.startswith(("[anon:", "/anon_huge")))
