"""One of the runtime's libraries, as strings, pointers and functions."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, count
from typing import NamedTuple

from dotnet_bpf.arch import references
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.elf.relocations import relative_pointers

MAX_LIBRARY_BYTES = 64 << 20
MAX_MATCHES = 64  # of one string

_MAX_NAME_BYTES = 128
_MAX_FUNCTION_BYTES = 1 << 16


class _References(NamedTuple):
    """Instructions, and the addresses that they name. A hundred thousand pairs as tuples would take 12 MB."""

    sites: array[int]
    targets: array[int]

    def to(self, addresses: set[int]) -> Iterator[tuple[int, int]]:
        places = compress(count(), map(addresses.__contains__, self.targets))
        return ((self.sites[at], self.targets[at]) for at in places)


class Library:
    """The runtime's native library, by the file's own addresses. Its methods raise FormatError."""

    def __init__(self, elf: Elf) -> None:
        if sum(segment.file_size for segment in elf.segments) > MAX_LIBRARY_BYTES:
            raise FormatError("it is too large to be the runtime")
        self._elf = elf
        self._segments = [(each.address, elf.read(each.offset, each.file_size)) for each in elf.segments]
        self._code = [loaded for loaded, each in zip(self._segments, elf.segments, strict=True) if each.executable]
        self.functions = FunctionIndex(elf)

    @cached_property
    def pointers(self) -> dict[int, int]:
        return relative_pointers(self._elf)

    def read(self, address: int, size: int) -> bytes:
        for start, data in self._segments:
            if 0 <= address - start < len(data):
                return data[address - start : address - start + size]
        return b""

    def find(self, text: bytes) -> list[int]:
        found: list[int] = []
        for start, data in self._segments:
            at = -1
            while len(found) < MAX_MATCHES and (at := data.find(text, at + 1)) >= 0:
                found.append(start + at)
        return found

    def name_at(self, slot: int) -> str:
        """The identifier, with any dots, that this slot points to; else nothing."""
        found = re.match(rb"([\w.]+)\0", self.read(self.pointers.get(slot, -1), _MAX_NAME_BYTES))
        return found[1].decode() if found else ""

    def slots_of(self, name: str) -> list[int]:
        """The slots that point to this name."""
        places = set(self.find(name.encode() + b"\0"))
        return [slot for slot, target in self.pointers.items() if target in places][:MAX_MATCHES]

    def is_function(self, address: int) -> bool:
        return self.functions.start_of(address) == address

    def users(self, addresses: set[int]) -> Iterator[tuple[int, int]]:
        """Each function that computes one of these addresses, with that address."""
        for site, target in self._loads.to(addresses):
            if (function := self.functions.start_of(site)) is not None:
                yield function, target

    def functions_taken_by(self, function: int) -> set[int]:
        """The functions whose addresses this function computes."""
        extent = self.functions.extent(function)
        return {
            target for site, target in zip(*self._loads, strict=True) if site in extent and self.is_function(target)
        }

    def callers(self, functions: set[int]) -> set[int]:
        found = (self.functions.start_of(site) for site, _ in self._calls.to(functions))
        return {function for function in found if function is not None}

    def tail_callees(self, function: int) -> set[int]:
        code = self.read(function, min(self.functions.extent(function).stop - function, _MAX_FUNCTION_BYTES))
        targets = {target for _, target in references.far_jumps(code, function)}
        return {target for target in targets if not 0 <= target - function < len(code) and self.is_function(target)}

    @cached_property
    def _loads(self) -> _References:
        return self._find_all(references.loaded_addresses)

    @cached_property
    def _calls(self) -> _References:
        return self._find_all(references.calls)

    def _find_all(self, find: Callable[[bytes, int], Iterable[tuple[int, int]]]) -> _References:
        pairs = array("q", chain.from_iterable(chain.from_iterable(find(code, start) for start, code in self._code)))
        return _References(pairs[::2], pairs[1::2])
