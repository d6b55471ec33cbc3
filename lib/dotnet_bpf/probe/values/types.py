"""From a type in a signature to its shape, through whichever loaded assembly defines it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element, Type, parse_field
from dotnet_bpf.probe.values.shapes import INTEGERS, Kind, Shape, struct_of, unknown
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly
from dotnet_bpf.symbols.managed.attributes import attribute, constant
from dotnet_bpf.symbols.pattern.types import split_list

CANON = "System.__Canon"
MAX_NESTING = 16
MAX_FIELDS = 4096

_SCALARS = {
    element: Shape(kind, f"System.{name}", size, size)
    for element, kind, name, size in (
        (Element.BOOL, Kind.BOOL, "Boolean", 1),
        (Element.CHAR, Kind.CHAR, "Char", 2),
        (Element.INT8, Kind.SIGNED, "SByte", 1),
        (Element.UINT8, Kind.UNSIGNED, "Byte", 1),
        (Element.INT16, Kind.SIGNED, "Int16", 2),
        (Element.UINT16, Kind.UNSIGNED, "UInt16", 2),
        (Element.INT32, Kind.SIGNED, "Int32", 4),
        (Element.UINT32, Kind.UNSIGNED, "UInt32", 4),
        (Element.INT64, Kind.SIGNED, "Int64", 8),
        (Element.UINT64, Kind.UNSIGNED, "UInt64", 8),
        (Element.NATIVE_INT, Kind.SIGNED, "IntPtr", 8),
        (Element.NATIVE_UINT, Kind.UNSIGNED, "UIntPtr", 8),
        (Element.FLOAT32, Kind.FLOAT, "Single", 4),
        (Element.FLOAT64, Kind.FLOAT, "Double", 8),
        (Element.STRING, Kind.STRING, "String", 8),
        (Element.OBJECT, Kind.OBJECT, "Object", 8),
        (Element.CANON, Kind.SHARED, "__Canon", 8),
    )
}
_BY_NAME = {shape.name: shape for shape in _SCALARS.values()}
_WORDS = {
    Element.POINTER: Shape(Kind.UNSIGNED, "a pointer"),
    Element.FUNCTION_POINTER: Shape(Kind.UNSIGNED, "a pointer"),
    Element.BY_REFERENCE: Shape(Kind.BY_REFERENCE, "ref, in or out"),
    Element.VECTOR: Shape(Kind.ARRAY, "System.Array"),
    Element.ARRAY: Shape(Kind.ARRAY, "System.Array"),
}
# The runtime gives these a size, an alignment or registers that their fields do not show.
_SPECIAL = re.compile(r"System\.(U?Int128|Numerics\.Vector`1|Runtime\.Intrinsics\.Vector\d+`1)")
_STATIC = 0x10
_LAYOUT, _SEQUENTIAL, _EXPLICIT = 0x18, 0x08, 0x10


class Generics(NamedTuple):
    """What the type parameters stand for in one body."""

    of_type: tuple[Shape, ...] = ()
    of_method: tuple[Shape, ...] = ()


class Definition(NamedTuple):
    assembly: Assembly
    token: int


class Types:
    """Any of its methods may raise FormatError."""

    def __init__(self, assemblies: Assemblies) -> None:
        self._assemblies = assemblies
        self._values: dict[tuple[Definition, tuple[Shape, ...]], Shape] = {}

    def shape(self, assembly: Assembly, wanted: Type, generics: Generics, depth: int = 0) -> Shape:
        element = wanted.element
        if known := _SCALARS.get(element) or _WORDS.get(element):
            return known
        if element in (Element.TYPE_PARAMETER, Element.METHOD_PARAMETER):
            given = generics.of_type if element is Element.TYPE_PARAMETER else generics.of_method
            return given[wanted.number] if wanted.number < len(given) else unknown("a type parameter")
        if element not in (Element.CLASS, Element.VALUE_TYPE):
            return unknown(element.name.lower())
        name = assembly.definitions.type_name(wanted.token)
        if element is Element.CLASS:
            return Shape(Kind.OBJECT, name)
        own = wanted.token >> 24 == Table.TYPE_DEF
        definition = Definition(assembly, wanted.token) if own else self.find(name)
        arguments = tuple(self.shape(assembly, argument, generics, depth + 1) for argument in wanted.arguments)
        return self.value_type(definition, arguments, depth) if definition else unknown(name)

    def named(self, name: str, depth: int = 0) -> Shape:
        """The shape of a type argument, which the runtime spells Ns.Type`1[System.Int32]."""
        if name in _BY_NAME:
            return _BY_NAME[name]
        base, _, inner = name.partition("[")
        definition = self.find(base) if depth < MAX_NESTING else None
        if definition is None:
            return unknown(name)
        arguments = tuple(self.named(argument, depth + 1) for argument in split_list(inner[:-1]))
        return self.value_type(definition, arguments, depth)

    def find(self, name: str) -> Definition | None:
        """A type by its full name. If loaded assemblies define several, which is meant cannot be told."""
        assemblies = self._assemblies.all()
        core = [assembly for assembly in assemblies if assembly.name in ("System.Private.CoreLib", "mscorlib")]
        for candidates in (core, assemblies):
            found = {a.mvid: Definition(a, token) for a in candidates if (token := type_token(a, name))}
            if found:
                return found.popitem()[1] if len(found) == 1 else None
        return None

    def fields(self, definition: Definition, generics: Generics, depth: int = 0) -> dict[str, Shape]:
        """The instance fields, in the order of their declaration."""
        assembly = definition.assembly
        return {
            name: self.shape(assembly, parse_field(assembly.metadata.blob(signature)), generics, depth + 1)
            for _, name, signature in _fields(definition, static=False)
        }

    def value_type(self, definition: Definition, arguments: tuple[Shape, ...], depth: int = 0) -> Shape:
        """The shape of an enum or a struct; for a class, that of a reference."""
        key = definition, arguments
        shape = self._values.get(key) or self._build(definition, arguments, depth)
        if shape.size or depth:  # what is missing may be in an assembly that is loaded later
            self._values[key] = shape
        else:
            self._values = {key: known for key, known in self._values.items() if known.size}
        return shape

    def _build(self, definition: Definition, arguments: tuple[Shape, ...], depth: int) -> Shape:
        assembly, token = definition
        name, base = assembly.definitions.type_name(token), base_name(definition)
        if base not in ("System.Enum", "System.ValueType"):
            return Shape(Kind.OBJECT, name)
        if depth > MAX_NESTING:
            return unknown(name)
        fields = list(self.fields(definition, Generics(arguments), depth).values())
        if base == "System.Enum":
            return _enum(definition, name, fields)
        layout = assembly.metadata.row(Table.TYPE_DEF, token & ROW_MASK)[0] & _LAYOUT
        if layout == _EXPLICIT or _SPECIAL.fullmatch(name) or (fields and _sets_its_size(definition)):
            return Shape(Kind.STRUCT, name, 0)
        return struct_of(name, fields, sequential=layout == _SEQUENTIAL)


def type_token(assembly: Assembly, name: str) -> int:
    """The TypeDef of this full name, or 0."""
    metadata = assembly.metadata
    own = re.split(r"[.+]", name)[-1].encode() + b"\0"
    if own not in metadata.strings:
        return 0
    for number, row in enumerate(metadata.rows(Table.TYPE_DEF), 1):
        token = Table.TYPE_DEF << 24 | number
        if metadata.strings.startswith(own, row[1]) and assembly.definitions.type_name(token) == name:
            return token
    return 0


def field_names(definition: Definition) -> list[str]:
    return [name for _, name, _ in _fields(definition, static=False)]


def base_name(definition: Definition) -> str:
    assembly, token = definition
    base = assembly.metadata.row(Table.TYPE_DEF, token & ROW_MASK)[3]
    return assembly.definitions.type_name(base) if base & ROW_MASK and base >> 24 != Table.TYPE_SPEC else ""


def _fields(definition: Definition, *, static: bool) -> Iterator[tuple[int, str, int]]:
    metadata = definition.assembly.metadata
    for row in metadata.members(Table.TYPE_DEF, definition.token & ROW_MASK, 4)[:MAX_FIELDS]:
        flags, name, signature = metadata.row(Table.FIELD, row)
        if bool(flags & _STATIC) == static:
            yield row, metadata.string(name), signature


def _enum(definition: Definition, name: str, fields: list[Shape]) -> Shape:
    if len(fields) != 1 or fields[0].kind not in INTEGERS:
        return unknown(name)
    members = tuple(
        (member, int.from_bytes(value[:8], "little", signed=fields[0].kind is Kind.SIGNED))
        for row, member, _ in _fields(definition, static=True)
        if (value := constant(definition.assembly.metadata, row))
    )
    flags = attribute(*definition, "System.FlagsAttribute") is not None
    return fields[0]._replace(name=name, members=members, flags=flags)


def _sets_its_size(definition: Definition) -> bool:
    rows = definition.assembly.metadata.rows(Table.CLASS_LAYOUT)
    if any(owner == definition.token & ROW_MASK for _, _, owner in rows):
        return True
    return attribute(*definition, "System.Runtime.CompilerServices.InlineArrayAttribute") is not None
