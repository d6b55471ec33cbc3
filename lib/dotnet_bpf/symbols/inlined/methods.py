"""Methods as IL sees them: what each calls, and which definitions a call may lead to."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element, Type, parse_method, parse_type
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.declarations import Definition, base_name

_STATIC, _VIRTUAL = 0x10, 0x40
_NO_INLINING = 0x8
_MAX_SIBLINGS = 500


class Call(NamedTuple):
    """An instruction that may leave its method."""

    offset: int
    kind: il.CallKind
    method: IlMethod | None  # None if it only allocates, or its target is unknown


class IlMethod:
    """A method's definition, or another assembly's reference to one. Its members raise FormatError."""

    def __init__(self, assembly: Assembly, token: int, methods: IlMethods) -> None:
        self.assembly = assembly
        self.token = token
        self.is_definition = token >> 24 == Table.METHOD_DEF
        self._methods = methods
        if self.is_definition:
            row = assembly.metadata.row(Table.METHOD_DEF, token & ROW_MASK)
            self._rva, implementation, self._flags, name, self._blob, _ = row
            self.may_be_inlined = bool(self._rva) and not implementation & _NO_INLINING
            self._parent = 0
        else:
            self._parent, name, self._blob = assembly.metadata.row(Table.MEMBER_REF, token & ROW_MASK)
            self._rva, self._flags = 0, _VIRTUAL  # a reference does not tell
            self.may_be_inlined = True
        self.name = assembly.metadata.string(name)
        self.short_name = self.name.rpartition(".")[2]  # without the interface of an explicit implementation

    @cached_property
    def calls(self) -> list[Call]:
        return calls_in(self._code(), lambda token: self._methods.get(self.assembly, token))

    @cached_property
    def has_loop(self) -> bool:
        return il.has_loop(self._code())

    @property
    def may_be_virtual(self) -> bool:
        return bool(self._flags & _VIRTUAL)

    @property
    def is_instance(self) -> bool:
        return not self._flags & _STATIC

    @cached_property
    def is_delegate_target(self) -> bool:
        """Whether it is a lambda, or its own type makes a delegate of it."""
        rows = self.assembly.metadata.members(Table.TYPE_DEF, self._owner_token & ROW_MASK, 5)[:_MAX_SIBLINGS]
        siblings = (self._methods.get(self.assembly, Table.METHOD_DEF << 24 | row) for row in rows)
        return ">b__" in self.name or any(il.takes_address_of(each._code(), self.token) for each in siblings)

    @cached_property
    def is_of_struct(self) -> bool:
        """False also where a reference does not tell."""
        if self.is_definition:
            return base_name(Definition(self.assembly, self._owner_token)) == "System.ValueType"
        return self._parent >> 24 == Table.TYPE_SPEC and self._owner_type.element is Element.VALUE_TYPE

    def names(self, definition: IlMethod) -> bool:
        """Whether it stands for that very method."""
        if self.is_definition or self.name != definition.name:
            return self is definition
        return self.owner == definition.owner and self._signature == definition._signature

    def may_dispatch_to(self, definition: IlMethod, *, constrained: bool) -> bool:
        """Whether that method, which has the same short name, may override or implement this one."""
        overrides = definition._flags & (_VIRTUAL | _STATIC if constrained else _VIRTUAL)
        return bool(self.may_be_virtual and overrides) and self.fits(definition)

    def fits(self, other: IlMethod) -> bool:
        """Whether the parameters are the same, if any type may stand for a type parameter, and both give a result."""
        (_, our_result, *ours), (_, their_result, *theirs) = self._signature, other._signature
        if len(ours) != len(theirs) or (our_result == "void") != (their_result == "void"):
            return False
        return all(one == two or re.search(r"!\d", one + two) for one, two in zip(ours, theirs, strict=True))

    def _code(self) -> bytes:
        return self.assembly.pe.read(*il.read_header(self.assembly.pe, self._rva)) if self._rva else b""

    @cached_property
    def _signature(self) -> tuple[str, ...]:
        """The number of its type parameters, its result, and its parameters."""
        parsed = parse_method(self.assembly.metadata.blob(self._blob))
        return str(parsed.arity), *map(self.assembly.definitions.spell, (parsed.returns, *parsed.parameters))

    @cached_property
    def owner(self) -> str:
        token = self._owner_token
        is_named = token & ROW_MASK and token >> 24 in (Table.TYPE_DEF, Table.TYPE_REF)
        return self.assembly.definitions.type_name(token) if is_named else ""

    @property
    def _owner_token(self) -> int:
        if self.is_definition:
            return self.assembly.definitions.owner(self.token)
        return self._owner_type.token if self._parent >> 24 == Table.TYPE_SPEC else self._parent

    @property
    def _owner_type(self) -> Type:
        metadata = self.assembly.metadata
        return parse_type(metadata.blob(metadata.row(Table.TYPE_SPEC, self._parent & ROW_MASK)[0]))


class IlMethods:
    """One object for each token of each file."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], IlMethod] = {}

    def __len__(self) -> int:
        return len(self._known)

    def get(self, assembly: Assembly, token: int) -> IlMethod:
        """An instantiation is its generic method. Raises FormatError."""
        key = assembly.identity, token
        if key not in self._known:
            if token >> 24 == Table.METHOD_SPEC:
                self._known[key] = self.get(assembly, assembly.metadata.row(Table.METHOD_SPEC, token & ROW_MASK)[0])
            else:
                self._known[key] = IlMethod(assembly, token, self)
        return self._known[key]


def calls_in(code: bytes, resolve: Callable[[int], IlMethod | None]) -> list[Call]:
    """A call that `resolve` cannot follow has an unknown target."""
    sites = ((offset, kind, resolve(token) if token else None) for offset, kind, token in il.call_sites(code))
    return [
        Call(offset, kind if method or kind is il.CallKind.ALLOCATION else il.CallKind.UNKNOWN, method)
        for offset, kind, method in sites
    ]
