"""What an assembly's metadata declares of a type."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.symbols.managed.assembly import Assembly

MAX_FIELDS = 4096

_STATIC = 0x10


class Definition(NamedTuple):
    assembly: Assembly
    token: int


def type_token(assembly: Assembly, name: str) -> int:
    """The TypeDef of this full name, or 0."""
    metadata = assembly.metadata
    own = re.split(r"[.+]", name)[-1].encode() + b"\0"
    if own not in metadata.strings:
        return 0
    for number, name_offset in enumerate(metadata.column(Table.TYPE_DEF, 1), 1):
        token = Table.TYPE_DEF << 24 | number
        if metadata.strings.startswith(own, name_offset) and assembly.definitions.type_name(token) == name:
            return token
    return 0


def field_names(definition: Definition) -> list[str]:
    return [name for _, name, _ in declared_fields(definition, static=False)]


def base_name(definition: Definition) -> str:
    assembly, token = definition
    base = assembly.metadata.row(Table.TYPE_DEF, token & ROW_MASK)[3]
    return assembly.definitions.type_name(base) if base & ROW_MASK and base >> 24 != Table.TYPE_SPEC else ""


def declared_fields(definition: Definition, *, static: bool) -> Iterator[tuple[int, str, int]]:
    """The row, the name and the signature's blob of each."""
    metadata = definition.assembly.metadata
    for row in metadata.members(Table.TYPE_DEF, definition.token & ROW_MASK, 4)[:MAX_FIELDS]:
        flags, name, signature = metadata.row(Table.FIELD, row)
        if bool(flags & _STATIC) == static:
            yield row, metadata.string(name), signature
