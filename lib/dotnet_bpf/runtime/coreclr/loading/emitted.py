"""The metadata of modules that the program makes with AssemblyBuilder, which the runtime keeps in growing pools."""

from __future__ import annotations

import struct
from functools import cached_property

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.definitions import Definitions
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Metadata, Table, TableLayout
from dotnet_bpf.formats.ecma335.schema import COLUMNS, Coded
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import EmittedMetadata, Layout

MAX_POOL_BYTES = 128 << 20
MAX_SEGMENTS = 1 << 16
MAX_KEPT_MODULES = 256

_WIDTHS = {1: "B", 2: "H", 4: "I"}
_NEEDED = (Table.TYPE_REF, Table.TYPE_DEF, Table.METHOD_PTR, Table.METHOD_DEF, Table.NESTED_CLASS)


class EmittedModules:
    """A cache of copies of emitted modules' metadata. A module is copied anew when it has grown or been replaced."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._layout = layout
        self._copies: dict[tuple[int, int, bytes], _EmittedDefinitions] = {}

    def definitions(self, module: int, token: int) -> Definitions | None:
        """A module's metadata. None if it has no such token, or its structures are not as expected."""
        memory, layout = self._memory, self._layout
        if not layout.has_table:
            return None
        try:
            database, shape = module, layout.emitted_metadata
            for member in (layout.module.pe_assembly, shape.importer, shape.database):
                database = memory.member(database, member)
            name_address = memory.member(module, layout.module.name)
            key = database, name_address, self._identity(database)
            copy = self._copies.get(key)
            if copy is None or not copy.defines(token):
                if len(self._copies) >= MAX_KEPT_MODULES:
                    self._copies.clear()
                metadata = _PooledMetadata(memory, shape, database, memory.string(name_address))
                copy = self._copies[key] = _EmittedDefinitions(metadata)
        except FormatError:
            return None
        return copy if copy.defines(token) else None

    def _identity(self, database: int) -> bytes:
        """The module's MVID, which tells it from an unloaded one that had the same addresses."""
        shape = self._layout.emitted_metadata
        guids = self._memory.member(database + shape.guid_pool + shape.first_segment, shape.data)
        return self._memory.read_some(guids, 16)


class _PooledMetadata(Metadata):
    """A copy of the tables that names need. The runtime describes their columns itself."""

    def __init__(self, memory: Memory, layout: EmittedMetadata, database: int, name: str) -> None:
        self._shape = layout
        self.assembly_name = name
        self._memory = memory
        # The counts come first. Pools only grow, so all that those rows refer to is in the copies.
        counts = memory.array(database + layout.row_counts, layout.table_count, "I")
        self._counts = {table: counts[table] for table in _NEEDED}
        self._layouts = {table: self._describe(database, table) for table in _NEEDED}
        first, stride = layout.table_pools, layout.table_pool_size
        self._loaded = {}
        for table, described in self._layouts.items():
            size = counts[table] * described.row.size
            self._loaded[table] = self._pool(database + first + stride * table)[:size] if size else b""
            if len(self._loaded[table]) != size:
                raise FormatError("an emitted module's table is cut short")
        self._streams = {
            "#Strings": self._pool(database + layout.string_pool),
            "#Blob": self._pool(database + layout.blob_pool),
        }
        if name.encode() not in self.strings:
            raise FormatError("an emitted module's strings lack its name")

    def _describe(self, database: int, table: Table) -> TableLayout:
        shape = self._shape
        definition = database + shape.table_definitions + shape.definition_size * table
        address, count, row_size = self._memory.members(definition, shape.columns, shape.column_count, shape.row_size)
        widths = self._memory.read(address, 3 * count)[2::3]  # each column is a type, an offset and a width
        if count != len(COLUMNS[table]) or sum(widths) > row_size or not set(widths) <= set(_WIDTHS):
            raise FormatError("an emitted module's table has unknown columns")
        row = struct.Struct(f"<{''.join(_WIDTHS[width] for width in widths)}{row_size - sum(widths)}x")
        coded = tuple((at, column) for at, column in enumerate(COLUMNS[table]) if isinstance(column, Coded))
        return TableLayout(0, row, coded)

    def _pool(self, pool: int) -> bytes:
        shape = self._shape
        data, segment = bytearray(), pool + shape.first_segment
        for _ in range(MAX_SEGMENTS):
            address, segment, used = self._memory.members(segment, shape.data, shape.next_segment, shape.used)
            if len(data) + used > MAX_POOL_BYTES:
                break
            data += self._memory.read(address, used)
            if not segment:
                return bytes(data)
        raise FormatError("an emitted module's pool has no end")


class _EmittedDefinitions(Definitions):
    def defines(self, token: int) -> bool:
        return token & ROW_MASK <= self._metadata.count(token >> 24)

    def owner(self, token: int) -> int:
        return super().owner(self._positions.get(token & ROW_MASK, token))

    @cached_property
    def _positions(self) -> dict[int, int]:
        """Methods that were not defined type by type are put in that order by the MethodPtr table."""
        return {row: position for position, (row,) in enumerate(self._metadata.rows(Table.METHOD_PTR), 1)}
