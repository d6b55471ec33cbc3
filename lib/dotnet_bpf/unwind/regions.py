"""Which kind of code lies where in a target, so that the kernel's walker knows how to unwind each address."""

from __future__ import annotations

import contextlib
import mmap
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from dotnet_bpf.abi.unwind import RegionKind
from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame import derived
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource, file_identity
from dotnet_bpf.model import RUNTIME_CODE_FILE, Diagnostic, Ending, Mapping, RawStack, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.runtime.coreclr.code.heaps import CodeHeap
from dotnet_bpf.symbols.native.vdso import VDSO_PATH
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.gaps import why_stacks_may_skip_callers
from dotnet_bpf.unwind.rows import TableKey
from dotnet_bpf.unwind.tables import Builder, TableBuilder, cached_library_rows, image_rows, library_rows

# A larger library gets its table when a stack first passes through it. Most, such as ICU's and OpenSSL's, never do.
_MAX_EAGER_EH_FRAME_BYTES = 192 << 10
_ALWAYS_NEEDED = ("libc.so", "libc-", "ld-musl", "libclrjit.so", "libclrgc")
_USER_SPACE_END = 1 << 56
_PROLOG_BYTES = 8


class Region(NamedTuple):
    start: int
    end: int
    kind: RegionKind
    base: int = 0  # what a table's rows, or a nibble map, are relative to
    nibble_map: int = 0
    is_collectible: bool = False
    table: TableKey | None = None


