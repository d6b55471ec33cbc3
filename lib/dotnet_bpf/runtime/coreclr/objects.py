"""Managed objects, read by the names of their fields: `order.field("Customer").field("Name").string(80)`.

The GC may be moving them, so each is checked by its type before it is believed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.signature import Element
from dotnet_bpf.process.memory import Member, Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout
from dotnet_bpf.runtime.coreclr.names import TypeSystem
from dotnet_bpf.runtime.coreclr.types import ClrType

MAX_ELEMENTS = 1 << 16  # that are read of an array

_CODES = {
    **{Element.BOOL: "B", Element.CHAR: "H", Element.INT8: "b", Element.UINT8: "B", Element.INT16: "h"},
    **{Element.UINT16: "H", Element.INT32: "i", Element.UINT32: "I", Element.INT64: "q", Element.UINT64: "Q"},
    **dict.fromkeys((Element.NATIVE_INT, Element.NATIVE_UINT, Element.POINTER), "Q"),
}


class ClrHeap:
    """A view of the objects that reads each type once."""

    def __init__(self, memory: Memory, layout: Layout, names: TypeSystem) -> None:
        self.memory = memory
        self.layout = layout
        self.names = names
        self._types: dict[int, ClrType] = {}
        self._type_bits = ~layout.object.gc_bits

    def type(self, method_table: int) -> ClrType:
        if (known := self._types.get(method_table)) is None:
            known = self._types[method_table] = ClrType(self.memory, self.layout, self.names, method_table, self.type)
        return known

    def type_in_header(self, first_word: int) -> ClrType:
        return self.type(first_word & self._type_bits)

    def object(self, address: int) -> ClrObject:
        """An address that holds no object gives one whose type has no name."""
        return ClrObject(self, address, self.type_in_header(address and self.memory.word(address)))

    def objects(self, addresses: Sequence[int]) -> list[ClrObject]:
        """`object` for many at once."""
        pairs = zip(addresses, self.memory.pointers(addresses), strict=True)
        return [ClrObject(self, address, self.type_in_header(word)) for address, word in pairs]

    def fields(self, holders: Sequence[ClrObject], name: str) -> list[ClrObject]:
        """`ClrObject.field` for many at once. One that has no such field gives a null."""
        return self.objects(self.memory.pointers(_places(holders, name)))

    def numbers(self, holders: Sequence[ClrObject], name: str, code: str = "i") -> list[int]:
        """An integer field of many at once, whose type is `code` as `struct` has it. One that has none gives 0."""
        return [number for (number,) in self.memory.members_of_each(_places(holders, name), Member(0, code))]

    def static(self, owner: ClrType, name: str) -> ClrObject:
        """What a static field refers to. Raises FormatError."""
        address = owner.static_address(name)
        return self.object(address and self.memory.pointer(address))


class ClrObject(NamedTuple):
    """An object, or a struct in place. A null is false. Its methods raise FormatError."""

    heap: ClrHeap
    address: int
    type: ClrType

    def __bool__(self) -> bool:
        return self.address != 0

    def field(self, name: str, inset: int = 0) -> ClrObject:
        """What a field refers to. `inset` picks a word of a field that is a struct."""
        return self.heap.object(self.heap.memory.pointer(self.address + self.type.offset(name) + inset))

    def number(self, name: str) -> int:
        """An integer field, of any width."""
        offset, code = integer_field(self.type, name)
        return self.heap.memory.array(self.address + offset, 1, code)[0]

    def unboxed(self) -> ClrObject:
        """The struct in a box. Any other object stays as it is."""
        if self.type.is_struct:
            return self._replace(address=self.address + self.heap.layout.object.first_field)
        return self

    def string(self, most: int) -> str:
        """Its text. One that is longer than `most` ends in "..."."""
        shape, memory = self.heap.layout.string, self.heap.memory
        length = memory.member(self.expect("System.String").address, shape.length)
        return decode_string(memory.read(self.address + shape.text.offset, 2 * min(length, most)), length)

    def content(self) -> bytes:
        """The elements of a `byte[]`."""
        return self.heap.memory.read(*self._elements("System.Byte[]"))

    def references(self) -> tuple[int, ...]:
        """The elements of an `object[]`, with 0 for a null."""
        return self.heap.memory.array(*self._elements("System.Object[]"))

    def held(self) -> list[ClrObject]:
        """The objects that it refers to. For an array, those of its first MAX_ELEMENTS elements, even in structs."""
        memory, (first, period, words) = self.heap.memory, self.type.reference_map()
        count = (
            min(MAX_ELEMENTS, memory.member(self.address, self.heap.layout.array.length)) if self.type.is_array else 1
        )
        values = memory.words(self.address + WORD * first, count * period) if words else ()
        return self.heap.objects([each for word in words for each in values[word::period] if each])

    def expect(self, type_name: str) -> ClrObject:
        if self.type.name != type_name:
            raise FormatError(f"an object is no {type_name}")
        return self

    def _elements(self, type_name: str) -> tuple[int, int]:
        shape = self.heap.layout.array
        length = self.heap.memory.member(self.expect(type_name).address, shape.length)
        if length > MAX_ELEMENTS:
            raise FormatError("an array is too long")
        return self.address + shape.elements.offset, length


def integer_field(owner: ClrType, name: str) -> tuple[int, str]:
    """Its offset, and its type as `struct` has it. Raises FormatError."""
    offset, element, _ = owner.field(name)
    if element not in _CODES:
        raise FormatError(f"the field {name} is no integer")
    return offset, _CODES[Element(element)]


def decode_string(start: bytes, length: int) -> str:
    """A managed string of this length, of which only the start may have been copied."""
    text = start[: 2 * length].decode("utf-16-le", "replace")
    return f"{text}..." if 2 * length > len(start) else text


def _places(holders: Sequence[ClrObject], name: str) -> list[int]:
    offsets = {each: each.offset(name) if each.has_field(name) else 0 for each in {it.type for it in holders}}
    return [offsets[each] and address + offsets[each] for _, address, each in holders]
