"""Finding a function in the kernel's BTF. The libbpf in an old bcc cannot read a newer kernel's."""

from __future__ import annotations

import functools
import struct
from pathlib import Path

from dotnet_bpf.errors import Error

KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")

_HEADER = struct.Struct("<4x5I")  # its own length, and the offset and length of the types and of the strings
_TYPE_WORDS = 3
_FUNCTION = 12
# By kind, the words that follow a type: a fixed number, and a number for each member.
_EXTRA_WORDS = dict.fromkeys((2, 7, 8, 9, 10, 11, 12, 16, 18), (0, 0))
_EXTRA_WORDS |= {1: (1, 0), 3: (3, 0), 4: (0, 3), 5: (0, 3), 6: (0, 2), 13: (0, 2), 14: (1, 0), 15: (0, 3)}
_EXTRA_WORDS |= {17: (1, 0), 19: (0, 3)}


@functools.cache
def kernel_function_id(name: str) -> int:
    try:
        data = KERNEL_BTF.read_bytes()
    except OSError as error:
        raise Error(f"the kernel's BTF cannot be read ({error.strerror}). It needs CONFIG_DEBUG_INFO_BTF.") from None
    if found := function_id(data, name):
        return found
    raise Error(f"the kernel's BTF does not describe {name}.")


def function_id(data: bytes, name: str) -> int | None:
    """A type's id is its position, so all before it must be stepped over."""
    header, types_at, types_size, strings_at, _ = _HEADER.unpack_from(data)
    words = memoryview(data)[header + types_at :][:types_size].cast("I")
    wanted, strings = f"{name}\0".encode(), header + strings_at
    at, number, end = 0, 1, len(words)
    while at < end:
        info = words[at + 1]
        kind = info >> 24 & 31
        if kind == _FUNCTION and data.startswith(wanted, strings + words[at]):
            return number
        if kind not in _EXTRA_WORDS:
            return None
        fixed, each = _EXTRA_WORDS[kind]
        at += _TYPE_WORDS + fixed + each * (info & 0xFFFF)
        number += 1
    return None
