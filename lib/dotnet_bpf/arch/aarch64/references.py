"""Finding what code refers to, without following it.

Other bytes can look like these instructions. So a result counts only if it is the very address of a known thing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from dotnet_bpf.arch.aarch64 import encoding

_REACH = 12  # instructions, from an `adrp` to the `add` that completes it


def loaded_addresses(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    """Where each address is computed from the instruction pointer, and that address."""
    words = encoding.words(code)
    for index in _with_last_byte(rb"[\x10\x30\x50\x70\x90\xb0\xd0\xf0]", code):
        word, site = words[index], address + 4 * index
        page, register = encoding.relative_address(word, site) or 0, word & 31
        if not word >> 31:
            yield site, page
            continue
        for later in words[index + 1 : index + _REACH]:
            if later & 0xFFC003E0 == 0x91000000 | register << 5:
                yield site, page + (later >> 10 & 0xFFF)
                break


def calls(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    return _far(rb"[\x94-\x97]", code, address)


def far_jumps(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    return _far(rb"[\x14-\x17]", code, address)


def _far(last_byte: bytes, code: bytes, address: int) -> Iterator[tuple[int, int]]:
    words = encoding.words(code)
    for index in _with_last_byte(last_byte, code):
        yield address + 4 * index, encoding.far_target(words[index], address + 4 * index)


def _with_last_byte(pattern: bytes, code: bytes) -> Iterator[int]:
    return (found.start() for found in re.finditer(pattern, code[3::4]))
