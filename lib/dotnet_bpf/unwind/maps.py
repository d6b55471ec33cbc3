"""Filling the tables of bpf/unwind/rule_lookup.h."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator

from dotnet_bpf.kernel.bpf.maps import Fields
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.unwind.regions import Region, RegionKind
from dotnet_bpf.unwind.tables import ROW_BYTES, TableKey, UnwindTables

_PID_BITS = 32


class UnwindMaps:
    def __init__(self, program: Program, tables: UnwindTables, capacity_rows: int) -> None:
        self._regions = program.table("regions", "II8s", "QQIII4x")
        self._rows = program.table("unwind_rows", value="II")
        self._tables = tables
        self._capacity_rows = capacity_rows
        self._used_rows = 0
        self._placed: dict[TableKey, tuple[int, int]] = {}  # the first row, and how many
        self._written: dict[int, dict[tuple[int, int], Fields]] = {}  # by pid, then by start and end
        self.overflowed = False

    def set_regions(self, pid: int, regions: Iterable[Region]) -> None:
        """Replaces all of a process's regions. Only the differences are written."""
        old = self._written.pop(pid, {})
        new = {(region.start, region.end): self._value(region) for region in regions}
        fresh = {key: value for span, value in new.items() if old.get(span) != value for key in _prefixes(pid, *span)}
        for key, value in fresh.items():
            self.overflowed |= not self._regions.set(key, value)
        for span in old.keys() - new.keys():
            for key in _prefixes(pid, *span):
                if key not in fresh:
                    self._regions.delete(key)
        if new:
            self._written[pid] = new

    def _value(self, region: Region) -> Fields:
        if region.table is None:
            return region.base, region.nibble_map, region.kind, 0, 0
        if region.table not in self._placed and (rows := self._tables.take(region.table)) is not None:
            self._placed[region.table] = self._place(rows)
        if region.table not in self._placed:
            return 0, 0, RegionKind.WANTED, 0, 0
        first_row, row_count = self._placed[region.table]
        return region.base, 0, RegionKind.TABLE if row_count else RegionKind.PLAIN, first_row, row_count

    def _place(self, rows: bytes) -> tuple[int, int]:
        first_row, row_count = self._used_rows, len(rows) // ROW_BYTES
        if first_row + row_count > self._capacity_rows:
            self.overflowed = True
            return 0, 0
        if rows:
            # Only this window is mapped, since mapped pages count towards our memory.
            pages, inset = divmod(first_row * ROW_BYTES, mmap.PAGESIZE)
            with mmap.mmap(self._rows.descriptor, inset + len(rows), offset=pages * mmap.PAGESIZE) as window:
                window[inset:] = rows
        self._used_rows += row_count
        return first_row, row_count


def _prefixes(pid: int, start: int, end: int) -> Iterator[Fields]:
    """The keys of the aligned blocks that make up a range."""
    while start < end:
        size_bits = min((start & -start or end).bit_length(), (end - start).bit_length()) - 1
        yield _PID_BITS + 64 - size_bits, pid, start.to_bytes(8, "big")
        start += 1 << size_bits
