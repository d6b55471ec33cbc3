"""From a type in a signature to its shape, through whichever loaded assembly defines it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.arch import convention
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element, Type, parse_type
from dotnet_bpf.probe.values.layouts import Layouts
from dotnet_bpf.probe.values.shapes import (
    INTEGERS,
    REFERENCES,
    ClosedType,
    Declared,
    Generics,
    Instance,
    Kind,
    Shape,
    Unsettled,
    unknown,
)
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly
from dotnet_bpf.symbols.managed.attributes import attribute, constant
from dotnet_bpf.symbols.managed.declarations import Definition, base_name, declared_fields
from dotnet_bpf.symbols.pattern.types import split_list

CANON = "System.__Canon"
MAX_NESTING = 16
MAX_ANCESTORS = 64

_SCALARS = {
    element: Shape(kind, f"System.{name}", size, (kind is Kind.FLOAT,))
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
    Element.VECTOR: Shape(Kind.ARRAY, "System.Array"),
    Element.ARRAY: Shape(Kind.ARRAY, "System.Array"),
}
_SIZED_BY_THE_CPU = "System.Numerics.Vector`1"


class ShapedField(NamedTuple):
    shape: Shape
    offset: int | None  # as a ClrField's; None if the runtime does not tell


class Types:
    """The target's types. Any of its methods may raise FormatError.

    Only the runtime knows a struct's layout, so without `layouts` none has a size.
    """

    def __init__(self, assemblies: Assemblies, layouts: Layouts | None) -> None:
        self._assemblies = assemblies
        self._layouts = layouts
        self.reads_layouts = layouts is not None
        self._found: dict[tuple[str, str], Definition] = {}
        self._values: dict[tuple[Definition, tuple[Shape, ...]], Shape] = {}

    def shape(self, assembly: Assembly, wanted: Type, generics: Generics) -> Shape:
        element = wanted.element
        if known := _SCALARS.get(element) or _WORDS.get(element):
            return known
        if element in (Element.TYPE_PARAMETER, Element.METHOD_PARAMETER):
            given = generics.of_type if element is Element.TYPE_PARAMETER else generics.of_method
            return given[wanted.number] if wanted.number < len(given) else unknown("a type parameter")
        if element is Element.BY_REFERENCE:
            return Shape(Kind.BY_REFERENCE, "a reference", origin=Declared(assembly, wanted.arguments[0], generics))
        if element not in (Element.CLASS, Element.VALUE_TYPE):
            return unknown(element.name.lower())
        name = assembly.definitions.type_name(wanted.token)
        if element is Element.CLASS:
            return Shape(Kind.OBJECT, name, origin=Declared(assembly, wanted, generics))
        instance = self._look_up(assembly, wanted, generics)
        return self.value_type(*instance) if instance else unknown(name)

    def referent(self, reference: Shape) -> Shape:
        """What is passed by reference."""
        origin = reference.origin
        assert origin
        return self.shape(*origin) if isinstance(origin, Declared) else self.value_type(*origin)

    def instance(self, shape: Shape) -> Instance | None:
        """None if no loaded assembly defines it."""
        if isinstance(shape.origin, Declared):
            return self._look_up(*shape.origin)
        definition = None if shape.origin else self.find(shape.name)
        return Instance(definition) if definition else shape.origin

    def lineage(self, instance: Instance) -> Iterator[Instance]:
        """A type and those that it derives from. Raises Unsettled at one whose assembly is not loaded."""
        for _ in range(MAX_ANCESTORS):
            yield instance
            assembly, token = instance.definition
            base = assembly.metadata.row(Table.TYPE_DEF, token & ROW_MASK)[3]
            if not base & ROW_MASK or base_name(instance.definition) in ("System.Object", "System.ValueType"):
                return
            spelled = Type(Element.CLASS, base)
            if base >> 24 == Table.TYPE_SPEC:
                spelled = parse_type(assembly.metadata.blob(assembly.metadata.row(Table.TYPE_SPEC, base & ROW_MASK)[0]))
            found = self._look_up(assembly, spelled, Generics(instance.arguments))
            if found is None:
                raise Unsettled(f"the assembly of {assembly.definitions.type_name(spelled.token)} is not loaded")
            instance = found

    def named(self, name: str, depth: int = 0) -> Shape:
        """The shape of a type argument, which the runtime spells Ns.Type`1[System.Int32]."""
        if name in _BY_NAME:
            return _BY_NAME[name]
        base, _, inner = name.partition("[")
        definition = self.find(base) if depth < MAX_NESTING else None
        if definition is None:
            return unknown(name)
        arguments = tuple(self.named(argument, depth + 1) for argument in split_list(inner[:-1]))
        return self.value_type(definition, arguments)

    def find(self, name: str, scope: str = "") -> Definition | None:
        """A type by its full name. `scope` is the assembly that should define it, but that may only forward it."""
        if (name, scope) not in self._found and (found := self._search(name, scope)):
            self._found[name, scope] = found
        return self._found.get((name, scope))

    def fields(self, instance: Instance, only: str | None = None) -> dict[str, ShapedField]:
        """The type's own instance fields, in the order of their declaration."""
        definition, arguments = instance
        assembly, declared = definition.assembly, declared_fields(definition, static=False)
        closed = self._close(definition, arguments)
        offsets = self._layouts and closed and self._layouts.field_offsets(closed, [it.row for it in declared])
        return {
            name: ShapedField(
                self.shape(assembly, assembly.definitions.field_type(row), Generics(arguments)),
                offsets[index] if offsets else None,
            )
            for index, (row, name, *_) in enumerate(declared)
            if only in (None, name)
        }

    def method_tables(self, instance: Instance) -> set[int]:
        """The type's canonical MethodTables, of which each load context may have its own."""
        closed = self._close(*instance)
        return self._layouts.method_tables(closed) if self._layouts and closed else set()

    def value_type(self, definition: Definition, arguments: tuple[Shape, ...]) -> Shape:
        """The shape of an enum or a struct; for a class, that of a reference."""
        shape = self._values.get((definition, arguments)) or self._build(definition, arguments)
        if shape.size:  # else the runtime may load it later
            self._values[definition, arguments] = shape
        return shape

    def _look_up(self, assembly: Assembly, wanted: Type, generics: Generics) -> Instance | None:
        name, own = assembly.definitions.type_name(wanted.token), wanted.token >> 24 == Table.TYPE_DEF
        definition = Definition(assembly, wanted.token) if own else self.find(name, _scope(assembly, wanted.token))
        arguments = tuple(self.shape(assembly, argument, generics) for argument in wanted.arguments)
        return Instance(definition, arguments) if definition else None

    def _search(self, name: str, scope: str) -> Definition | None:
        """None also if loaded assemblies define several types of that name."""
        assemblies = self._assemblies.all()
        named = [assembly for assembly in assemblies if assembly.name == scope]
        core = [assembly for assembly in assemblies if assembly.name in ("System.Private.CoreLib", "mscorlib")]
        for candidates in (named, core, assemblies):
            found = {a.mvid: Definition(a, token) for a in candidates if (token := a.definitions.type_token(name))}
            if found:
                return found.popitem()[1] if len(found) == 1 else None
        return None

    def _build(self, definition: Definition, arguments: tuple[Shape, ...]) -> Shape:
        name, base = definition.assembly.definitions.type_name(definition.token), base_name(definition)
        if base not in ("System.Enum", "System.ValueType"):
            return Shape(Kind.OBJECT, name, origin=Instance(definition, arguments))
        closed = self._close(definition, arguments)
        if base == "System.Enum":
            return _enum(definition, name)._replace(closed=closed)
        laid_out = ClosedType(definition) if arguments and _ignores_its_arguments(definition) else closed
        layout = self._layouts.of_struct(laid_out) if self._layouts and laid_out else None
        size, float_words, like_floats = layout or (0, (), 0)
        instance = Instance(definition, arguments)
        if like_floats:
            count, rest = divmod(like_floats, self._float_bytes(instance) or like_floats + 1)
            size, float_words = (0, ()) if rest else (size, (True,) * count)
        return Shape(Kind.STRUCT, name, size, float_words, closed=closed, origin=instance)

    def _float_bytes(self, instance: Instance) -> int:
        """The width of the floats that a struct consists of, or 0 if it is not known."""
        for _ in range(MAX_NESTING):
            if instance.name in convention.VECTORS:
                return convention.VECTORS[instance.name]
            assembly, generics = instance.definition.assembly, Generics(instance.arguments)
            first = next((self.shape(assembly, each, generics) for each in _field_types(instance.definition)), None)
            if first is None or not isinstance(first.origin, Instance):
                return first.size if first and first.kind is Kind.FLOAT else 0
            instance = first.origin
        return 0

    def _close(self, definition: Definition, arguments: tuple[Shape, ...]) -> ClosedType | None:
        if not self._layouts:
            return None
        closed = tuple(filter(None, map(self._as_argument, arguments)))
        if len(closed) == len(arguments) and (arguments or _ignores_its_arguments(definition)):
            return ClosedType(definition, closed)
        self._layouts.prepare(definition)
        return None

    def _as_argument(self, shape: Shape) -> ClosedType | None:
        if shape.kind in REFERENCES or (shape.name in _BY_NAME and not shape.closed):
            definition = self.find(CANON if shape.kind in REFERENCES else shape.name)
            return definition and ClosedType(definition)
        return shape.closed


def _scope(assembly: Assembly, token: int) -> str:
    """The name of the assembly that a TypeRef points to."""
    metadata = assembly.metadata
    for _enclosing in range(MAX_NESTING):
        if token >> 24 == Table.TYPE_REF:
            token = metadata.row(Table.TYPE_REF, token & ROW_MASK)[0]
    if token >> 24 != Table.ASSEMBLY_REF:
        return ""
    return metadata.string(metadata.row(Table.ASSEMBLY_REF, token & ROW_MASK)[6])


def _field_types(definition: Definition) -> list[Type]:
    return [definition.assembly.definitions.field_type(it.row) for it in declared_fields(definition, static=False)]


def _ignores_its_arguments(definition: Definition) -> bool:
    """Whether a type has the layout of its definition in every instantiation, as Span<T> has, or is not generic."""
    name = definition.assembly.definitions.type_name(definition.token)
    is_vector = name == _SIZED_BY_THE_CPU or name in convention.VECTORS
    return not is_vector and not any(map(_holds_type_parameter, _field_types(definition)))


def _holds_type_parameter(held: Type) -> bool:
    if held.element is Element.VALUE_TYPE:
        return any(map(_holds_type_parameter, held.arguments))
    return held.element is Element.TYPE_PARAMETER


def _enum(definition: Definition, name: str) -> Shape:
    fields = [_SCALARS.get(field.element) or unknown(name) for field in _field_types(definition)]
    if len(fields) != 1 or fields[0].kind not in INTEGERS:
        return unknown(name)
    members = tuple(
        (member, int.from_bytes(value[:8], "little", signed=fields[0].kind is Kind.SIGNED))
        for row, member, *_ in declared_fields(definition, static=True)
        if (value := constant(definition.assembly.metadata, row))
    )
    flags = attribute(*definition, "System.FlagsAttribute") is not None
    return fields[0]._replace(name=name, members=members, flags=flags)
