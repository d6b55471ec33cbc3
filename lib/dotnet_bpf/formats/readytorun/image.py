"""The precompiled code in a ReadyToRun image: where each method's body lies."""

from __future__ import annotations

import bisect
import struct
from array import array
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.ecma335.signature import MAX_SIGNATURE_BYTES, Element, Type, read_type, skip_types
from dotnet_bpf.formats.readytorun.inlining import Encoding, InlineTable
from dotnet_bpf.formats.readytorun.native_format import array_elements, hashtable_payloads, read_unsigned

MAX_FUNCTIONS = 4_000_000
MAX_SECTIONS = 256

_FUNCTIONS, _METHOD_ENTRIES, _INSTANCE_ENTRIES, _HOT_COLD_MAP = 102, 103, 109, 120
_INLINING, _CROSS_MODULE_INLINING = 114, 119
_COMPONENT, _MANY_MODULES = 0x20, 0x40
# The flags of a generic method's signature.
_UNBOXING, _METHOD_ARGUMENTS, _SLOT, _MEMBER_REF = 0x01, 0x04, 0x08, 0x10
_CONSTRAINED, _OWNER, _OTHER_MODULE = 0x20, 0x40, 0x80


class Index(NamedTuple):
    """The bodies in the order of their addresses, as four columns. It holds no names, so it is small."""

    starts: array[int]
    sizes: array[int]
    methods: array[int]  # the MethodDef row; 0 for a method that only another module can name
    owners: array[int]  # where the owner's instantiation is spelled; 0 if it has none

    def find(self, rva: int) -> int | None:
        position = bisect.bisect_right(self.starts, rva) - 1
        return position if position >= 0 and rva < self.starts[position] + self.sizes[position] else None

    def to_bytes(self) -> bytes:
        return b"".join(column.tobytes() for column in self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Index:
        size = len(data) // 4
        return cls(*(array("I", data[column * size : (column + 1) * size]) for column in range(4)))


class ReadyToRun:
    def __init__(self, pe: PE, sections: dict[int, tuple[int, int]], flags: int) -> None:
        self._pe = pe
        self._flags = flags
        self._sections = sections

    @classmethod
    def of(cls, pe: PE) -> ReadyToRun | None:
        """None for IL only, for the NGen format before it, and for a part of a composite, whose code is elsewhere."""
        rva = pe.native_header()
        if not rva:
            return None
        magic, flags, count = struct.unpack("<4s4xII", pe.read(rva, 16))
        if magic == b"NGE\0":
            return None
        if magic != b"RTR\0" or count > MAX_SECTIONS:
            raise FormatError("its ReadyToRun header is damaged")
        table = struct.iter_unpack("<III", pe.read(rva + 16, 12 * count))
        return None if flags & _COMPONENT else cls(pe, {kind: (start, size) for kind, start, size in table}, flags)

    def functions(self) -> tuple[array[int], array[int]]:
        """Where each function begins and ends. A method's exception handlers are functions that follow it."""
        rva, size = self._sections.get(_FUNCTIONS, (0, 0))
        count = size // instructions.FUNCTION_ENTRY_BYTES
        if count > MAX_FUNCTIONS:
            raise FormatError(f"it has more than {MAX_FUNCTIONS:,} functions")
        table = array("I", self._pe.read(rva, count * instructions.FUNCTION_ENTRY_BYTES))
        return instructions.function_extents(table, self._pe.read)

    def index(self, method_count: int) -> Index:
        begins, ends = self.functions()
        try:
            entries = [*self._method_entries(method_count), *self._instance_entries(), *self._cold_parts()]
        except IndexError:
            raise FormatError("a table of its entry points is cut short") from None
        entries.sort(key=itemgetter(0))
        firsts = list(dict.fromkeys(map(itemgetter(0), entries)))  # methods may share a body
        if firsts and firsts[-1] >= len(begins):
            raise FormatError("an entry point names a function that is not there")
        following = dict(zip(firsts, [*firsts[1:], len(begins)], strict=False))
        starts = [begins[function] for function, _, _ in entries]
        sizes = [ends[following[function] - 1] - begins[function] for function, _, _ in entries]
        if starts != sorted(starts) or min(sizes, default=0) < 0 or any(row > method_count for _, row, _ in entries):
            raise FormatError("its table of functions is damaged")
        methods, owners = (array("I", [entry[column] for entry in entries]) for column in (1, 2))
        return Index(array("I", starts), array("I", sizes), methods, owners)

    def owner_arguments(self, owner: int) -> tuple[Type, ...]:
        """The type arguments for a value of `Index.owners`."""
        return read_type(BlobReader(self._instances, owner)).arguments if owner else ()

    @cached_property
    def inlining(self) -> InlineTable | None:
        """None if the image has no such table, or one in the format of .NET Core 3.1."""
        if data := self._section(_CROSS_MODULE_INLINING):
            return InlineTable(data, Encoding.MANY_MODULES if self._flags & _MANY_MODULES else Encoding.ONE_MODULE)
        data = self._section(_INLINING)
        return InlineTable(data, Encoding.BEFORE_NET7) if data else None

    def _section(self, kind: int) -> bytes:
        return self._pe.read(*self._sections.get(kind, (0, 0)))

    @cached_property
    def _instances(self) -> bytes:
        return self._section(_INSTANCE_ENTRIES)

    def _method_entries(self, method_count: int) -> Iterator[tuple[int, int, int]]:
        if data := self._section(_METHOD_ENTRIES):
            for index, position in array_elements(data, method_count):
                yield _function_at(data, position), index + 1, 0

    def _instance_entries(self) -> Iterator[tuple[int, int, int]]:
        data = self._instances
        # Entries do not overlap, so a table that makes us read much more than its size is damaged.
        allowance = 2 * len(data) + MAX_SIGNATURE_BYTES
        for position in hashtable_payloads(data) if data else ():
            reader = BlobReader(data, position)
            row, owner = _read_instance(reader)
            allowance -= reader.position - position
            if allowance < 0:
                raise FormatError("its table of generic methods is damaged")
            yield _function_at(data, reader.position), row, owner

    def _cold_parts(self) -> list[tuple[int, int, int]]:
        """Cold code is never entered by a call, so it bounds its neighbours and is left to the rundown to name."""
        data = self._section(_HOT_COLD_MAP)
        return [(function, 0, 0) for function in array("I", data[: len(data) // 8 * 8])[0::2]]


def _function_at(data: bytes, position: int) -> int:
    value, _ = read_unsigned(data, position)
    return value >> 2 if value & 1 else value >> 1


def _read_instance(reader: BlobReader) -> tuple[int, int]:
    """The MethodDef row and the owner's position in a generic method's signature."""
    flags = reader.unsigned()
    foreign = bool(flags & (_UNBOXING | _SLOT | _MEMBER_REF | _OTHER_MODULE))
    if flags & _OTHER_MODULE:
        reader.unsigned()
    owner = 0
    if flags & _OWNER:
        owner = reader.position
        reader.position = skip_types(reader.data, owner, 1)
        if reader.data.find(Element.OTHER_MODULE, owner, reader.position) >= 0:
            foreign = foreign or _mentions_other_module(read_type(BlobReader(reader.data, owner)))
    row = reader.unsigned()
    if flags & _METHOD_ARGUMENTS:
        count = reader.unsigned()
        reader.position = skip_types(reader.data, reader.position, count)
    if flags & _CONSTRAINED:
        read_type(reader)
    return (0, 0) if foreign else (row, owner)


def _mentions_other_module(mentioned: Type) -> bool:
    return mentioned.element is Element.OTHER_MODULE or any(map(_mentions_other_module, mentioned.arguments))
