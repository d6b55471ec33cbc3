"""Accounting for all of a process's resident memory."""

from __future__ import annotations

import bisect
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from dotnet_bpf.errors import FormatError
from dotnet_bpf.heap.memory.census import Census, take_census
from dotnet_bpf.heap.memory.method_tables import FREE
from dotnet_bpf.heap.memory.reader import HeapReader, bounds_of, within
from dotnet_bpf.heap.memory.roots import Handles
from dotnet_bpf.heap.resident.malloc import Malloc, read_malloc
from dotnet_bpf.heap.resident.pages import ResidentPages, is_anonymous
from dotnet_bpf.heap.resident.results import Accounts, GcTotals, MallocTotals, Parts
from dotnet_bpf.heap.rows import TypeCount
from dotnet_bpf.model import RUNTIME_CODE_FILE, Diagnostic, Mapping, Unit, WarningCode
from dotnet_bpf.model.units import amount
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.gc.collector import GENERATIONS, OLDEST
from dotnet_bpf.runtime.coreclr.gc.handles import read_handles
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime

_MAX_GUARD_BYTES = 1 << 16  # below a stack
_MOST_RESERVED_AT_ONCE = (
    48 << 20
)  # for a loader heap. The unused rest of the stretch is larger, as is an arena of malloc
_SHOWN_SIZES = 5


def take_accounts(image: Inspectable, clr: ClrRuntime | None, reader: HeapReader | None = None) -> Accounts:
    """Without a runtime whose heap can be read, the GC's memory is unknown."""
    now, pages, diagnostics = time.monotonic(), ResidentPages(image), list[Diagnostic]()
    parts: Counter[str] = Counter()
    gc, types = None, []
    try:
        if not (clr and clr.gc.is_readable):
            raise FormatError(f"it needs {known_releases(6)}")
        reader = reader or HeapReader(image, clr)
        census = take_census(reader, pages)
        gc, types = _gc_totals(reader, census), _types(reader, census)
        parts.update(_claim_gc(pages, clr, census))
        if census.unparsed:
            diagnostics.append(_warning(f"{amount(census.unparsed, Unit.BYTES)} of the heap could not be parsed"))
    except FormatError as error:
        diagnostics.append(_warning(f"the managed heap counts as unknown: {error}"))
    if malloc := read_malloc(image.memory, pages):
        parts.update(malloc_used=malloc.resident - malloc.resident_free, malloc_free=malloc.resident_free)
        if not malloc.is_whole:
            diagnostics.append(
                _warning("malloc's chunks changed while they were read, so some free ones count as used")
            )
    else:
        is_musl = any("/ld-musl" in row.path for row in pages.maps)
        reason = "musl's allocator is not known" if is_musl else "no arena of glibc's malloc was found"
        diagnostics.append(_warning(f"native allocations count as unknown, since {reason}"))
    parts.update(_claim_mappings(pages, clr))
    parts["unknown"] = max(0, sum(pages.maps.values()) - parts.total())
    modules, threads = (clr and clr.loader.modules()) or (), (clr and clr.threads.read()) or ()
    return Accounts(
        now, Parts(**parts), gc, _totals(malloc) if malloc else None, types, len(modules), len(threads), diagnostics
    )


def _claim_gc(pages: ResidentPages, clr: ClrRuntime, census: Census) -> dict[str, int]:
    regions, (bookkeeping, reserved) = census.regions, clr.gc.reservation() or (range(0), range(0))
    used = pages.bytes_in([it.start for it in regions], [it.end for it in regions])
    claimed = sum(pages.claim(it.start, it.reserved_end) for it in regions) + pages.claim(reserved.start, reserved.stop)
    holes = min(used, census.resident_holes)
    own = pages.claim(bookkeeping.start, bookkeeping.stop)
    return {"gc_objects": used - holes, "gc_free": holes, "gc_kept": max(0, claimed - used), "loader": own}


