"""The list of the modules that CoreCLR has loaded, read from its memory."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.structures import Layout

CORE_LIBRARY = "System.Private.CoreLib"
MAX_ASSEMBLIES = 1 << 16
MAX_TYPES = 1 << 20  # in one module

_DOMAIN_WORDS = 512  # how far it is searched
# For so long the same elements are taken to be the same modules. The longer that has held, the longer it is trusted.
_TRUSTED_SECONDS, _MOST_TRUSTED_SECONDS = 1.0, 30.0


class LoadedModule(NamedTuple):
    """One loaded copy of an assembly."""

    address: int  # of the runtime's Module
    name: str
    name_address: int  # in the metadata, and so in the image that was loaded


class _Listing(NamedTuple):
    elements: list[int]
    modules: list[LoadedModule]
    until: float
    since: float = 0  # when it last changed


class Loader:
    """A reader of the runtime's loader. It answers only while the process lives."""

    def __init__(self, memory: Memory, layout: Layout, variables: Globals) -> None:
        self.memory = memory
        self.layout = layout
        self._globals = variables
        self._list = 0
        self._last = _Listing([], [], 0)

    def modules(self) -> list[LoadedModule] | None:
        """The loaded modules, or None if they cannot be read. A module is listed before any of its code runs."""
        try:
            self._list = self._list or self._find_list()
            elements, last = list(filter(None, self._elements(self._list))), self._last
            if elements == last.elements and len(elements) == len(last.modules) and time.monotonic() < last.until:
                return last.modules
            modules = list(filter(None, map(self._module_of, elements)))
            self.memory.pointer(self._list)  # a process that ended meanwhile would seem to have unloaded the rest
        except FormatError:
            return None
        now = time.monotonic()
        since = last.since if (elements, modules) == (last.elements, last.modules) else now
        self._last = _Listing(
            elements, modules, now + min(max(_TRUSTED_SECONDS, now - since), _MOST_TRUSTED_SECONDS), since
        )
        return modules

    def count(self) -> int:
        """How many assemblies are loaded. It is quicker than `modules`. Raises FormatError."""
        self._list = self._list or self._find_list()
        return sum(map(bool, self._elements(self._list)))

    def module(self, address: int) -> LoadedModule | None:
        """The module at this address. None if none is there, or not yet."""
        for name_address in self.memory.words(address + self.layout.module.name.offset, 1) if address else ():
            name = self.memory.string(name_address)
            if name and name.isprintable():
                return LoadedModule(address, name, name_address)
        return None

    def may_have_loaded(self, module: LoadedModule, type_token: int) -> bool:
        """False only if this type has not been loaded, which shows that none of its methods has run."""
        with contextlib.suppress(FormatError):
            return self.method_table(module.address, type_token & ROW_MASK) != 0
        return True

    def method_table(self, module: int, row: int) -> int:
        """The MethodTable of a TypeDef row, or 0 if it is not loaded. Raises FormatError."""
        tables, count = self._type_map(module)
        if row >= count:
            raise FormatError("a module has no such type")
        return self.memory.pointer(tables + 8 * row) & ~self.layout.module_lookup_map.flag_bits

    def method_tables(self, module: LoadedModule) -> list[int]:
        """The MethodTables by TypeDef row, with 0 for a type that is not loaded. It is empty if they cannot be read."""
        with contextlib.suppress(FormatError):
            tables, count = self._type_map(module.address)
            flag_bits = self.layout.module_lookup_map.flag_bits
            return [table & ~flag_bits for table in self.memory.words(tables, min(count, MAX_TYPES))]
        return []

    def symbols(self, module: LoadedModule) -> bytes | None:
        """The portable PDB that was loaded with an assembly's bytes. The Module points to a stream that holds it."""
        for stream in self.memory.words(module.address, self.layout.module.most_words):
            with contextlib.suppress(FormatError):
                buffer, capacity, length = self.memory.members(stream, *self.layout.symbol_stream)
                head = self.memory.read(buffer, 64)
                if 0 < length <= capacity and head.startswith(b"BSJB") and b"#Pdb\0" in head:
                    return self.memory.read(buffer, length)
        return None

    def _type_map(self, module: int) -> tuple[int, ...]:
        shape = self.layout.module_lookup_map
        return self.memory.members(module + self.layout.module.type_map.offset, shape.entries, shape.length)

    def _elements(self, address: int) -> Iterator[int]:
        """An assembly that was unloaded leaves a 0."""
        shape = self.layout.array_list
        left, block = self.memory.member(address, shape.length), address + shape.first_block
        while left:
            following, slots = self.memory.members(block, shape.next_block, shape.slots)
            if not slots or left > MAX_ASSEMBLIES:
                raise FormatError("the runtime's list of assemblies is damaged")
            used = min(left, slots)
            yield from self.memory.array(block + shape.elements.offset, used)
            left, block = left - used, following

    def _find_list(self) -> int:
        """The AppDomain is one of the debugger's globals. It is known by its list, which starts with CoreLib."""
        shape = self.layout.array_list
        slots_at, first_at = ((shape.first_block + each.offset) // 8 for each in (shape.slots, shape.elements))
        for domain in self.memory.pointers(self._globals.addresses()):
            words = self.memory.words(domain, _DOMAIN_WORDS)
            for at in range(len(words) - first_at):
                is_list = words[at + slots_at] & 0xFFFFFFFF == shape.first_block_slots
                if is_list and 0 < words[at] & 0xFFFFFFFF <= MAX_ASSEMBLIES:
                    module = self._module_of(words[at + first_at])
                    if module and module.name == CORE_LIBRARY:
                        return domain + 8 * at
        raise FormatError("the runtime's list of assemblies cannot be found")

    def _module_of(self, element: int) -> LoadedModule | None:
        return self.module(self.memory.follow(element, self.layout.module.from_list_element))
