"""The few instructions that matter here, from their 32 bits."""

from __future__ import annotations

from array import array
from typing import NamedTuple

FP, LINK, SP = 29, 30, 31


class Access(NamedTuple):
    """A load or a store of integer registers, at a constant offset from a register."""

    is_load: bool
    size: int  # of each, in bytes
    registers: tuple[int, ...]
    base: int
    offset: int
    moves_base: int = 0


def words(code: bytes) -> array[int]:
    return array("I", code[: len(code) & ~3])


def by_address(code: bytes, address: int) -> dict[int, int]:
    return {address + 4 * index: word for index, word in enumerate(words(code))}


def signed(word: int, low: int, bits: int) -> int:
    return ((word >> low & (1 << bits) - 1) ^ 1 << bits - 1) - (1 << bits - 1)


def is_return(word: int) -> bool:
    return word & 0xFFFFFC1F == 0xD65F0000 or word & 0xFFFFFBFF == 0xD65F0BFF  # the second also authenticates


def is_direct_call(word: int) -> bool:
    return word >> 26 == 0x25


def is_register_call(word: int) -> bool:
    return word & 0xFFFFFC1F == 0xD63F0000


def is_call(word: int) -> bool:
    return is_direct_call(word) or is_register_call(word)


def is_direct_jump(word: int) -> bool:
    return word >> 26 == 0x05


def is_register_jump(word: int) -> bool:
    return word & 0xFFFFFC1F == 0xD61F0000


def falls_through(word: int) -> bool:
    is_trap = word & 0xFFE0001F == 0xD4200000 or not word >> 16
    return not (is_return(word) or is_direct_jump(word) or is_register_jump(word) or is_trap)


def far_target(word: int, address: int) -> int:
    """Of a direct call or jump."""
    return address + 4 * signed(word, 0, 26)


def jump_target(word: int, address: int) -> int | None:
    """Of a direct jump, conditional or not."""
    if is_direct_jump(word):
        return far_target(word, address)
    if word >> 24 == 0x54 or word >> 25 & 0x3F == 0x1A:  # b.cond, cbz
        return address + 4 * signed(word, 5, 19)
    return address + 4 * signed(word, 5, 14) if word >> 25 & 0x3F == 0x1B else None  # tbz


def relative_address(word: int, address: int) -> int | None:
    """What an `adr` or an `adrp` computes."""
    if word >> 24 & 0x1F != 0x10:
        return None
    distance = signed(word, 5, 19) << 2 | word >> 29 & 3
    return (address & ~0xFFF) + (distance << 12) if word >> 31 else address + distance


def literal_address(word: int, address: int) -> int | None:
    """Where an `ldr` finds a word that lies beside the code."""
    return address + 4 * signed(word, 5, 19) if word >> 24 == 0x58 else None


def addition(word: int) -> tuple[int, int] | None:
    """The source and the constant of a 64-bit `add` or `sub`."""
    if word & 0xBF800000 != 0x91000000:
        return None
    constant = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
    return word >> 5 & 31, -constant if word >> 30 & 1 else constant


def adds_register_to_sp(word: int) -> bool:
    return word & 0xBFE0001F == 0x8B20001F


def vector_stack_move(word: int) -> int:
    """What a push or a pop of floating-point registers adds to sp."""
    if word & 0x3E8003E0 == 0x2C8003E0:
        return signed(word, 15, 7) * (4 << (word >> 30))
    return signed(word, 12, 9) if word & 0x3F2007E0 == 0x3C0007E0 else 0


def moved_register(word: int) -> int | None:
    """The source of a 64-bit `mov`."""
    return word >> 16 & 31 if word & 0xFFE0FFE0 == 0xAA0003E0 else None


def moved_constant(word: int, before: int | None) -> int | None:
    """What a `movz`, `movn` or `movk` leaves in its register."""
    if word >> 23 & 0x3F != 0x25:
        return None
    kind, shift, mask = word >> 29 & 3, 16 * (word >> 21 & 3), (1 << (64 if word >> 31 else 32)) - 1
    part = (word >> 5 & 0xFFFF) << shift
    if kind == 3:
        return None if before is None else before & ~(0xFFFF << shift) | part
    return part if kind else ~part & mask


def access(word: int) -> Access | None:
    first, base = word & 31, word >> 5 & 31
    if word >> 25 & 0x1F == 0x14 and not word >> 30 & 1:  # ldp, stp
        size, mode = 8 if word >> 31 else 4, word >> 23 & 3
        distance, registers = size * signed(word, 15, 7), (first, word >> 10 & 31)
        return Access(bool(word >> 22 & 1), size, registers, base, 0 if mode == 1 else distance, distance * (mode & 1))
    size, is_load = 1 << (word >> 30), bool(word >> 22 & 3)
    if word >> 24 & 0x3F == 0x39:
        return Access(is_load, size, (first,), base, size * (word >> 10 & 0xFFF))
    if word >> 24 & 0x3F == 0x38 and not word >> 21 & 1:
        distance, mode = signed(word, 12, 9), word >> 10 & 3
        return Access(is_load, size, (first,), base, 0 if mode == 1 else distance, distance * (mode & 1))
    if word & 0x3FBFFC00 == 0x089FFC00 or word & 0x3FFFFC00 == 0x38BFC000:  # ldar, stlr; ldapr
        return Access(is_load and word & 0x3FFFFC00 != 0x089FFC00, size, (first,), base, 0)
    return None


def is_prolog(word: int) -> bool:
    found, (source, added) = access(word), addition(word) or (0, 0)
    return found.base == SP and found.moves_base < 0 if found else source == SP and added < 0


def written_registers(word: int) -> tuple[int, ...]:
    """The integer registers that it may change. It may name one that it does not."""
    if found := access(word):
        return (*(found.registers if found.is_load else ()), *((found.base,) if found.moves_base else ()))
    if is_call(word):
        return (*range(19), 30)
    is_branch, is_vector_access = word >> 26 & 7 == 5, word >> 25 & 7 == 6
    return () if is_branch or is_vector_access else (word & 31,)
