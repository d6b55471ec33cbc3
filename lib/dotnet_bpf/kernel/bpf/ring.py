"""The reading end of a BPF ring buffer."""

from __future__ import annotations

import mmap
import time

from dotnet_bpf.kernel.fence import fence

_HEADER_BYTES = 8
_BUSY, _DISCARDED = 1 << 31, 1 << 30


class Ring:
    """A BPF ring buffer. Its descriptor is readable while records wait."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._size = size
        self._ours = mmap.mmap(descriptor, mmap.PAGESIZE)
        # The kernel's position, and then the data twice over, so that no record wraps.
        self._kernels = mmap.mmap(descriptor, mmap.PAGESIZE + 2 * size, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[bytes]:
        """The records that were finished before the call."""
        places = []
        # The views make each access one load or store, which the kernel cannot see half done.
        with (
            memoryview(self._ours).cast("Q") as consumed,
            memoryview(self._kernels).cast("Q") as produced,
            memoryview(self._kernels).cast("I") as words,
        ):
            position, end = consumed[0], produced[0]
            fence()
            while position < end:
                at = mmap.PAGESIZE + position % self._size
                while (header := words[at // 4]) & _BUSY:
                    time.sleep(0.00005)  # a program is writing it, and may need this very CPU to finish
                length = header & ~_DISCARDED
                if not header & _DISCARDED:
                    places.append(slice(at + _HEADER_BYTES, at + _HEADER_BYTES + length))
                position += _HEADER_BYTES + -(-length // 8) * 8
            fence()
            records = [self._kernels[place] for place in places]
            fence()
            consumed[0] = position
        return records

    def close(self) -> None:
        self._ours.close()
        self._kernels.close()
