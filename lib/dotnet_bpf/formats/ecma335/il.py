"""A method's IL: its header, its exception clauses and the methods that it mentions."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.pe import PE

MAX_IL_BYTES = 16 << 20

_TINY, _FAT, _MORE_SECTIONS = 2, 3, 8
_CLAUSES, _FAT_CLAUSES = 0x01, 0x40
_FINALLY, _FAULT = 2, 4
_PREFIX, _SWITCH = 0xFE, 0x45
# jmp, call, callvirt and newobj; then ldftn and ldvirtftn, which make a delegate.
_CALLS = frozenset((0x27, 0x28, 0x6F, 0x73))
_TAKES_ADDRESS = frozenset((0xFE06, 0xFE07))
_OPERAND_BYTES = {
    **dict.fromkeys((*range(0x0E, 0x14), 0x1F, *range(0x2B, 0x38), 0xDE, 0xFE12, 0xFE19), 1),
    **dict.fromkeys(range(0xFE09, 0xFE0F), 2),
    **dict.fromkeys((0x20, 0x22, 0x27, 0x28, 0x29, *range(0x38, 0x46), *range(0x6F, 0x76), 0x79), 4),
    **dict.fromkeys((*range(0x7B, 0x82), 0x8C, 0x8D, 0x8F, 0xA3, 0xA4, 0xA5, 0xC2, 0xC6, 0xD0, 0xDD), 4),
    **dict.fromkeys((0xFE06, 0xFE07, 0xFE15, 0xFE16, 0xFE1C), 4),
    **dict.fromkeys((0x21, 0x23), 8),
}
# What may stand between a call and the `ret` that makes it a tail call: nop, and moves through a local.
_IDLE = frozenset((0x00, *range(0x06, 0x0E), 0x11, 0x13))
_RETURN, _SHORT_BRANCH, _BRANCH = 0x2A, 0x2B, 0x38
_MAX_STEPS_TO_RETURN = 16


class Header(NamedTuple):
    code_rva: int
    code_size: int
    has_clauses: bool


class Mention(NamedTuple):
    token: int
    called: bool  # else its address is taken
    in_tail_position: bool


def read_header(pe: PE, rva: int) -> Header:
    first = pe.read(rva, 1)[0]
    if first & 3 == _TINY:
        return Header(rva + 1, first >> 2, False)
    flags, size = struct.unpack("<H2xI", pe.read(rva, 8))
    if first & 3 != _FAT or size > MAX_IL_BYTES:
        raise FormatError("a method's IL has a damaged header")
    return Header(rva + 4 * (flags >> 12), size, bool(flags & _MORE_SECTIONS))


def catches(pe: PE, header: Header) -> bool:
    """Whether the method has a catch or a filter, and not just finally blocks."""
    if not header.has_clauses:
        return False
    rva = (header.code_rva + header.code_size + 3) & ~3
    (word,) = struct.unpack("<I", pe.read(rva, 4))
    size, step = (word >> 8, 24) if word & _FAT_CLAUSES else (word >> 8 & 0xFF, 12)
    clauses = pe.read(rva + 4, max(0, size - 4)) if word & _CLAUSES else b""
    return any(not kind & (_FINALLY | _FAULT) for kind in clauses[::step])


def mentions(code: bytes) -> Iterator[Mention]:
    """The methods that the IL calls or makes a delegate of."""
    position = 0
    while position < len(code):
        opcode, operand, position = _instruction(code, position)
        if opcode in _CALLS or opcode in _TAKES_ADDRESS:
            called = opcode in _CALLS
            yield Mention(int.from_bytes(operand, "little"), called, called and _only_returns(code, position))


def _only_returns(code: bytes, position: int) -> bool:
    for _ in range(_MAX_STEPS_TO_RETURN):
        if not 0 <= position < len(code):
            break
        opcode, operand, position = _instruction(code, position)
        if opcode in (_SHORT_BRANCH, _BRANCH):
            position += int.from_bytes(operand, "little", signed=True)
        elif opcode not in _IDLE:
            return opcode == _RETURN
    return False


def _instruction(code: bytes, position: int) -> tuple[int, bytes, int]:
    """The opcode, its operand, and where the next instruction starts."""
    start = position + (2 if code[position] == _PREFIX else 1)
    opcode = int.from_bytes(code[position:start], "big")
    end = start + _OPERAND_BYTES.get(opcode, 0)
    operand = code[start:end]
    if opcode == _SWITCH:
        end += 4 * int.from_bytes(operand, "little")
    if end > len(code):
        raise FormatError("a method's IL ends inside an instruction")
    return opcode, operand, end
