"""ECMA-335 metadata: rows and heaps, each read from the file when it is first needed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.schema import COLUMNS, Coded, Column, Heap, Table
from dotnet_bpf.formats.source import Source
from dotnet_bpf.formats.window import Window, read_exactly

__all__ = ["ROW_MASK", "Metadata", "Table"]

ROW_MASK = 0xFFFFFF  # of a token
MAX_ROWS = 4_000_000
MAX_STRING_BYTES = 4096

_SHARED_SIZES = range(1 << 16, 1 << 22)
_ROOT_BYTES = 1024
_EXTRA_DATA = 0x40

_LARGE_ROWS = 1 << 11  # with fewer, no index into a table is wide
Row = tuple[int, ...]
_CodedColumns = tuple[tuple[int, Coded], ...]


class TableLayout(NamedTuple):
    offset: int
    row: struct.Struct
    coded: _CodedColumns


class Metadata:
    """An assembly's or a PDB's metadata. A row is a tuple in the order of `COLUMNS`, with coded indexes as tokens."""

    def __init__(self, source: Source) -> None:
        self._streams = _read_streams(source)
        self._tables = self._streams.get("#~") or self._streams.get("#-") or b""
        self._flags, present = struct.unpack("<6xBxQ8x", read_exactly(self._tables, 0, 24, "the metadata tables"))
        tables = [table for table in range(64) if present >> table & 1]
        counts = struct.unpack(f"<{len(tables)}I", read_exactly(self._tables, 24, 4 * len(tables), "the row counts"))
        if max(counts, default=0) > MAX_ROWS:
            raise FormatError(f"a metadata table has more than {MAX_ROWS:,} rows")
        self._counts: dict[int, int] = dict(zip(tables, counts, strict=True))
        self._layouts = self._lay_out(24 + 4 * len(tables) + (4 if self._flags & _EXTRA_DATA else 0))
        self._loaded: dict[Table, bytes] = {}

    def count(self, table: int) -> int:
        return self._counts.get(table, 0)

    def row(self, table: Table, number: int) -> Row:
        """Rows count from 1."""
        if not 1 <= number <= self.count(table):
            raise FormatError(f"the metadata table {table.name} has no row {number}")
        layout = self._layouts[table]
        return _with_tokens(layout.row.unpack_from(self._bytes(table), (number - 1) * layout.row.size), layout)

    def rows(self, table: Table) -> Iterator[Row]:
        if not self.count(table):
            return iter(())
        layout = self._layouts[table]
        rows = layout.row.iter_unpack(self._bytes(table))
        return (_with_tokens(row, layout) for row in rows) if layout.coded else rows

    def column(self, table: Table, column: int) -> Iterator[int]:
        """The values of a column that is no coded index. It is much quicker than `rows`."""
        rows = self._layouts[table].row.iter_unpack(self._bytes(table)) if self.count(table) else ()
        return map(itemgetter(column), rows)

    def members(self, table: Table, number: int, column: int) -> range:
        """The rows that a list column owns, such as a type's fields or a method's parameters."""
        owned = COLUMNS[table][column]
        assert isinstance(owned, Table)
        end = self.count(owned) + 1
        if number < self.count(table):
            end = min(end, self.row(table, number + 1)[column])
        return range(self.row(table, number)[column], end)

    def string(self, index: int) -> str:
        end = self.strings.find(b"\0", index, index + MAX_STRING_BYTES)
        if end < 0:
            raise FormatError("a name in the metadata has no end")
        return self.strings[index:end].decode(errors="replace")

    def blob(self, index: int) -> bytes:
        reader = BlobReader(self._blobs, index)
        return reader.take(reader.unsigned())

    def stream(self, name: str) -> Source:
        return self._streams.get(name, b"")

    @cached_property
    def strings(self) -> bytes:
        return _shared(self.stream("#Strings")[:])

    @cached_property
    def assembly_name(self) -> str:
        index = self.row(Table.ASSEMBLY, 1)[7] if self.count(Table.ASSEMBLY) else self.row(Table.MODULE, 1)[1]
        # Every loaded assembly is asked for its name, which is no reason to keep all of its strings.
        return self.stream("#Strings")[index : index + MAX_STRING_BYTES].partition(b"\0")[0].decode(errors="replace")

    @cached_property
    def mvid(self) -> str:
        """The module's version id, spelled as in a crossgen map's name: lower case, with dashes."""
        guid = read_exactly(self.stream("#GUID"), 16 * (self.row(Table.MODULE, 1)[2] - 1), 16, "the MVID")
        return "-".join(part.hex() for part in (guid[3::-1], guid[5:3:-1], guid[7:5:-1], guid[8:10], guid[10:]))

    @cached_property
    def _blobs(self) -> bytes:
        return _shared(self.stream("#Blob")[:])

    def _bytes(self, table: Table) -> bytes:
        data = self._loaded.get(table)
        if data is None:
            offset, row, _ = self._layouts[table]
            data = read_exactly(self._tables, offset, row.size * self.count(table), f"the table {table.name}")
            self._loaded[table] = data = _shared(data)
        return data

    def _lay_out(self, offset: int) -> dict[Table, TableLayout]:
        large = frozenset((table, count.bit_length()) for table, count in self._counts.items() if count >= _LARGE_ROWS)
        layouts = {}
        for table, row, coded in _row_formats(self._flags, large):
            if count := self._counts.get(table):
                layouts[table] = TableLayout(offset, row, coded)
                offset += row.size * count
        return layouts


@lru_cache(maxsize=64)
def _row_formats(flags: int, large: frozenset[tuple[int, int]]) -> list[tuple[Table, struct.Struct, _CodedColumns]]:
    """`large` has the bits that each large table's count takes. Most assemblies have none, and share their formats."""
    bits = dict(large)

    def code(column: Column) -> str:
        if isinstance(column, str):
            return column
        if isinstance(column, Heap):
            wide = bool(flags & column.value)
        elif isinstance(column, Coded):
            wide = any(bits.get(table, 0) > 16 - column.bits for table in column.tables)
        else:
            wide = bits.get(column, 0) > 16
        return "I" if wide else "H"

    return [
        (
            table,
            struct.Struct("<" + "".join(map(code, columns))),
            tuple((at, column) for at, column in enumerate(columns) if isinstance(column, Coded)),
        )
        for table, columns in COLUMNS.items()
    ]


def _shared(data: bytes) -> bytes:
    """Many processes load the same framework, and one copy of each large part serves them all."""
    return _first_copy(data) if len(data) in _SHARED_SIZES else data


@lru_cache(maxsize=32)
def _first_copy(data: bytes) -> bytes:
    return data


def _with_tokens(row: Row, layout: TableLayout) -> Row:
    if not layout.coded:
        return row
    values = list(row)
    for at, coded in layout.coded:
        values[at] = coded.token(values[at])
    return tuple(values)


def _read_streams(source: Source) -> dict[str, Source]:
    root = BlobReader(source[:_ROOT_BYTES])
    magic, version_size = struct.unpack("<4s8xI", root.take(16))
    if magic != b"BSJB":
        raise FormatError("its metadata has no signature")
    root.take(version_size)
    streams: dict[str, Source] = {}
    for _ in range(struct.unpack("<2xH", root.take(4))[0]):
        offset, size = struct.unpack("<II", root.take(8))
        name = root.data[root.position :].partition(b"\0")[0]
        root.take(len(name) // 4 * 4 + 4)
        streams[name.decode(errors="replace")] = Window(source, offset, size)
    return streams
