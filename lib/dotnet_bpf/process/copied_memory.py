"""Memory of which only some pieces were kept."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

from dotnet_bpf.process.memory import Memory


class CopiedMemory(Memory):
    """Pieces that touch or overlap read as one."""

    def __init__(self, pieces: Iterable[tuple[int, bytes]]) -> None:
        self._starts: list[int] = []
        self._runs: list[bytearray] = []
        for address, data in sorted(pieces):
            if self._runs and (inset := address - self._starts[-1]) <= len(self._runs[-1]):
                self._runs[-1][inset : inset + len(data)] = data
            else:
                self._starts.append(address)
                self._runs.append(bytearray(data))

    def read_some(self, address: int, size: int) -> bytes:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or size <= 0:
            return b""
        inset = address - self._starts[index]
        return bytes(self._runs[index][inset : inset + size])
