"""Finding the MethodTable of a type that CoreCLR 6 or later has loaded. The numbers are byte offsets."""

from __future__ import annotations

import contextlib
import operator
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layout import Layout, Memory, layout_of
from dotnet_bpf.runtime.coreclr.type_system import TypeSystem
from dotnet_bpf.runtime.detect import Runtime, exported_address

CORE_LIBRARY = "System.Private.CoreLib"
MAX_ASSEMBLIES = 1 << 16
MAX_INSTANTIATIONS = 1 << 21  # in one module

_GLOBALS_SEARCHED, _DOMAIN_BYTES = 64, 0x1000
# The start of the AppDomain's list of assemblies: a count, and a first block with its link and its capacity of 5.
_ASSEMBLY_LIST = re.compile(rb"(?s)(?=..\0\0.{12}\x05\0\0\0)")
_LIST_BLOCK = struct.Struct("<QI4x")  # the next block, and the capacity of this one
_LOOKUP_MAP = struct.Struct("<8xQI")  # its array, and the length of that
_HASH_TABLE = struct.Struct("<Q8xQII")  # its module, its buckets, and two counts
_HASH_ENTRY = struct.Struct("<QQ")  # a type handle, and the next entry
_FLAG_BITS = 7  # of a pointer


class _Offsets(NamedTuple):
    assembly_to_module: tuple[int, ...]  # the pointers to follow from an item of the list of assemblies
    definitions: int  # in a Module: the MethodTables by TypeDef row
    instantiations: int  # in a Module: a hash table of constructed types
    words_before_buckets: int  # if there are any, the first is the number of buckets


_OFFSETS = {
    6: _Offsets((0x20,), 0x288, 0x3D0, 0),
    7: _Offsets((0x18,), 0x2F0, 0x3E8, 2),
    8: _Offsets((0x18,), 0x2F0, 0x3C8, 3),
    9: _Offsets((0x10,), 0x270, 0x328, 3),
    10: _Offsets((0, 0x10), 0x1A0, 0x258, 3),
}


class LoadedModule(NamedTuple):
    address: int
    name_address: int  # it lies in the module's metadata


class _Index:
    """The entries of one hash table that have been read. The runtime never removes one."""

    def __init__(self) -> None:
        self.entries: set[int] = set()
        self.by_row: dict[int, list[int]] = defaultdict(list)


def open_loaded_types(process: Process, runtime: Runtime) -> LoadedTypes | None:
    """None if this runtime's structures are not known."""
    layout = layout_of(process, runtime)
    return LoadedTypes(Memory(process), layout, runtime) if layout and runtime.major in _OFFSETS else None


