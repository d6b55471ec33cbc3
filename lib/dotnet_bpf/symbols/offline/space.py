"""The address space of a process that is gone, from its recorded memory maps."""

from __future__ import annotations

import contextlib
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.chrome_trace.maps import Region
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.model import Diagnostic, Diagnostics, Mapping
from dotnet_bpf.process.paths import open_regular
from dotnet_bpf.symbols.offline.binaries import Binaries, Found
from dotnet_bpf.symbols.offline.offsets import file_offsets


class RecordedSpace:
    """The address space of a recording. It opens a binary on first need, and only if it is the recorded one."""

    changes = 0

    def __init__(self, regions: Sequence[Region], binaries: Binaries) -> None:
        """The regions are sorted, with no overlap."""
        self.diagnostics = Diagnostics()
        self._regions = regions
        self._binaries = binaries
        groups = defaultdict(list)
        # A writer may give the identity with only one of a file's regions.
        identities = {region.path: region.binary for region in regions if region.build_id or region.content}
        for region in regions:
            has_identity = region.build_id or region.content
            groups[region.binary if has_identity else identities.get(region.path, region.binary)].append(region)
        self._groups = [
            [each._replace(build_id=key[1], content=key[2]) for each in group] for key, group in groups.items()
        ]
        self._group_of = {region.start: number for number, group in enumerate(self._groups) for region in group}
        self._found: dict[int, Found] = {}
        self._mappings: dict[int, Mapping] = {}

    def mappings(self) -> Sequence[Mapping]:
        return [self._mapping(region) for region in self._regions]

    def mapping_at(self, address: int, time_ns: int = 0) -> Mapping | None:
        index = bisect_left(self._regions, (address + 1,)) - 1
        return self._mapping(self._regions[index]) if index >= 0 and address < self._regions[index].end else None

    def open(self, mapping: Mapping) -> int | None:
        return self._find(mapping.inode).descriptor if mapping.file_backed else None

    def open_file(self, path: str) -> int | None:
        """What lay beside a binary, such as its PDB, is looked for beside the copy that was found."""
        folder, name = os.path.split(path)
        copies = (found.path for number, found in self._found.items() if self._folder_of(number) == folder)
        folders = [*(os.path.dirname(copy) for copy in copies if copy), *self._binaries.symbol_dirs, folder]
        descriptors = (open_regular(os.path.join(each, name)) for each in dict.fromkeys(folders))
        return next((descriptor for descriptor in descriptors if descriptor is not None), None)

    def warn(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.add(diagnostic)

    def problem(self, mapping: Mapping) -> str:
        """Why the mapping's binary cannot be used; empty if it can, or if there is none."""
        return self._find(mapping.inode).problem if mapping.file_backed else ""

    def is_verified(self, mapping: Mapping) -> bool:
        """Whether the recording says which build was mapped."""
        return any(self._groups[mapping.inode][0].binary[1:])

    def loaded_address(self, name: str, elf_address: int) -> int | None:
        """Where an address of the one library of this name lay in the process."""
        code = [self._mapping(region) for region in self._code_by_name.get(name, ())]
        descriptor = self.open(code[0]) if len({mapping.inode for mapping in code}) == 1 else None
        with contextlib.suppress(FormatError, OSError):
            offset = None if descriptor is None else Elf(FileSource(descriptor)).offset_of(elf_address)
            for mapping in code:
                if offset is not None and mapping.offset <= offset < mapping.file_offset(mapping.end):
                    return mapping.start + offset - mapping.offset
        return None

    @cached_property
    def _code_by_name(self) -> dict[str, list[Region]]:
        code = defaultdict(list)
        for region in self._regions:
            if region.executable:
                code[os.path.basename(region.path)].append(region)
        return code

    def _folder_of(self, number: int) -> str:
        return os.path.dirname(self._groups[number][0].path)

    def _find(self, number: int) -> Found:
        if number not in self._found:
            self._found[number] = self._binaries.find(self._groups[number])
        return self._found[number]

    def _mapping(self, region: Region) -> Mapping:
        if region.start not in self._mappings:
            self._add_mappings(self._group_of[region.start])
        return self._mappings[region.start]

    def _add_mappings(self, number: int) -> None:
        """Makes the mappings of one binary. Its number stands in for its inode."""
        group = self._groups[number]
        path = group[0].path
        if path and not path.startswith(("/", "[", "anon_inode:")):  # Chrome may keep only the file's name
            path = f"/{path}"
        rows = [
            Mapping(r.start, r.end, r.permissions, r.start - group[0].start, 0, number, path, r.deleted) for r in group
        ]
        guesses = [row.offset for row in rows]
        needs_file = rows[0].file_backed and any(region.executable and region.offset is None for region in group)
        if needs_file and (descriptor := self._find(number).descriptor) is not None:
            with contextlib.suppress(FormatError, OSError):
                guesses = file_offsets(FileSource(descriptor), group)
        for region, row, guess in zip(group, rows, guesses, strict=True):
            self._mappings[row.start] = row._replace(offset=guess if region.offset is None else region.offset)
