"""Look-ups in the sorted metadata tables: custom attributes and constants."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Metadata, Row, Table
from dotnet_bpf.formats.ecma335.schema import COLUMNS, Coded
from dotnet_bpf.symbols.managed.assembly import Assembly


def attribute(assembly: Assembly, token: int, name: str) -> bytes | None:
    """The encoded arguments of the attribute of this full name, if the type or method has it."""
    metadata, definitions = assembly.metadata, assembly.definitions
    for _, constructor, value in _rows_about(metadata, Table.CUSTOM_ATTRIBUTE, 0, token):
        if constructor >> 24 == Table.METHOD_DEF:
            owner = definitions.owner(constructor)
        else:
            owner = metadata.row(Table.MEMBER_REF, constructor & ROW_MASK)[0]
        if owner >> 24 in (Table.TYPE_DEF, Table.TYPE_REF) and definitions.type_name(owner) == name:
            return metadata.blob(value)[2:]
    return None


def constant(metadata: Metadata, field_row: int) -> bytes | None:
    rows = _rows_about(metadata, Table.CONSTANT, 1, Table.FIELD << 24 | field_row)
    return next((metadata.blob(value) for _, _, value in rows), None)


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