class LoadedTypes:
    """The runtime's tables of types. A type that is not loaded, or cannot be read just now, is not found."""

    def __init__(self, memory: Memory, layout: Layout, runtime: Runtime) -> None:
        self._memory = memory
        self._layout = layout
        self._runtime = runtime
        self._offsets = _OFFSETS[runtime.major]
        self._type_system = TypeSystem(memory, layout)
        self._assembly_list = 0
        self._listed: tuple[int, ...] = ()
        self._modules: dict[str, list[LoadedModule]] = {}
        self._indexes: dict[int, _Index] = defaultdict(_Index)
        self._lock = threading.Lock()

    def modules(self, name: str) -> list[LoadedModule]:
        """Those of this simple name. Each load context may have one."""
        with self._lock, contextlib.suppress(FormatError):
            self._assembly_list = self._assembly_list or self._find_assembly_list()
            if (listed := self._assemblies(self._assembly_list)) != self._listed:
                self._list_modules(listed)
        return self._modules.get(name, [])

    def defined(self, module: int, row: int) -> int | None:
        """The type of a TypeDef row. For a generic one that is the open definition."""
        with contextlib.suppress(FormatError):
            array, length = _LOOKUP_MAP.unpack(self._memory.read(module + self._offsets.definitions, _LOOKUP_MAP.size))
            method_table = self._memory.pointer(array + 8 * row) & ~_FLAG_BITS if row < length else 0
            if method_table and self._row(method_table) == row:
                return method_table
        return None

    def instantiated(
        self, module: int, row: int, arguments: Sequence[Collection[int]], involved: Collection[int]
    ) -> Iterator[int]:
        """The instantiations of a TypeDef row that have one of the given MethodTables in each place.

        The runtime files one under any of the `involved` modules: those that define it or a part of its arguments.
        """
        for holder in involved:
            self.index(holder)
            for candidate in list(self._indexes[holder].by_row.get(row, ())):
                definer, own = self._type_system.instantiation(candidate) or (0, ())
                if definer == module and len(own) == len(arguments) and all(map(operator.contains, arguments, own)):
                    yield candidate

    def index(self, module: int) -> None:
        """Reads the instantiations that are filed under a module. The first time is slow."""
        with self._lock, contextlib.suppress(FormatError):
            self._update_index(module)

    def _row(self, method_table: int) -> int:
        return self._memory.number(method_table + 8, 4) >> self._layout.type_row_shift

    def _find_assembly_list(self) -> int:
        """Neither the AppDomain's place among the debugger's globals nor the list's place in it is stable."""
        process = self._memory.process
        table, library = exported_address(process, self._runtime, "g_dacTable") or (0, 0)
        for slot in range(_GLOBALS_SEARCHED):
            relative = self._runtime.major == 6
            variable = library + self._memory.number(table + 4 * slot, 4) if relative else self._word(table + 8 * slot)
            domain = self._word(variable)
            for match in _ASSEMBLY_LIST.finditer(process.read(domain, _DOMAIN_BYTES)):
                with contextlib.suppress(FormatError):
                    first = self._module_of(self._word(domain + match.start() + 8 + _LIST_BLOCK.size))
                    if self._memory.string(first.name_address) == CORE_LIBRARY:
                        return domain + match.start()
        raise FormatError("the runtime has no list of assemblies")

    def _word(self, address: int) -> int:
        """0 if it cannot be read."""
        return int.from_bytes(self._memory.process.read(address, 8), "little")

    def _assemblies(self, assembly_list: int) -> tuple[int, ...]:
        count, block = min(self._memory.number(assembly_list, 4), MAX_ASSEMBLIES), assembly_list + 8
        items: list[int] = []
        while len(items) < count:
            following, capacity = _LIST_BLOCK.unpack(self._memory.read(block, _LIST_BLOCK.size))
            items += self._words(block + _LIST_BLOCK.size, min(max(capacity, 1), count - len(items)))
            block = following
        return tuple(filter(None, items))  # one that was unloaded leaves a hole

    def _list_modules(self, assemblies: tuple[int, ...]) -> None:
        modules, complete = defaultdict(list), True
        for assembly in assemblies:
            try:
                module = self._module_of(assembly)
                modules[self._memory.string(module.name_address)].append(module)
            except FormatError:
                complete = False  # it is still being loaded
        for gone in self._indexes.keys() - {module.address for each in modules.values() for module in each}:
            del self._indexes[gone]
        self._modules, self._listed = modules, assemblies if complete else ()

    def _module_of(self, address: int) -> LoadedModule:
        for offset in self._offsets.assembly_to_module:
            address = self._memory.pointer(address + offset)
        return LoadedModule(address, self._memory.pointer(address + self._layout.module_name))

    def _update_index(self, module: int) -> None:
        """A thread of the target may be waiting for this, so only what is new is read."""
        table = self._memory.pointer(module + self._offsets.instantiations)
        owner, buckets, count, later_count = _HASH_TABLE.unpack(self._memory.read(table, _HASH_TABLE.size))
        skipped = self._offsets.words_before_buckets
        length, count = (self._memory.pointer(buckets), count) if skipped else (count, later_count)
        if owner != module or max(length, count) > MAX_INSTANTIATIONS:
            raise FormatError("a module has no table of instantiations")
        index = self._indexes[module]
        # New entries are at the heads of the chains, unless the table has grown since.
        for passed in (set(index.entries), set()) if len(index.entries) < count else ():
            for entry in self._words(buckets + 8 * skipped, length):
                while entry and not entry & _FLAG_BITS and entry not in passed and len(passed) < MAX_INSTANTIATIONS:
                    passed.add(entry)
                    entry = self._read_entry(index, entry)
            if len(index.entries) >= count:
                break

    def _read_entry(self, index: _Index, entry: int) -> int:
        """Gives the next entry of the chain."""
        handle, following = _HASH_ENTRY.unpack(self._memory.read(entry, _HASH_ENTRY.size))
        if entry not in index.entries:
            if not handle & _FLAG_BITS:  # else it is a pointer type or the like
                index.by_row[self._row(handle)].append(handle)
            index.entries.add(entry)
        return int(following)

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self._memory.read(address, 8 * count))
