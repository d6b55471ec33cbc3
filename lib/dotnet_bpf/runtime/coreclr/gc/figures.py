"""The GC's running totals and its hard limit. No table has their addresses, so its getters' code has to tell."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from dotnet_bpf.arch import instructions
from dotnet_bpf.arch.code import MemoryOperand
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.gc.collector import GarbageCollector
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout

_GETTER_BYTES = 1024
_MAX_LIBRARY_BYTES, _NEARBY_BYTES = 64 << 20, 1 << 16
_RECORDS = 3  # that the code names. The second background one follows the first


class RecordedCollection(NamedTuple):
    """What the GC recorded of one collection."""

    number: int  # 0 if there has been none of its kind
    promoted: int  # the bytes that survived
    is_compacting: bool


class GcFigures:
    """Each method gives None if the getter's code is not as expected, and raises FormatError if the memory is gone."""

    def __init__(self, memory: Memory, layout: Layout, variables: Globals, collector: GarbageCollector) -> None:
        self._memory = memory
        self._layout = layout
        self._globals = variables
        self._collector = collector

    def allocated_bytes(self) -> int | None:
        places = self._allocated_at
        bases = self._collector.server_heaps() or (0,)
        return sum(self._memory.pointers([base + at for base in bases for at in places])) if len(places) == 2 else None

    def paused_us(self) -> int | None:
        return self._memory.pointer(self._pause_at) if self._pause_at else None

    def hard_limit(self) -> int | None:
        """The most that it will commit, or 0 if there is no such limit."""
        address = self._memory_info[1]
        return self._memory.pointer(address) if address else None

    def last_blocking(self) -> RecordedCollection | None:
        """The last collection of all generations that stopped the program."""
        records = self._memory_info[0]
        return self._record(records[1]) if records else None

    def last_full(self) -> RecordedCollection | None:
        """The last collection of all generations that has ended, in the background or not."""
        if not (records := self._memory_info[0]):
            return None
        background = sorted(map(self._record, (records[2], records[2] + self._layout.gc_record.size)))
        return max(self._record(records[1]), background[0 if self._collector.is_in_background else 1])

    def _record(self, address: int) -> RecordedCollection:
        number, promoted, is_compacting = self._memory.members(address, *self._layout.gc_record[1:])
        return RecordedCollection(number, promoted, bool(is_compacting))

    @cached_property
    def _methods(self) -> tuple[int, ...]:
        """The GC is the first of the runtime's variables that has so many virtual methods."""
        memory, least = self._memory, self._layout.gc_heap_interface.least_methods
        for table in memory.pointers(memory.pointers(self._globals.addresses())):
            methods = memory.words(table, 2 * least)
            if len(methods) >= least and all(0 < table - method < _MAX_LIBRARY_BYTES for method in methods[:least]):
                return methods
        return ()

    def _operands(self, slot: int) -> list[MemoryOperand]:
        address = self._methods[slot] if slot < len(self._methods) else 0
        return instructions.memory_operands(self._memory.read_some(address, _GETTER_BYTES), address)

    @cached_property
    def _allocated_at(self) -> list[int]:
        """Two neighbouring words, for small objects and large ones: their addresses, or their offsets in each heap."""
        operands = self._operands(self._layout.gc_heap_interface.total_allocated)
        is_static = not self._collector.server_heaps()
        places = sorted({it.at for it in operands if it.is_word_load and it.is_static == is_static and it.at > 0})
        return places if places and places == [places[0], places[0] + WORD] else []

    @cached_property
    def _pause_at(self) -> int:
        """An early patch of .NET 6 has no such getter."""
        loads = [it.at for it in self._operands(self._layout.gc_heap_interface.total_pause) if it.is_static]
        records = self._memory_info[0]
        return loads[0] if len(loads) == 1 and records and abs(loads[0] - records[0]) < _NEARBY_BYTES else 0

    @cached_property
    def _memory_info(self) -> tuple[list[int], int]:
        """The addresses of the records, and that of the limit, which is the first word that is loaded after them."""
        operands = [it for it in self._operands(self._layout.gc_heap_interface.memory_info) if it.is_static]
        records = sorted({it.at for it in operands if it.is_address})
        if len(records) != _RECORDS or records[1] - records[0] != self._layout.gc_record.size:
            return [], 0
        return records, next((it.at for it in operands if it.is_word_load and it.at not in records), 0)
