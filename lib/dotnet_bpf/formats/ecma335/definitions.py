"""The names of an assembly's types and methods, spelled as `method_name` spells those of other sources."""

from __future__ import annotations

import bisect
import re
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Metadata, Table
from dotnet_bpf.formats.ecma335.signature import MAX_DEPTH, Element, MethodSignature, Type, parse_field, parse_method
from dotnet_bpf.formats.method_name import FUNCTION_POINTER, PRIMITIVES
from dotnet_bpf.model import Method

MAX_NAME_LENGTH = 1 << 15

_PRIMITIVES = dict(zip((*range(0x01, 0x0F), 0x16, 0x18, 0x19, 0x1C), PRIMITIVES, strict=True))
MAX_FIELDS = 4096  # of one type
_STATIC_FIELD, _CONSTANT_FIELD = 0x10, 0x40
_SUFFIXES = {Element.POINTER: "*", Element.BY_REFERENCE: "&", Element.VECTOR: "[]"}

_RUNTIME_ASYNC = 0x2000  # among the flags of an implementation


class DeclaredField(NamedTuple):
    row: int
    name: str
    is_static: bool
    is_constant: bool  # it has no storage


class Definitions:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._type_names: dict[int, str] = {}
        self._spellings: dict[int, tuple[str, str]] = {}

    def is_runtime_async(self, token: int) -> bool:
        """Whether the runtime itself suspends this method, which then has no state machine."""
        return bool(self._metadata.row(Table.METHOD_DEF, token & ROW_MASK)[1] & _RUNTIME_ASYNC)

    def method(self, token: int, type_arguments: tuple[Type, ...] = ()) -> Method:
        """The method of a MethodDef token or row, in one instantiation of its owner if arguments are given."""
        row = token & ROW_MASK
        _, _, _, name, signature, _ = self._metadata.row(Table.METHOD_DEF, row)
        if signature not in self._spellings:
            self._spellings[signature] = self._spell_signature(self.signature(row))
        return Method(
            self._metadata.assembly_name,
            self.type_name(self.owner(row)),
            self._metadata.string(name),
            self._spell_arguments(type_arguments),
            *self._spellings[signature],
            Table.METHOD_DEF << 24 | row,
        )

    def signature(self, token: int) -> MethodSignature:
        return parse_method(self._metadata.blob(self._metadata.row(Table.METHOD_DEF, token & ROW_MASK)[4]))

    def owner(self, token: int) -> int:
        """The TypeDef token of a method's type."""
        return Table.TYPE_DEF << 24 | bisect.bisect_right(self._first_methods, token & ROW_MASK)

    def qualified_name(self, row: int) -> str:
        """`Type::Method`. It is much quicker than `method`."""
        name = self._metadata.string(self._metadata.row(Table.METHOD_DEF, row)[3])
        return f"{self.type_name(self.owner(row))}::{name}"

    def qualified_names(self) -> Iterator[tuple[int, str]]:
        """The row and the `Type::Method` of every method. It is much quicker than `method` for each."""
        string = self._metadata.string
        firsts, type_row, end, owner = self._first_methods, 0, 0, ""
        for row, columns in enumerate(self._metadata.rows(Table.METHOD_DEF), 1):
            if row >= end:
                type_row = bisect.bisect_right(firsts, row)
                end = firsts[type_row] if type_row < len(firsts) else ROW_MASK
                owner = self.type_name(Table.TYPE_DEF << 24 | type_row) + "::"
            yield row, owner + string(columns[3])

    @property
    def type_count(self) -> int:
        return self._metadata.count(Table.TYPE_DEF)

    def fields(self, token: int) -> list[DeclaredField]:
        """The fields that a TypeDef declares."""
        metadata = self._metadata
        rows = metadata.members(Table.TYPE_DEF, token & ROW_MASK, 4)[:MAX_FIELDS]
        return [
            DeclaredField(row, metadata.string(name), bool(flags & _STATIC_FIELD), bool(flags & _CONSTANT_FIELD))
            for row in rows
            for flags, name, _ in [metadata.row(Table.FIELD, row)]
        ]

    def type_token(self, name: str) -> int:
        """The TypeDef of this full name, or 0."""
        strings, own = self._metadata.strings, re.split(r"[.+]", name)[-1].encode() + b"\0"
        for row, name_at in enumerate(self._metadata.column(Table.TYPE_DEF, 1), 1) if own in strings else ():
            if strings.startswith(own, name_at) and self.type_name(Table.TYPE_DEF << 24 | row) == name:
                return Table.TYPE_DEF << 24 | row
        return 0

    def nested_types(self, token: int) -> list[int]:
        return [Table.TYPE_DEF << 24 | nested for nested, outer in self._enclosing.items() if outer == token]

    def made_up_types(self) -> Iterator[int]:
        """Those whose names the C# compiler has made, such as state machines."""
        names = enumerate(self._metadata.column(Table.TYPE_DEF, 1), 1)
        return (Table.TYPE_DEF << 24 | row for row, name in names if self._metadata.strings.startswith(b"<", name))

    def field_type(self, row: int) -> Type:
        return parse_field(self._metadata.blob(self._metadata.row(Table.FIELD, row)[2]))

    def type_name(self, token: int, depth: int = 0) -> str:
        """Ns.Outer+Nested`1, for a TypeDef or TypeRef token."""
        if token not in self._type_names:
            name, enclosing = self._own_name(token)
            if enclosing and depth < MAX_DEPTH:
                name = f"{self.type_name(enclosing, depth + 1)}+{name}"
            self._type_names[token] = _bounded(name)
        return self._type_names[token]

    def spell(self, spelled: Type) -> str:
        """A type as `Method.parameters` has it."""
        element = spelled.element
        if element in _PRIMITIVES:
            return _PRIMITIVES[element][0]
        if element is Element.CLASS or element is Element.VALUE_TYPE:
            name = self._own_name(spelled.token)[0]
            return _bounded(f"{name}<{','.join(map(self.spell, spelled.arguments))}>") if spelled.arguments else name
        if element is Element.TYPE_PARAMETER:
            return f"!{spelled.number}"
        if element is Element.METHOD_PARAMETER:
            return f"!!{spelled.number}"
        if element is Element.FUNCTION_POINTER:
            return FUNCTION_POINTER
        suffix = _suffix(spelled)  # first, since a misplaced element holds no type
        return self.spell(spelled.arguments[0]) + suffix

    def _spell_signature(self, signature: MethodSignature) -> tuple[str, str]:
        parameters = _bounded(f"({','.join(map(self.spell, signature.parameters))})")
        return parameters, ("instance " if signature.has_this else "") + self.spell(signature.returns)

    def _spell_arguments(self, arguments: tuple[Type, ...]) -> str:
        return _bounded(f"[{','.join(map(self._spell_argument, arguments))}]") if arguments else ""

    def _spell_argument(self, argument: Type) -> str:
        if argument.element in _PRIMITIVES:
            return f"System.{_PRIMITIVES[argument.element][1]}"
        if argument.element is Element.CANON:
            return "System.__Canon"
        if argument.element is Element.CLASS or argument.element is Element.VALUE_TYPE:
            return self.type_name(argument.token) + self._spell_arguments(argument.arguments)
        suffix = _suffix(argument)
        return self._spell_argument(argument.arguments[0]) + suffix

    def _own_name(self, token: int) -> tuple[str, int]:
        """A type's name with its namespace, and the token of the type around it, or 0."""
        row = token & ROW_MASK
        if token >> 24 == Table.TYPE_REF:
            scope, name, namespace = self._metadata.row(Table.TYPE_REF, row)
            enclosing = scope if scope >> 24 == Table.TYPE_REF else 0
        elif token >> 24 == Table.TYPE_DEF:
            _, name, namespace, *_ = self._metadata.row(Table.TYPE_DEF, row)
            enclosing = self._enclosing.get(row, 0)
        else:
            raise FormatError(f"the token {token:#x} names no type")
        prefix, own = self._metadata.string(namespace), self._metadata.string(name)
        return f"{prefix}.{own}" if prefix else own, enclosing

    @cached_property
    def _first_methods(self) -> array[int]:
        return array("I", self._metadata.column(Table.TYPE_DEF, 5))

    @cached_property
    def _enclosing(self) -> dict[int, int]:
        return {nested: Table.TYPE_DEF << 24 | outer for nested, outer in self._metadata.rows(Table.NESTED_CLASS)}


def _suffix(holder: Type) -> str:
    if holder.element is Element.ARRAY:
        return f"[{',' * (holder.number - 1)}]"
    if holder.element not in _SUFFIXES:
        raise FormatError(f"a signature holds a misplaced {holder.element.name}")
    return _SUFFIXES[holder.element]


def _bounded(name: str) -> str:
    if len(name) > MAX_NAME_LENGTH:
        raise FormatError(f"a name is longer than {MAX_NAME_LENGTH:,} characters")
    return name
