"""Look-ups in the sorted metadata tables: custom attributes and constants."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator

from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Metadata, Row, Table
from dotnet_bpf.formats.ecma335.schema import COLUMNS, Coded
from dotnet_bpf.symbols.managed.assembly import Assembly


def attribute(assembly: Assembly, token: int, name: str) -> bytes | None:
    """The encoded arguments of the attribute of this full name, if the type or method has it."""
    for _, constructor, value in _rows_about(assembly.metadata, Table.CUSTOM_ATTRIBUTE, 0, token):
        if _attribute_name(assembly, constructor) == name:
            return assembly.metadata.blob(value)[2:]
    return None


def marked_with(assembly: Assembly, name: str) -> list[int]:
    """The tokens of all that has the attribute of this full name."""
    name_of = functools.cache(functools.partial(_attribute_name, assembly))
    rows = assembly.metadata.rows(Table.CUSTOM_ATTRIBUTE)
    return [token for token, constructor, _ in rows if name_of(constructor) == name]


def constant(metadata: Metadata, field_row: int) -> bytes | None:
    rows = _rows_about(metadata, Table.CONSTANT, 1, Table.FIELD << 24 | field_row)
    return next((metadata.blob(value) for _, _, value in rows), None)


def _attribute_name(assembly: Assembly, constructor: int) -> str:
    if constructor >> 24 == Table.METHOD_DEF:
        owner = assembly.definitions.owner(constructor)
    else:
        owner = assembly.metadata.row(Table.MEMBER_REF, constructor & ROW_MASK)[0]
    return assembly.definitions.type_name(owner) if owner >> 24 in (Table.TYPE_DEF, Table.TYPE_REF) else ""


def _rows_about(metadata: Metadata, table: Table, column: int, token: int) -> Iterator[Row]:
    coded = COLUMNS[table][column]
    assert isinstance(coded, Coded)
    tables = coded.tables

    def order(parent: int) -> tuple[int, int]:
        return parent & ROW_MASK, tables.index(parent >> 24)

    numbers = range(1, metadata.count(table) + 1)
    first = bisect.bisect_left(numbers, order(token), key=lambda number: order(metadata.row(table, number)[column]))
    for number in numbers[first:]:
        row = metadata.row(table, number)
        if row[column] != token:
            return
        yield row
