"""Source lines of native code, from DWARF."""

from __future__ import annotations

import contextlib
import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, BinaryIO

from dotnet_bpf.errors import FormatError

MAX_DWARF_BYTES = 1 << 30  # once inflated; pyelftools holds all of it in memory
MAX_LINE_PROGRAM_BYTES = 8 << 20

_Row = tuple[int, int, str, int]  # start, end, file, line


class DwarfLines:
    """Decodes the line program of a compilation unit when an address in it is first asked for."""

    def __init__(self, file: BinaryIO) -> None:
        """The file is not needed afterwards."""
        from elftools.elf.elffile import ELFFile

        with _damage_as_format_error():
            elf: Any = ELFFile(file)
            size = sum(section.data_size for section in elf.iter_sections() if section.name.startswith(".debug_"))
            if size > MAX_DWARF_BYTES or elf.get_section_by_name(".zdebug_info"):
                raise FormatError(f"it is larger than {MAX_DWARF_BYTES} bytes, or compressed in the obsolete way")
            self._dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            self._units = sorted(self._unit_ranges())
        self._rows: dict[int, list[_Row]] = {}

    def line(self, address: int) -> tuple[str, int] | None:
        index = bisect_left(self._units, (address + 1,)) - 1
        if index < 0 or address >= self._units[index][1]:
            return None
        unit = self._units[index][2]
        if unit not in self._rows:
            self._rows[unit] = []
            with _damage_as_format_error():
                self._rows[unit] = sorted(self._decode(self._dwarf.get_CU_at(unit)))
        rows = self._rows[unit]
        index = bisect_left(rows, (address + 1,)) - 1
        return rows[index][2:] if index >= 0 and address < rows[index][1] else None

    def _unit_ranges(self) -> Iterator[tuple[int, int, int]]:
        """(start, end, the unit's offset). clang lists no units in .debug_aranges, so those are asked themselves."""
        listed = set()
        aranges = self._dwarf.get_aranges()
        for entry in aranges.entries if aranges else ():
            listed.add(entry.info_offset)
            if entry.begin_addr and entry.length:
                yield entry.begin_addr, entry.begin_addr + entry.length, entry.info_offset
        for unit in self._dwarf.iter_CUs():
            if unit.cu_offset not in listed:
                yield from ((start, end, unit.cu_offset) for start, end in self._own_ranges(unit) if 0 < start < end)

    def _own_ranges(self, unit: Any) -> Iterator[tuple[int, int]]:
        attributes = unit.get_top_DIE().attributes
        base = attributes["DW_AT_low_pc"].value if "DW_AT_low_pc" in attributes else 0
        if high := attributes.get("DW_AT_high_pc"):
            yield base, high.value if high.form.startswith("DW_FORM_addr") else base + high.value
        elif ranges := attributes.get("DW_AT_ranges"):
            for entry in self._dwarf.range_lists().get_range_list_at_offset(ranges.value, cu=unit):
                if hasattr(entry, "base_address"):
                    base = entry.base_address
                else:
                    shift = 0 if entry.is_absolute else base
                    yield shift + entry.begin_offset, shift + entry.end_offset

    def _decode(self, unit: Any) -> Iterator[_Row]:
        program = self._dwarf.line_program_for_CU(unit)
        if program is None:
            return
        if program.header.unit_length > MAX_LINE_PROGRAM_BYTES:
            raise FormatError(f"a line program is larger than {MAX_LINE_PROGRAM_BYTES} bytes")
        files = _file_names(unit, program.header)
        previous = None
        for state in (entry.state for entry in program.get_entries() if entry.state):
            if previous and previous.line and previous.address < state.address:
                yield previous.address, state.address, files[previous.file], previous.line
            previous = None if state.end_sequence else state


def _file_names(unit: Any, header: Any) -> list[str]:
    """Indexed as the line program does: from 0 since DWARF 5, and from 1 before."""
    attribute = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    home = attribute.value if attribute else b""
    is_old = header.version < 5
    folders = [b"", *header.include_directory[0 if is_old else 1 :]]  # the first is the home
    paths = (posixpath.join(home, folders[file.dir_index], file.name) for file in header.file_entry)
    return [""] * is_old + [posixpath.normpath(path).decode(errors="replace") for path in paths]


@contextlib.contextmanager
def _damage_as_format_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pyelftools meets damage with every kind of exception
        raise FormatError(f"its DWARF cannot be read: {error or type(error).__name__}") from error
