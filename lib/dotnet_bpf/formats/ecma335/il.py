"""A method's IL: its header, and the calls that it makes."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.pe import PE

MAX_IL_BYTES = 16 << 20

_TINY, _FAT = 2, 3
_PREFIX, _SWITCH = 0xFE, 0x45
_JMP, _CALL, _CALLI, _CALLVIRT, _NEWOBJ = 0x27, 0x28, 0x29, 0x6F, 0x73
_CONSTANTS, _DUP, _STORE_LOCAL, _STORE_FIELD = range(0x16, 0x21), 0x25, (*range(0x0A, 0x0E), 0x13), 0x7D
_LOCAL_ADDRESS = 0x12
_BOX, _NEWARR = 0x8C, 0x8D
_TAIL, _CONSTRAINED = 0xFE14, 0xFE16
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
_BRANCHES = range(_SHORT_BRANCH, _SWITCH)
_MAX_STEPS_TO_RETURN = 16
_MEMBER = rb"(?:\xfe\x13)?[\x7b\x7c\x28\x6f](....)"  # ldfld, which may be volatile, ldflda, call or callvirt
_TOKEN_USE = re.compile(
    rb"(?s)(?:[\x28\x73\x7e]|\xfe\x15)(?=(...[\x02\x04\x06\x0a\x1b\x2b]))"
)  # call, newobj, ldsfld, initobj
_GETTER = re.compile(
    rb"\x00?\x02(?P<members>(?:%s)+)" % _MEMBER  # a debug build's nop, and ldarg.0
    + rb"(?:(?P<length>\x8e\x69)|\x02\x7b(?P<less>....)\x59)?"  # ldlen and conv.i4; or ldarg.0, ldfld and sub
    + rb"(?:\x0a\x2b\x00\x06)?\x2a",  # a debug build's move through a local, and ret
    re.DOTALL,
)


class Header(NamedTuple):
    code_rva: int
    code_size: int


class CallKind(Enum):
    DIRECT = auto()
    VIRTUAL = auto()
    CONSTRAINED = auto()  # on a type parameter, so even a static method may lead to another
    CONSTRUCTOR = auto()
    UNKNOWN = auto()  # through a function pointer, or of a method that cannot be read
    ALLOCATION = auto()  # of an array or a box

    __hash__ = object.__hash__  # Enum's own is Python code


_CALL_KINDS = {
    **{_CALL: CallKind.DIRECT, _CALLVIRT: CallKind.VIRTUAL, _NEWOBJ: CallKind.CONSTRUCTOR, _CALLI: CallKind.UNKNOWN},
    **dict.fromkeys((_BOX, _NEWARR), CallKind.ALLOCATION),
}


@functools.cache
def _plain_instructions() -> re.Pattern[bytes]:
    """A pattern that passes over most instructions that are no calls, far quicker than decoding them."""
    opcodes = [opcode for opcode in range(256) if opcode not in (*_CALL_KINDS, _PREFIX, _SWITCH)]
    sized = ((size, bytes(each for each in opcodes if _OPERAND_BYTES.get(each, 0) == size)) for size in (0, 1, 4, 8))
    return re.compile(b"(?s)(?:%b)*" % b"|".join(b"[%b].{%d}" % (re.escape(each), size) for size, each in sized))


class TailCall(NamedTuple):
    """A call after which its method only returns."""

    token: int  # 0 for a call through a pointer
    explicit: bool  # the IL asks for a jump
    virtual: bool  # it may lead to an override


class Getter(NamedTuple):
    """A method that only hands on what `this` holds."""

    members: tuple[int, ...]  # the tokens of the fields that it reads, and of the methods that it calls, in turn
    takes_length: bool = False  # of the array at their end
    less: int = 0  # a field of `this` that it subtracts


def read_header(pe: PE, rva: int) -> Header:
    first = pe.read(rva, 1)[0]
    if first & 3 == _TINY:
        return Header(rva + 1, first >> 2)
    flags, size = struct.unpack("<H2xI", pe.read(rva, 8))
    if first & 3 != _FAT or size > MAX_IL_BYTES:
        raise FormatError("a method's IL has a damaged header")
    return Header(rva + 4 * (flags >> 12), size)


def calls(code: bytes) -> Iterator[int]:
    """The token of each method that the IL calls."""
    kinds = _JMP, _CALL, _CALLVIRT, _NEWOBJ
    return (int.from_bytes(operand, "little") for opcode, operand, _ in _instructions(code) if opcode in kinds)


def call_sites(code: bytes) -> Iterator[tuple[int, CallKind, int]]:
    """The offset, the kind and the method's token of each call. One that names no method has token 0."""
    position, constrained, skip = 0, False, _plain_instructions().match
    while (skipped := skip(code, position)) and (position := skipped.end()) < len(code):
        opcode, operand, end = _instruction(code, position)
        if kind := _CALL_KINDS.get(opcode):
            token = 0 if kind in (CallKind.ALLOCATION, CallKind.UNKNOWN) else int.from_bytes(operand, "little")
            yield position, CallKind.CONSTRAINED if constrained else kind, token
        position, constrained = end, opcode == _CONSTRAINED or (constrained and opcode == _TAIL)