class CodeRegions:
    """One target's regions, which follow its mappings and its runtime's code heaps."""

    def __init__(self, target: Target, tables: TableBuilder, *, is_thrifty: bool = False) -> None:
        self._target = target
        self._tables = tables
        self._files: dict[Mapping, Region] = {}
        self._anonymous: list[Region] = []
        self._deferred: dict[Region, Builder] = {}
        self._outside_heaps: set[int] = set()  # pages of code that a listing did not have, since the maps changed
        self._seen_changes = -1
        self._listings_due = 0
        # A target that makes code all the time must not keep us busy listing it.
        self._listings = Pace(0, share=0.0005, burst=0.1) if is_thrifty else Pace(0)
        self.current: list[Region] = []

    def update(self) -> bool:
        """Takes in what was mapped since the last call, and asks for its tables. True if `current` changed."""
        space = self._target.space
        if space.changes == self._seen_changes and not (self._listings_due and self._listings.is_due):
            return False
        code = [row for row in space.mappings() if row.executable and row.end <= _USER_SPACE_END]
        if space.changes != self._seen_changes:
            self._seen_changes = space.changes
            files = {row: self._files.get(row) or self._file_region(row) for row in code if _has_file(row)}
            if files != self._files:
                space.diagnostics.add(*why_stacks_may_skip_callers(self._target))
            self._files = files
            self._listings_due = 2  # the runtime maps a heap a moment before it lists it
            self._outside_heaps.clear()
        if self._listings.is_due:
            with self._listings.working():
                self._anonymous = list(self._anonymous_regions(row for row in code if not _has_file(row)))
            self._listings_due -= 1
        before, self.current = self.current, [*self._files.values(), *self._anonymous]
        return self.current != before

    def want(self, address: int) -> None:
        """Has the table built for the library at this address."""
        for region in [region for region in self._deferred if region.start <= address < region.end]:
            self._tables.request(region.table or "", self._deferred.pop(region))

    def without_guesses(self, stack: RawStack, new_code: int) -> RawStack:
        """A stack that was walked before the code at this address had its region.

        The walk went by frame pointers there, so it skipped the caller of a method that keeps none. It is cut there.
        """
        clr = self._target.clr
        if clr is None or any(row.start <= new_code < row.end for row in self._files):
            return stack
        page = new_code // mmap.PAGESIZE
        if not clr.code.heap_at(new_code) and page not in self._outside_heaps and clr.code.list():
            self._outside_heaps.add(page)
        heap = clr.code.heap_at(new_code)
        for depth, address in enumerate(stack.user):
            code = clr.code.code_at(heap, address - 1) if heap and heap.start < address <= heap.end else None
            if code and not instructions.keeps_frame_pointer(clr.memory.read_some(code.start, _PROLOG_BYTES)):
                return stack._replace(user=stack.user[: depth + 1], ending=Ending.TRUNCATED)
        return stack

    def _anonymous_regions(self, rows: Iterable[Mapping]) -> Iterator[Region]:
        clr = self._target.clr
        heaps = (clr.code.list() or clr.code.listed) if clr else ()  # it fails if a heap is freed meanwhile
        for heap in heaps:
            yield Region(heap.start, heap.end, RegionKind.JIT_HEAP, heap.map_base, heap.nibble_map, heap.is_collectible)
        for row in rows:
            # Where the runtime lists its methods, the rest of its memory is stubs.
            kind = RegionKind.STUBS if heaps and _may_be_the_runtimes(row) else RegionKind.PLAIN
            yield from (Region(start, end, kind) for start, end in _outside(row, heaps))

    def _file_region(self, row: Mapping) -> Region:
        try:
            if assembly := self._target.assemblies.at(row.start):
                key = f"image {assembly.identity}"
                self._tables.request(key, partial(self._build, row.path, partial(image_rows, assembly)))
                return Region(row.start, row.end, RegionKind.TABLE, assembly.base, table=key)
            return self._library_region(row)
        except (FormatError, OSError):  # a composite image, say; the symbolizer reports what is damaged
            return Region(row.start, row.end, RegionKind.PLAIN)

    def _library_region(self, row: Mapping) -> Region:
        descriptor = self._target.space.open(row)
        if descriptor is None:
            raise FormatError("the file cannot be opened")
        elf = Elf(FileSource(descriptor))
        last = row.file_offset(row.end)
        segments = (s for s in elf.segments if s.executable and s.offset < last and row.offset < s.offset + s.file_size)
        segment = next(segments, None)
        if segment is None or (base := row.start - row.offset + segment.offset - segment.address) < 0:
            raise FormatError("no code is at the mapped offset")
        key = _library_key(elf, descriptor)
        region = Region(row.start, row.end, RegionKind.TABLE, base, table=key)
        build = partial(self._build, row.path, partial(library_rows, elf, key))
        if key in self._tables or self._is_needed_at_once(row, elf) or cached_library_rows(key) is not None:
            self._tables.request(key, build)
        else:
            self._deferred[region] = build
        return region

    def _is_needed_at_once(self, row: Mapping, elf: Elf) -> bool:
        runtime, section = self._target.runtime, elf.section(".eh_frame")
        if (runtime and runtime.mapping.path == row.path) or os.path.basename(row.path).startswith(_ALWAYS_NEEDED):
            return True
        return section is not None and section.size <= _MAX_EAGER_EH_FRAME_BYTES

    def _build(self, path: str, read_rows: Callable[[], bytes]) -> bytes | None:
        space = self._target.space
        try:
            with space.borrowed() as is_open:
                return read_rows() if is_open else None
        except Exception as error:  # whatever it was, it costs only this file's table
            message = f"stacks through {path} may skip callers or end early: {error}"
            space.warn(Diagnostic(WarningCode.UNWIND_INCOMPLETE, message, path=path))
            return b""


def _has_file(row: Mapping) -> bool:
    return row.file_backed or row.path == VDSO_PATH


def _may_be_the_runtimes(row: Mapping) -> bool:
    return row.path.startswith(RUNTIME_CODE_FILE) or (not row.path and row.permissions.startswith("rwx"))


def _library_key(elf: Elf, descriptor: int) -> TableKey:
    """The build id alone would let a damaged or forged copy of a library spoil the true one's table."""
    section = elf.section(".eh_frame")
    with contextlib.suppress(FormatError):  # the builder of its table warns
        if code := derived.undescribed_code(elf):
            return f"library {derived.checksum(elf, code)}"
    if elf.build_id and section:
        return f"library {elf.build_id} {section.address:x} {zlib.crc32(elf.content(section)):x}"
    return f"library {file_identity(descriptor)}"


def _outside(row: Mapping, heaps: Iterable[CodeHeap]) -> Iterator[tuple[int, int]]:
    start = row.start
    for heap in heaps:
        if heap.start < row.end and start < heap.end:
            if start < heap.start:
                yield start, heap.start
            start = heap.end
    if start < row.end:
        yield start, row.end