def _claim_mappings(pages: ResidentPages, clr: ClrRuntime | None) -> Counter[str]:
    parts: Counter[str] = Counter()
    rows, loader = list(pages.maps), _loader_reservation(list(pages.maps), clr)
    for below, row in zip([None, *rows], rows, strict=False):
        size = pages.claim(row.start, row.end) if is_anonymous(row) else pages.maps[row]
        follows = below if below and below.end == row.start else None
        if row.path.startswith(RUNTIME_CODE_FILE) or (is_anonymous(row) and row.start in loader):
            parts["jit_code" if row.executable else "loader"] += size
        elif row.file_backed or (not row.path and follows and follows.file_backed and follows.permissions == "rw-p"):
            parts["files"] += size  # a library's variables follow its data
        elif row.path == "[stack]" or (not row.path and follows and _is_guard(follows)):
            parts["stacks"] += size
    return parts


def _is_guard(row: Mapping) -> bool:
    return row.permissions == "---p" and not row.path and row.end - row.start <= _MAX_GUARD_BYTES


def _loader_reservation(rows: Sequence[Mapping], clr: ClrRuntime | None) -> range:
    """With W^X off, the runtime deals its loader heaps and its code from one anonymous stretch, from the bottom up."""
    core, heaps = clr and clr.module(CORE_LIBRARY), (clr and clr.code.list()) or ()
    if not (core and heaps) or any(row.path.startswith(RUNTIME_CODE_FILE) for row in rows):
        return range(0)
    first = last = bisect.bisect_right(rows, heaps[0].start, key=lambda row: row.start) - 1

    def belongs(row: Mapping) -> bool:
        return row.end - row.start < _MOST_RESERVED_AT_ONCE and (not row.path or row.path.endswith(".dll"))

    while first and rows[first - 1].end == rows[first].start and belongs(rows[first - 1]):
        first -= 1
    while last + 1 < len(rows) and rows[last].end == rows[last + 1].start and belongs(rows[last + 1]):
        last += 1
    return range(rows[first].start, rows[last].end)


def _types(reader: HeapReader, census: Census) -> list[TypeCount]:
    with reading_pages_once():
        numbers = [number for number in np.flatnonzero(census.counts).tolist() if number != FREE]
        rows = [TypeCount(reader.tables.name(n), int(census.counts[n]), int(census.sizes[n])) for n in numbers]
    return by_name(rows)


def by_name(rows: Iterable[TypeCount]) -> list[TypeCount]:
    """Types that share a name, as those of several load contexts do, are added up. The largest come first."""
    counts, sizes = Counter[str](), Counter[str]()
    for row in rows:
        counts[row.name] += row.count
        sizes[row.name] += row.bytes
    return [TypeCount(name, counts[name], size) for name, size in sorted(sizes.items(), key=lambda it: (-it[1], it[0]))]


def _gc_totals(reader: HeapReader, census: Census) -> GcTotals:
    figures = reader.clr.gc_figures
    full = figures.last_full()
    return GcTotals(
        dict(zip(GENERATIONS, census.by_generation, strict=True)),
        int(census.sizes[FREE]),
        reader.clr.gc.between_collections(lambda: _pinned(reader)),
        full.promoted if full and full.number else None,
        figures.hard_limit() or None,
        len(reader.clr.gc.server_heaps()),
    )


def _pinned(reader: HeapReader) -> list[TypeCount]:
    """Those in the heap for pinned objects, or among the large ones, leave no holes."""
    clr = reader.clr
    handles = Handles.of(read_handles(clr.memory, clr.layout.handle_table, clr.gc))
    regions = [it for it in clr.gc.regions() if it.generation <= OLDEST and not it.is_frozen]
    addresses = np.unique(handles.objects[handles.is_pinning & within(bounds_of(regions), handles.objects)]).tolist()
    words = np.frombuffer(clr.memory.read_many(addresses, 2 * WORD), np.uint64).reshape(-1, 2)
    places, types = reader.tables.find(words[:, 0].copy())
    counts, sizes = np.bincount(types), np.bincount(types, reader.tables.sizes(types, words[places, 1]))
    numbers = np.flatnonzero(counts).tolist()
    return by_name(TypeCount(reader.tables.name(n), int(counts[n]), int(sizes[n])) for n in numbers)


def _totals(malloc: Malloc) -> MallocTotals:
    largest = heapq.nlargest(_SHOWN_SIZES, malloc.sizes.items(), key=math.prod)
    return MallocTotals(malloc.used, malloc.free, malloc.arenas, largest)


def _warning(message: str) -> Diagnostic:
    return Diagnostic(WarningCode.MEMORY_UNKNOWN, message)
