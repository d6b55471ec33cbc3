"""What a value looks like in a register or in memory."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from dotnet_bpf.arch import machine
from dotnet_bpf.symbols.managed.declarations import Definition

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


class ClosedType(NamedTuple):
    """A type with its arguments. Each reference type among those is System.__Canon, since they share a layout."""

    definition: Definition
    arguments: tuple[ClosedType, ...] = ()


class Shape(NamedTuple):
    kind: Kind
    name: str
    size: int = WORD  # 0 if it is not known; a struct's is rounded up to whole words
    float_words: tuple[bool, ...] = (False,)  # for each register that it takes, whether that is a floating-point one
    members: tuple[tuple[str, int], ...] = ()  # an enum's
    flags: bool = False  # an enum whose members combine
    closed: ClosedType | None = None  # of an enum or a struct whose type arguments are all known


def unknown(name: str) -> Shape:
    return Shape(Kind.UNKNOWN, name, 0)