def likely_tokens(code: bytes) -> set[int]:
    """What it calls, makes, initializes or loads statically. It does not decode, so a few may be other bytes."""
    return {int.from_bytes(token, "little") for token in _TOKEN_USE.findall(code)}


def takes_address_of(code: bytes, token: int) -> bool:
    """Whether it holds `ldftn` for that method. These six bytes are next to never anything else."""
    return b"\xfe\x06" + token.to_bytes(4, "little") in code


def has_loop(code: bytes) -> bool:
    return any(opcode in _BRANCHES and operand[-1] & 0x80 for opcode, operand, _ in _instructions(code))


def as_getter(code: bytes) -> Getter | None:
    """What a plain getter reads. None if the IL does anything else."""
    found = _GETTER.fullmatch(code)
    if not found:
        return None
    members = tuple(int.from_bytes(token, "little") for token in re.findall(_MEMBER, found["members"], re.DOTALL))
    return Getter(members, bool(found["length"]), int.from_bytes(found["less"] or b"", "little"))


def returns(code: bytes) -> bool:
    return any(opcode == _RETURN for opcode, _, _ in _instructions(code))


def tail_calls(code: bytes) -> Iterator[TailCall]:
    prefixes: set[int] = set()
    for opcode, operand, position in _instructions(code):
        if opcode == _JMP or (opcode in (_CALL, _CALLI, _CALLVIRT) and _only_returns(code, position)):
            token = 0 if opcode == _CALLI else int.from_bytes(operand, "little")
            yield TailCall(token, opcode == _JMP or _TAIL in prefixes, opcode == _CALLVIRT or _CONSTRAINED in prefixes)
        prefixes = prefixes | {opcode} if opcode in (_TAIL, _CONSTRAINED) else set()


def suspensions(code: bytes) -> dict[int, int]:
    """Where an async method's MoveNext sets each state before it suspends: `ldc.i4 STATE; dup; stloc; stfld`."""
    found, listed = {}, list(_instructions(code))
    for (opcode, operand, end), second, third, fourth in zip(listed, listed[1:], listed[2:], listed[3:], strict=False):
        if opcode in _CONSTANTS and second[0] == _DUP and third[0] in _STORE_LOCAL and fourth[0] == _STORE_FIELD:
            found[int.from_bytes(operand, "little", signed=True) if operand else opcode - _CONSTANTS[0]] = end
    return found


def constants_stored(code: bytes, is_wanted: Callable[[int], bool]) -> dict[int, int]:
    """Where each constant is stored in a field whose token is wanted: `ldc.i4 CONSTANT; stfld`."""
    return {
        int.from_bytes(operand, "little", signed=True) if operand else opcode - _CONSTANTS[0]: end
        for (opcode, operand, end), (following, field, _) in pairwise(_instructions(code))
        if opcode in _CONSTANTS and following == _STORE_FIELD and is_wanted(int.from_bytes(field, "little"))
    }


def awaited_calls(code: bytes, is_adapter: Callable[[int], bool]) -> dict[int, int]:
    """For each state, the token of the call just before its await. An await of a variable or of a choice has none.

    An adapter, such as ConfigureAwait, is passed over, if its arguments are constants.
    """
    states = {offset: state for state, offset in suspensions(code).items()}
    found, joins = {}, set()
    sources: list[int] = []  # for each call so far, the call that gave the value that it is made on, or 0
    source = stored = stored_in = 0
    for opcode, operand, end in _instructions(code):
        if end in states and sources[1:] and sources[-2]:  # the last two calls are GetAwaiter and IsCompleted
            found[states[end]] = sources[-2]
        if opcode in (_CALL, _CALLVIRT):
            sources.append(source)
            token = int.from_bytes(operand, "little")
            source = source if is_adapter(token) else token
        elif opcode == _LOCAL_ADDRESS and stored and stored_in == operand[0]:
            source = stored
        elif opcode in _STORE_LOCAL:
            stored, stored_in, source = source, operand[0] if operand else opcode - _STORE_LOCAL[0], 0
            continue
        elif opcode not in (*_CONSTANTS, _CONSTRAINED):
            source = 0
        if opcode in _BRANCHES:
            joins.add(end + int.from_bytes(operand, "little", signed=True))
        source, stored = 0 if end in joins else source, 0
    return found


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


def _instructions(code: bytes) -> Iterator[tuple[int, bytes, int]]:
    position = 0
    while position < len(code):
        opcode, operand, position = _instruction(code, position)
        yield opcode, operand, position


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
