"""Finding functions and members in the kernel's BTF. The libbpf in an old bcc cannot read a newer kernel's."""

from __future__ import annotations

import functools
import json
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.errors import Error

KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")

_HEADER = struct.Struct("<4x5I")  # its own length, and the offset and length of the types and of the strings
_TYPE_WORDS = _MEMBER_WORDS = 3
_POINTER, _ARRAY, _STRUCT, _UNION, _FUNCTION = 2, 3, 4, 5, 12
_ALIASES = (8, 9, 10, 11, 18)  # typedefs, qualifiers and tags
_POINTER_BYTES = 8
# By kind, the words that follow a type: a fixed number, and a number for each member.
_EXTRA_WORDS = dict.fromkeys((2, 7, 8, 9, 10, 11, 12, 16, 18), (0, 0))
_EXTRA_WORDS |= {1: (1, 0), 3: (3, 0), 4: (0, 3), 5: (0, 3), 6: (0, 2), 13: (0, 2), 14: (1, 0), 15: (0, 3)}
_EXTRA_WORDS |= {17: (1, 0), 19: (0, 3)}


class KernelMember(NamedTuple):
    offset: int
    size: int
    type: str  # for an array, that of its elements


@functools.cache
def kernel_function_id(name: str) -> int:
    if found := _searched(["function", name], lambda btf: btf.find(_FUNCTION, name)):
        return int(found)
    raise Error(f"the kernel's BTF does not describe {name}.")


def kernel_members(*names: str) -> dict[str, KernelMember]:
    """Those that the kernel has, of members such as `task_struct.tgid`."""
    found = _searched(["members", *names], lambda btf: btf.members(names))
    return {name: KernelMember(*fields) for name, fields in found.items()}


def _searched(question: list[str], search: Callable[[Btf], object]) -> Any:
    """A search takes a tenth of a second, so its result is cached for this build of the kernel."""
    try:
        key = json.dumps(
            [os.uname().release, os.uname().version, os.uname().machine, KERNEL_BTF.stat().st_size, question]
        )
        return json.loads(cache.cached("btf-1", key, lambda: json.dumps(search(Btf(KERNEL_BTF.read_bytes()))).encode()))
    except OSError as error:
        raise Error(f"the kernel's BTF cannot be read ({error.strerror}). It needs CONFIG_DEBUG_INFO_BTF.") from None


class Btf:
    """A type's id is its position, so all before it must be stepped over."""

    def __init__(self, data: bytes) -> None:
        header, types_at, types_size, strings_at, _ = _HEADER.unpack_from(data)
        self._data, self._strings = data, header + strings_at
        self._words = words = memoryview(data)[header + types_at :][:types_size].cast("I")
        self._places = places = [0]  # by id, of which 0 is void
        at, end = 0, len(words)
        while at < end and (extra := _EXTRA_WORDS.get(words[at + 1] >> 24 & 31)):
            places.append(at)
            at += _TYPE_WORDS + extra[0] + extra[1] * (words[at + 1] & 0xFFFF)

    def find(self, kind: int, name: str) -> int | None:
        words, wanted = self._words, f"{name}\0".encode()
        for number, at in enumerate(self._places):
            if words[at + 1] >> 24 & 31 == kind and number and self._data.startswith(wanted, self._strings + words[at]):
                return number
        return None

    def members(self, names: tuple[str, ...]) -> dict[str, KernelMember]:
        found: dict[str, KernelMember] = {}
        for owner in {name.partition(".")[0] for name in names}:
            if number := self.find(_STRUCT, owner):
                found |= {f"{owner}.{name}": member for name, member in self._members_of(number, 0)}
        return {name: found[name] for name in names if name in found}

    def _members_of(self, number: int, base: int) -> Iterator[tuple[str, KernelMember]]:
        """With those of its unnamed structures and unions."""
        at = self._places[number]
        for index in range(self._words[at + 1] & 0xFFFF):
            first = at + _TYPE_WORDS + _MEMBER_WORDS * index
            name, held, bits = self._words[first : first + _MEMBER_WORDS]
            offset, held = base + (bits & 0xFFFFFF) // 8, self._resolved(held)
            if name:
                yield self._string(name), KernelMember(offset, *self._size_and_name(held))
            elif self._kind(held) in (_STRUCT, _UNION):
                yield from self._members_of(held, offset)

    def _size_and_name(self, number: int) -> tuple[int, str]:
        at, kind = self._places[number], self._kind(number)
        if kind == _ARRAY:
            element, _, count = self._words[at + _TYPE_WORDS : at + _TYPE_WORDS + 3]
            size, name = self._size_and_name(self._resolved(element))
            return size * count, name
        return _POINTER_BYTES if kind == _POINTER else self._words[at + 2], self._string(self._words[at])

    def _resolved(self, number: int) -> int:
        while number and self._kind(number) in _ALIASES:
            number = self._words[self._places[number] + 2]
        return number

    def _kind(self, number: int) -> int:
        return self._words[self._places[number] + 1] >> 24 & 31

    def _string(self, offset: int) -> str:
        start = self._strings + offset
        return self._data[start : self._data.index(0, start)].decode()
