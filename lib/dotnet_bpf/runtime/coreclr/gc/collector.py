"""The state of CoreCLR's garbage collector: its regions, and whether it has run."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.memory import Member, Memory
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.members import word
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout

GENERATIONS = ("gen 0", "gen 1", "gen 2", "large objects", "pinned objects")
OLDEST, LARGE, PINNED = 2, 3, 4
MAX_HEAPS, MAX_REGIONS = 1024, 1 << 20
_MAX_STATIC_DATA_BYTES = 256
_LOWEST_ADDRESS = 1 << 32
_WAIT_SECONDS, _TICK_SECONDS = 10.0, 0.001

_Read = TypeVar("_Read")


class GcRegion(NamedTuple):
    """A stretch of objects of one generation: a region, a segment, or a part of the segment that has the young ones."""

    start: int
    end: int
    committed_end: int
    reserved_end: int
    generation: int
    is_frozen: bool = False  # it has string literals and types, which are never collected


class _Heap(NamedTuple):
    """The addresses of one heap's variables."""

    allocated_end: int
    allocating_region: int
    finalizer_queue: int
    generations: int


class _Found(NamedTuple):
    variables: int
    is_moving: int
    dynamic_data: int  # of the first heap's youngest generation


class GarbageCollector:
    """A reader of the GC's state: workstation or server, with regions or segments, built in or standalone.

    Its methods raise FormatError, unless they say otherwise.
    """

    def __init__(self, memory: Memory, layout: Layout, variables: Globals) -> None:
        self._memory = memory
        self._layout = layout
        self._vars = layout.gc_dac_vars
        self._globals = variables
        self._found: _Found | None = None

    @property
    def is_readable(self) -> bool:
        with contextlib.suppress(FormatError):
            self._found = self._found or (self._find() if self._layout.has_table else None)
        return self._found is not None

    def token(self) -> tuple[int, ...] | None:
        """A value that changes with each collection. None while objects are being moved, or if it cannot be read.

        It begins with the count, which rises as a collection begins. The other figures change as it ends.
        """
        shape = self._layout.dynamic_data
        with contextlib.suppress(FormatError):
            if not self._memory.number(self._known.is_moving, 4):
                data = self._known.dynamic_data
                return self._memory.members(data, shape.collections, shape.survived, shape.last_duration)
        return None

    def between_collections(self, read: Callable[[], _Read], seconds: float = _WAIT_SECONDS) -> _Read:
        """The result of a reading during which no object moved. It is repeated until there is one."""
        deadline = time.monotonic() + seconds
        while self._memory.read(self._known.is_moving, 4):
            if (before := self.token()) is not None:
                try:
                    result = read()
                    if self.token() == before:
                        return result
                except TornRead:
                    pass
                except FormatError:
                    if self.token() == before:
                        raise
            if time.monotonic() > deadline:
                break
            time.sleep(_TICK_SECONDS if before is None else 0)
        raise GcTooBusy("the GC left no gap between its collections that was long enough to read in")

    def collections(self) -> tuple[int, ...]:
        """How many there have been of generation 0, 1 and 2. Each counts for the younger ones too."""
        shape, first = self._layout.dynamic_data, self._known.dynamic_data
        return self._memory.members(
            first, *(word(shape.collections.offset + n * shape.size) for n in range(OLDEST + 1))
        )

    @property
    def is_in_background(self) -> bool:
        return self._memory.number(self._variable(self._vars.background_state), 4) != self._vars.no_background_gc

    @property
    def has_regions(self) -> bool:
        return self._generation_offsets()[self._layout.generation.start_index] < 0

    def server_heaps(self) -> tuple[int, ...]:
        """The heaps in use, whose number the GC may change at any collection. The workstation GC has none."""
        array = self._memory.word(self._variable(self._vars.heaps))
        count = self._memory.number(self._variable(self._vars.heap_count), 4) if array else 0
        return self._memory.array(array, min(count, MAX_HEAPS)) if count else ()

    def regions(self) -> list[GcRegion]:
        """All that hold objects, by address. Call it between collections."""
        size, offsets = self._variable(self._vars.generation_size), self._generation_offsets()
        first_at, start_at = (offsets[index] for index in self._layout.generation[:2])
        found: list[GcRegion] = []
        for heap in self._heaps():
            for number in range(OLDEST if start_at >= 0 else 0, len(GENERATIONS)):
                first = self._memory.pointer(heap.generations + number * size + first_at)
                for region, is_allocating in self._chain(heap, first, number):
                    if is_allocating and start_at >= 0:
                        starts = (self._memory.pointer(heap.generations + n * size + start_at) for n in range(OLDEST))
                        found += _by_generation(region, *starts)
                    else:
                        found.append(region)
        return sorted(found)

    def free_bytes(self) -> int:
        """The holes among the objects, by the GC's own count."""
        shape, size = self._layout.generation, self._variable(self._vars.generation_size)
        before_end = shape.free_before_end if self.has_regions else shape.free_before_end_with_segments
        places = [it.generations + (n + 1) * size - before_end for it in self._heaps() for n in range(len(GENERATIONS))]
        return sum(map(sum, self._memory.members_of_each(places, word(0), word(WORD))))

    def kept_bytes(self) -> int:
        """What it has committed in regions that hold no objects. It is 0 before .NET 8, and with segments."""
        shape, lists = self._vars, self._layout.region_free_list
        if not (shape.bookkeeping and self.has_regions):
            return 0
        to_decommit, huge, own = self._memory.members(self._known.variables, *shape.free_lists)
        heaps, index = self.server_heaps(), shape.free_lists_index
        at = self._memory.array(self._variable(shape.heap_offsets), index + 1, "i")[index] if heaps else 0
        arrays = [to_decommit, *([heap + at for heap in heaps] or [own])]
        places = [huge, *(array + kind * lists.size for array in arrays for kind in range(lists.kinds))]
        return sum(size for (size,) in self._memory.members_of_each(places, lists.committed))

    def reservation(self) -> tuple[range, range] | None:
        """The addresses of its bookkeeping, and those that it deals its regions from. None before .NET 8."""
        start = self._memory.word(self._variable(self._vars.bookkeeping)) if self._vars.bookkeeping else 0
        if not start:
            return None
        size, lowest, highest = self._memory.members(start, *self._layout.card_table_info)
        return range(start, start + size), range(lowest, highest) if self.has_regions else range(0)

    def awaiting_finalizers(self) -> list[range]:
        """For each heap, the addresses of the words that hold the objects whose finalizers are due."""
        queues = self._memory.pointers([heap.finalizer_queue for heap in self._heaps()])
        rows = self._memory.members_of_each(queues, *self._layout.finalizer_queue)
        return [range(first, end, WORD) for first, end in rows]

    def handle_table_map(self) -> int:
        return self._variable(self._vars.handle_tables)

    @property
    def _known(self) -> _Found:
        if self.is_readable and self._found:
            return self._found
        raise FormatError("the GC's variables cannot be found")

    def _variable(self, member: Member) -> int:
        return self._memory.member(self._known.variables, member)

    def _generation_offsets(self) -> tuple[int, ...]:
        return self._memory.array(self._variable(self._vars.generation_offsets), 3, "i")

    def _heaps(self) -> list[_Heap]:
        shape = self._vars
        if heaps := self.server_heaps():
            offsets = self._memory.array(self._variable(shape.heap_offsets), max(shape.indexes_in_heap) + 1, "i")
            return [_Heap(*(heap + offsets[index] for index in shape.indexes_in_heap)) for heap in heaps]
        members = shape.allocated_end, shape.allocating_region, shape.finalizer_queue, shape.generations
        return [_Heap(*self._memory.members(self._known.variables, *members))]

    def _chain(self, heap: _Heap, address: int, generation: int) -> Iterator[tuple[GcRegion, bool]]:
        """A generation's regions, each with whether objects are being allocated in it."""
        memory, shape = self._memory, self._layout.heap_segment
        allocating, true_end = memory.pointers([heap.allocating_region, heap.allocated_end])
        seen: set[int] = set()
        while address:
            seen.add(address)
            end, committed, reserved, start, flags, following = memory.members(address, *shape[:-1])
            end = true_end if address == allocating else end
            if not start <= end <= reserved or following in seen or len(seen) > MAX_REGIONS:
                raise TornRead("the GC's list of regions makes no sense")
            yield (
                GcRegion(start, end, committed, reserved, generation, bool(flags & shape.is_frozen)),
                address == allocating,
            )
            address = following

    def _find(self) -> _Found | None:
        memory, shape, tables = self._memory, self._layout.dynamic_data, self._globals.first_values()
        members = self._vars.generation_count, self._vars.generations, self._vars.oldest_generation
        rows = memory.members_of_each(tables, *members, self._vars.heaps, self._vars.is_moving)
        for table, (count, generations, oldest, heaps, is_moving) in zip(tables, rows, strict=True):
            if count == len(GENERATIONS) and memory.read_some(oldest, 4) == OLDEST.to_bytes(4, "little"):
                first_heap, around = memory.word(memory.word(heaps)), shape.bytes_around_generations
                stretch = (first_heap, shape.bytes_into_heap) if first_heap else (generations - around, 3 * around)
                data = self._dynamic_data(*stretch)
                return _Found(table, is_moving, data) if data else None
        return None

    def _dynamic_data(self, start: int, size: int) -> int:
        """The five records are known by their last words, which point into one table at equal steps."""
        words, stride = self._memory.words(start, size // WORD), self._layout.dynamic_data.size // WORD
        for at in range(stride - 1, len(words) - (len(GENERATIONS) - 1) * stride):
            first, step = words[at], words[at + stride] - words[at]
            is_table = first > _LOWEST_ADDRESS and 0 < step <= _MAX_STATIC_DATA_BYTES
            if is_table and all(words[at + n * stride] == first + n * step for n in range(len(GENERATIONS))):
                return start + WORD * (at + 1 - stride)
        return 0


class TornRead(FormatError):
    """What was read does not fit together, as happens when the program changes it meanwhile."""


class GcTooBusy(FormatError):
    pass


def _by_generation(segment: GcRegion, youngest: int, middle: int) -> list[GcRegion]:
    """The one segment that has generation 2, then 1, then 0."""
    if not segment.start <= middle <= youngest <= segment.end:
        raise TornRead("the young generations lie outside their segment")
    return [
        GcRegion(segment.start, middle, middle, middle, OLDEST),
        GcRegion(middle, youngest, youngest, youngest, 1),
        segment._replace(start=youngest, generation=0),
    ]
