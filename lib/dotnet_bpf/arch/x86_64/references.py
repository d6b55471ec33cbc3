"""Finding what code refers to, without decoding it.

Other bytes can look like these instructions. So a result counts only if it is the very address of a known thing.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

_LEA = rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"
_DISTANCE = struct.Struct("<i")
_CALL = rb"\xe8"
_JUMP = rb"(?:\xe9|\x0f[\x80-\x8f])"


def loaded_addresses(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    """Where each `lea` that is relative to the instruction pointer is, and what it computes."""
    return _relative(_LEA, code, address)


def calls(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    return _relative(_CALL, code, address)


def far_jumps(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    return _relative(_JUMP, code, address)


def _relative(opcode: bytes, code: bytes, address: int) -> Iterator[tuple[int, int]]:
    pattern = re.compile(opcode + rb"(?=...[\0\xff])", re.DOTALL)  # a distance of less than 16 MiB
    for start, end in map(re.Match.span, pattern.finditer(code)):
        yield address + start, address + end + _DISTANCE.size + _DISTANCE.unpack_from(code, end)[0]
