"""A type that CoreCLR has loaded, and how it is laid out."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.definitions import DeclaredField, Definitions
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element
from dotnet_bpf.process.memory import Member, Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout
from dotnet_bpf.runtime.coreclr.names import TypeSystem

MAX_REFERENCES = 1 << 17  # in an object that is no array
_STORED_AS_REFERENCES = (Element.CLASS, Element.VALUE_TYPE)  # a static struct is boxed

_MAX_DEPTH = 64  # of base types, and of structs in structs
_IS_FLOAT = {4: False, 5: False, 6: False, 7: True}  # by a register's class: integer, reference, byref, SSE


class ClrField(NamedTuple):
    offset: int  # from the start of an object, which is its MethodTable, or from the start of a struct
    element: int  # the Element that is stored: CLASS for any reference, and an enum's underlying type
    row: int


class StructLayout(NamedTuple):
    size: int  # rounded up to whole words
    float_words: tuple[bool, ...]  # for each register that it takes, whether that is a floating-point one
    like_floats: int = 0  # its exact size, if it takes a register for each of its floats. Metadata tells their width


class ReferenceMap(NamedTuple):
    """Which words of an object hold references: from word `first` on, the `words` of each `period`."""

    first: int = 1
    period: int = 1
    words: Sequence[int] = ()


class ClrType:
    """One MethodTable. Each member is read when it is first asked for, and raises FormatError if that is no type."""

    def __init__(
        self, memory: Memory, layout: Layout, names: TypeSystem, method_table: int, related: Callable[[int], ClrType]
    ) -> None:
        self.method_table = method_table
        self._memory = memory
        self._layout = layout
        self._shape = layout.method_table
        self._names = names
        self._related = related

    @cached_property
    def full_name(self) -> str:
        """With its type arguments, as the runtime prints it. It is empty if this is no type."""
        return (self._names.type_name(self.method_table) or "") if self.method_table else ""

    @cached_property
    def name(self) -> str:
        """Without its type arguments. An array's is that of its element, with the brackets."""
        return self.full_name if self.full_name.endswith(("[]", ",]")) else self.full_name.partition("[")[0]

    @cached_property
    def module(self) -> int:
        return self._names.module_of(self.method_table)

    @cached_property
    def token(self) -> int:
        return Table.TYPE_DEF << 24 | self._names.row_of(self.method_table)

    @cached_property
    def arguments(self) -> tuple[ClrType, ...]:
        return tuple(map(self._related, self._names.arguments_of(self.method_table)))

    @cached_property
    def lineage(self) -> tuple[ClrType, ...]:
        """Itself, and then the types that it derives from."""
        found = [self]
        while parent := self._memory.member(found[-1].method_table, self._shape.parent):
            if len(found) > _MAX_DEPTH:
                raise FormatError("a type's bases have no end")
            found.append(self._related(parent))
        return tuple(found)

    @cached_property
    def is_struct(self) -> bool:
        return self._flags & self._shape.category_bits == self._shape.value_type

    @property
    def is_array(self) -> bool:
        return self._flags & self._shape.category_bits == self._shape.array

    @property
    def has_references(self) -> bool:
        return bool(self._flags & self._shape.has_references)

    @cached_property
    def fields(self) -> dict[str, ClrField]:
        """Its instance fields and those that it inherits, under their names in the metadata."""
        return {name: field for each in reversed(self.lineage) for name, field in each._own_fields.items()}

    def field(self, name: str) -> ClrField:
        """An auto-property goes by its own name."""
        if found := self.fields.get(name) or self.fields.get(_backing_field(name)):
            return found
        raise FormatError(f"{self.name or 'an object'} has no field {name}")

    def has_field(self, name: str) -> bool:
        """False for what is no type, too."""
        return bool(self.full_name) and (name in self.fields or _backing_field(name) in self.fields)

    def offset(self, name: str) -> int:
        return self.field(name).offset

    def fields_of_rows(self, rows: Sequence[int]) -> list[ClrField]:
        """Its own instance fields, for a caller that has its metadata. `rows` are those of them all."""
        shape, found = self._layout.field_desc, list(zip(self._field_descs(len(rows)), rows, strict=True))
        if any((flags ^ row) & shape.row_bits or flags & shape.is_static for (flags, _), row in found):
            raise FormatError("a type's fields are not those of its metadata")
        start = 0 if self.is_struct else self._layout.object.first_field
        return [self._unpacked(word, row, start) for (_, word), row in found]

    def static_address(self, name: str) -> int:
        """Where a static field lies, or 0 until it has storage. Thread statics and generic types are not served."""
        for declared, field in () if self.arguments else self._static_fields():
            if declared in (name, _backing_field(name)):
                base = self._statics(of_references=field.element in _STORED_AS_REFERENCES)
                return base and base + field.offset
        raise FormatError(f"{self.name} has no static field {name}")

    def reference_statics(self) -> list[tuple[int, str]]:
        """The address and the name of each static field that holds a reference and has storage.

        Up to .NET 8, those of generic types and of assemblies that can be unloaded lie elsewhere, and are left out.
        """
        if self._layout.statics.in_module and self._flags & self._layout.statics.dynamic_bits:
            return []
        fields = [(name, field) for name, field in self._static_fields() if field.element in _STORED_AS_REFERENCES]
        base = self._statics(of_references=True) if fields else 0
        return [(base + field.offset, name) for name, field in fields if base]

    @property
    def loader_module(self) -> int:
        """The module that it is filed under, and is unloaded with."""
        if not self._shape.loader_module:
            return self._memory.member(self.method_table, self._shape.module)
        return self._memory.member(
            self._memory.member(self.method_table, self._shape.auxiliary_data), self._shape.loader_module
        )

    def reference_map(self) -> ReferenceMap:
        memory, shape = self._memory, self._layout.gc_desc
        if not self._flags & self._shape.has_references:
            return ReferenceMap()
        if not self._flags & self._shape.has_components:
            return ReferenceMap(1, self._base_size // WORD, [at // WORD - 1 for at in self._reference_offsets()])
        count, first = memory.members(self.method_table, shape.series, shape.first_offset)
        period = (self._flags & self._shape.component_size_bits) // WORD
        if count > 0:
            return ReferenceMap(first // WORD, 1, (0,))
        words: list[int] = []
        start, at = self.method_table + shape.first_offset.offset - shape.run_size, 0
        places = range(start, start + max(count, -period) * shape.run_size, -shape.run_size)
        for references, skip in memory.members_of_each(places, shape.run_references, shape.run_skip):
            words += range(at, min(period, at + references))
            at += references + skip // WORD
        if at != period or not words:
            raise FormatError("an array's references do not add up to its element")
        return ReferenceMap(first // WORD, period, words)

    def references(self) -> list[tuple[int, str]]:
        """The offset and the field of each reference of an object, in the GC's order. An array has none here.

        One inside a struct bears the name of the field that holds the struct.
        """
        offsets = self._reference_offsets()
        inset = self._layout.object.first_field if offsets and self.is_struct else 0  # on the heap it is boxed
        fields = sorted((inset + at, name) for at, name in self._named_parts(0)) if offsets else []
        places = (bisect.bisect_right(fields, offset, key=itemgetter(0)) for offset in offsets)
        return [(offset, fields[n - 1][1] if n else "") for offset, n in zip(offsets, places, strict=True)]

    def struct_layout(self) -> StructLayout:
        """`float_words` is empty if it is always passed in memory."""
        shape, size = self._layout.ee_class, self._base_size - self._layout.object.overhead
        if not self.is_struct or size <= 0:
            raise FormatError("a type is no struct")
        if not self._layout.has_table:
            raise FormatError("how a struct is passed is not known")
        if shape.base_size_padding:
            return self._layout_by_size(size, shape.base_size_padding)
        if not self._flags & self._shape.passed_in_registers:
            return StructLayout(size, ())
        optional = self._memory.member(self._class, shape.optional_fields)
        count, classes = self._memory.members(optional, shape.register_count, shape.register_classes)
        float_words = tuple(_IS_FLOAT[each] for each in classes.to_bytes(2, "little")[:count] if each in _IS_FLOAT)
        if not WORD * len(float_words) == WORD * count == size:
            raise FormatError("a struct's register classes do not fit its size")
        return StructLayout(size, float_words)

    def _layout_by_size(self, size: int, padding: Member) -> StructLayout:
        """On arm64 the flag marks a struct of like floats, and any other small one takes integer registers."""
        if self._flags & self._shape.passed_in_registers:
            return StructLayout(size, (), self._base_size - self._memory.member(self._class, padding))
        return StructLayout(size, (False,) * (size // WORD) if size <= 2 * WORD else ())

    @cached_property
    def _flags(self) -> int:
        return self._memory.member(self.method_table, self._shape.flags)

    @property
    def _base_size(self) -> int:
        return self._memory.member(self.method_table, self._shape.base_size)

    @property
    def _class(self) -> int:
        method_table = self.method_table
        for _own_then_canonical in range(2):
            pointer = self._memory.member(method_table, self._shape.class_or_canonical)
            if not pointer & self._shape.canonical_bits:
                return pointer
            method_table = pointer & ~self._shape.canonical_bits
        raise FormatError("a type has no EEClass")

    @cached_property
    def _definitions(self) -> Definitions:
        if definitions := self._names.definitions(self.module, self.token):
            return definitions
        raise FormatError("a type has no metadata")

    @cached_property
    def _declared(self) -> list[DeclaredField]:
        return self._definitions.fields(self.token) if self.token & ROW_MASK else []  # an array has no row

    @cached_property
    def _own_fields(self) -> dict[str, ClrField]:
        own = [field for field in self._declared if not field.is_static]
        return dict(zip((it.name for it in own), self.fields_of_rows([it.row for it in own]), strict=True))

    def _static_fields(self) -> Iterator[tuple[str, ClrField]]:
        shape, stored = self._layout.field_desc, [field for field in self._declared if not field.is_constant]
        statics = {field.row & shape.row_bits: field for field in stored if field.is_static}
        for flags, word in self._field_descs(len(stored)) if statics else ():
            declared = statics.get(flags & shape.row_bits)
            if declared and flags & (shape.is_static | shape.is_thread_static_or_mapped) == shape.is_static:
                yield declared.name, self._unpacked(word, declared.row, 0)

    def _field_descs(self, count: int) -> list[tuple[int, ...]]:
        shape = self._layout.field_desc
        first = self._memory.member(self._class, self._layout.ee_class.fields) if count else 0
        places = range(first, first + count * shape.size, shape.size)
        return self._memory.members_of_each(places, shape.row_and_flags, shape.offset_and_type)

    def _unpacked(self, offset_and_type: int, row: int, start: int) -> ClrField:
        element, offset = divmod(offset_and_type, 1 << self._layout.field_desc.type_shift)
        return ClrField(start + offset, element, row)

    def _statics(self, *, of_references: bool) -> int:
        memory, shape = self._memory, self._layout.statics
        if shape.in_module:
            block = memory.member(self.module, shape.in_module)
            return memory.member(block, shape.references_in_block) if of_references else block
        auxiliary = memory.member(self.method_table, self._shape.auxiliary_data)
        references, primitives, owner = memory.members(
            auxiliary, shape.references, shape.primitives, shape.method_table
        )
        if owner != self.method_table:
            raise FormatError("a type's statics are not where they should be")
        return (references if of_references else primitives) & ~shape.flag_bits

    def _reference_offsets(self) -> list[int]:
        shape = self._layout.gc_desc
        if self._flags & self._shape.has_components or not self._flags & self._shape.has_references:
            return []
        count, base_size = self._memory.member(self.method_table, shape.series), self._base_size
        if not 0 < count <= min(MAX_REFERENCES, base_size // WORD):
            raise FormatError("a type has no map of its references")
        first = self.method_table + shape.series.offset - shape.series_size
        places = range(first, first - count * shape.series_size, -shape.series_size)
        offsets: list[int] = []
        for length, start in self._memory.members_of_each(places, shape.length_less_base_size, shape.start):
            end = start + length + base_size
            if not WORD <= start < end <= base_size or len(offsets) + (end - start) // WORD > MAX_REFERENCES:
                raise FormatError("a type's references lie outside it")
            offsets += range(start, end, WORD)
        return offsets

    def _named_parts(self, depth: int) -> Iterator[tuple[int, str]]:
        """A struct that is a type argument is opened, since that is where an async method keeps its locals."""
        for owner in self.lineage if depth < _MAX_DEPTH else ():
            for name, field in owner._own_fields.items():
                held = owner._struct_argument(field)
                parts = list(held._named_parts(depth + 1)) if held else []
                yield from [(field.offset + at, f"{name}.{part}") for at, part in parts] or [(field.offset, name)]

    def _struct_argument(self, field: ClrField) -> ClrType | None:
        if field.element == Element.VALUE_TYPE and self.arguments:
            declared = self._definitions.field_type(field.row)
            if declared.element is Element.TYPE_PARAMETER and declared.number < len(self.arguments):
                held = self.arguments[declared.number]
                return held if held._flags & self._shape.has_references else None
        return None


def _backing_field(name: str) -> str:
    return f"<{name}>k__BackingField"
