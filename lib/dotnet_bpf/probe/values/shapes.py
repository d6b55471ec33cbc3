"""What a value looks like in a register or in memory."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from dotnet_bpf.arch import machine

WORD = machine.WORD


class Kind(Enum):
    SIGNED = "an integer"
    UNSIGNED = "an unsigned integer"
    BOOL = "a bool"
    CHAR = "a char"
    STRING = "a string"
    ARRAY = "an array"
    OBJECT = "an object"
    SHARED = "a reference"  # a type parameter in code that serves every reference type
    FLOAT = "a floating-point number"
    STRUCT = "a struct"
    BY_REFERENCE = "passed by reference"
    UNKNOWN = "of a type that is not known"


INTEGERS = (Kind.SIGNED, Kind.UNSIGNED, Kind.BOOL, Kind.CHAR)
REFERENCES = (Kind.STRING, Kind.ARRAY, Kind.OBJECT, Kind.SHARED)


class Shape(NamedTuple):
    kind: Kind
    name: str
    size: int = WORD  # 0 if it is not known
    alignment: int = WORD
    scalars: tuple[tuple[int, Kind], ...] = ()  # a struct's, by offset, through its nested structs
    members: tuple[tuple[str, int], ...] = ()  # an enum's
    flags: bool = False  # an enum whose members combine

    def flattened(self) -> tuple[tuple[int, Kind], ...]:
        return self.scalars if self.kind is Kind.STRUCT else ((0, self.kind),)


def unknown(name: str) -> Shape:
    return Shape(Kind.UNKNOWN, name, 0)


def automatic_offsets(fields: Sequence[Shape]) -> list[int]:
    """Where CoreCLR puts fields when it may choose: references, other scalars by falling size, and then structs."""

    def rank(index: int) -> tuple[bool, int, bool]:
        field = fields[index]
        if field.kind is Kind.STRUCT:
            return True, 0, False
        return False, -field.size, field.kind not in REFERENCES

    return _offsets(fields, sorted(range(len(fields)), key=rank))


def struct_of(name: str, fields: Sequence[Shape], *, sequential: bool) -> Shape:
    if not all(field.size for field in fields):
        return Shape(Kind.STRUCT, name, 0)
    holds_references = any(kind in REFERENCES for field in fields for _, kind in field.flattened())
    in_order = sequential and not holds_references
    offsets = _offsets(fields, range(len(fields))) if in_order else automatic_offsets(fields)
    placed = list(zip(offsets, fields, strict=True))
    alignment = max((field.alignment for field in fields), default=1)
    end = max((offset + field.size for offset, field in placed), default=1)
    scalars = tuple((offset + at, kind) for offset, field in placed for at, kind in field.flattened())
    # Only small structs go in registers, so of a large one it is enough to know which kinds it holds.
    kept = scalars if end <= 2 * WORD else tuple({kind: (0, kind) for _, kind in scalars}.values())
    return Shape(Kind.STRUCT, name, align(end, alignment), alignment, kept)


def align(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _offsets(fields: Sequence[Shape], order: Sequence[int]) -> list[int]:
    offsets, end = [0] * len(fields), 0
    for index in order:
        offsets[index] = align(end, fields[index].alignment)
        end = offsets[index] + fields[index].size
    return offsets
