"""The signatures of methods, fields and types in metadata blobs."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.schema import TYPE_DEF_OR_REF

MAX_DEPTH = 64
MAX_RANK = 32
MAX_SIGNATURE_BYTES = 8192

_GENERIC, _HAS_THIS = 0x10, 0x20


class Element(IntEnum):
    VOID = 0x01
    BOOL = 0x02
    CHAR = 0x03
    INT8 = 0x04
    UINT8 = 0x05
    INT16 = 0x06
    UINT16 = 0x07
    INT32 = 0x08
    UINT32 = 0x09
    INT64 = 0x0A
    UINT64 = 0x0B
    FLOAT32 = 0x0C
    FLOAT64 = 0x0D
    STRING = 0x0E
    POINTER = 0x0F
    BY_REFERENCE = 0x10
    VALUE_TYPE = 0x11
    CLASS = 0x12
    TYPE_PARAMETER = 0x13
    ARRAY = 0x14
    GENERIC_INSTANCE = 0x15
    TYPED_REFERENCE = 0x16
    NATIVE_INT = 0x18
    NATIVE_UINT = 0x19
    FUNCTION_POINTER = 0x1B
    OBJECT = 0x1C
    VECTOR = 0x1D
    METHOD_PARAMETER = 0x1E
    REQUIRED_MODIFIER = 0x1F
    OPTIONAL_MODIFIER = 0x20
    CANON = 0x3E  # ReadyToRun: any reference type, in shared code
    OTHER_MODULE = 0x3F  # ReadyToRun: the inner type's tokens are another module's
    SENTINEL = 0x41
    PINNED = 0x45


class Type(NamedTuple):
    """A generic instance is its CLASS or VALUE_TYPE with arguments. Modifiers are dropped."""

    element: Element
    token: int = 0  # of a CLASS or VALUE_TYPE
    arguments: tuple[Type, ...] = ()  # or the one type that a pointer, reference or array holds
    number: int = 0  # a generic parameter's position, or an ARRAY's rank


class MethodSignature(NamedTuple):
    has_this: bool
    arity: int  # the number of the method's own type parameters
    returns: Type
    parameters: tuple[Type, ...]


_ELEMENTS = {element.value: element for element in Element}
_WRAPPERS = frozenset((Element.POINTER, Element.BY_REFERENCE, Element.VECTOR))
_NUMBER_SIZES = (1, 1, 2, 4)  # by the two high bits of the first byte
_SIMPLE = {code: Type(_ELEMENTS[code]) for code in (*range(0x01, 0x0F), 0x16, 0x18, 0x19, 0x1C, 0x3E)}


def parse_method(blob: bytes) -> MethodSignature:
    return _read_method(_reader(blob), 0)


def parse_field(blob: bytes) -> Type:
    return read_type(_reader(blob, 1))


def parse_type(blob: bytes) -> Type:
    """A TypeSpec's blob."""
    return read_type(_reader(blob))


def read_type(reader: BlobReader, depth: int = 0) -> Type:
    code = reader.byte()
    if code in _SIMPLE:
        return _SIMPLE[code]
    element = _ELEMENTS.get(code)
    if element is None or depth > MAX_DEPTH:
        raise FormatError("a signature holds an unknown type, or is nested too deeply")
    depth += 1
    if element is Element.CLASS or element is Element.VALUE_TYPE:
        return Type(element, TYPE_DEF_OR_REF.token(reader.unsigned()))
    if element is Element.GENERIC_INSTANCE:
        generic = read_type(reader, depth)
        return Type(generic.element, generic.token, read_types(reader, depth))
    if element in _WRAPPERS:
        return Type(element, 0, (read_type(reader, depth),))
    if element is Element.TYPE_PARAMETER or element is Element.METHOD_PARAMETER:
        return Type(element, number=reader.unsigned())
    if element is Element.ARRAY:
        return _read_array(reader, depth)
    if element is Element.FUNCTION_POINTER:
        _read_method(reader, depth)
        return Type(element)
    if element is not Element.SENTINEL and element is not Element.PINNED:
        reader.unsigned()
    inner = read_type(reader, depth)
    return Type(element, 0, (inner,)) if element is Element.OTHER_MODULE else inner


def read_types(reader: BlobReader, depth: int = 0) -> tuple[Type, ...]:
    """A count, and then that many types."""
    return tuple([read_type(reader, depth) for _ in range(_read_count(reader))])


def skip_types(data: bytes, position: int, count: int) -> int:
    """The position after `count` types, some five times quicker than reading them. It may raise IndexError."""
    while count:
        code = data[position]
        if code in _SIMPLE:
            position, count = position + 1, count - 1
        elif code == 0x11 or code == 0x12:  # VALUE_TYPE, CLASS
            position, count = position + 1 + _NUMBER_SIZES[data[position + 1] >> 6], count - 1
        elif code == 0x15 and data[after := position + 2 + _NUMBER_SIZES[data[position + 2] >> 6]] < 0x80:
            position, count = after + 1, count - 1 + data[after]  # GENERIC_INSTANCE: its arguments follow
        else:
            reader = BlobReader(data, position)
            read_type(reader)
            position, count = reader.position, count - 1
    return position


def _reader(blob: bytes, position: int = 0) -> BlobReader:
    if len(blob) > MAX_SIGNATURE_BYTES:
        raise FormatError(f"a signature is longer than {MAX_SIGNATURE_BYTES:,} bytes")
    return BlobReader(blob, position)


def _read_count(reader: BlobReader) -> int:
    count = reader.unsigned()
    if count > MAX_SIGNATURE_BYTES:
        raise FormatError("a signature holds too many types")
    return count


def _read_method(reader: BlobReader, depth: int) -> MethodSignature:
    convention = reader.byte()
    arity = reader.unsigned() if convention & _GENERIC else 0
    returns, *parameters = [read_type(reader, depth) for _ in range(_read_count(reader) + 1)]
    return MethodSignature(bool(convention & _HAS_THIS), arity, returns, tuple(parameters))


def _read_array(reader: BlobReader, depth: int) -> Type:
    held, rank = read_type(reader, depth), reader.unsigned()
    if rank > MAX_RANK:
        raise FormatError("an array has too many dimensions")
    for _sizes_then_bounds in range(2):
        for _ in range(_read_count(reader)):
            reader.unsigned()
    return Type(Element.ARRAY, 0, (held,), rank)
