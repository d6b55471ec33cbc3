"""Chrome records no file offsets. They follow from where a binary's headers tell the loader to put its code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.formats.chrome_trace.maps import Region
from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.elf.file import MAGIC, Elf
from dotnet_bpf.formats.source import Source

_PAGE = 4096
_MAX_CODE_PARTS = 16


class _Part(NamedTuple):
    """An ELF segment or a PE section, widened to whole pages as the loader maps it."""

    address: int
    size: int
    offset: int
    executable: bool


def file_offsets(source: Source, regions: Sequence[Region]) -> list[int]:
    """The offset of each region, all of this one binary and sorted. It is exact for those that hold code."""
    parts = _elf_parts(Elf(source)) if source[: len(MAGIC)] == MAGIC else _pe_parts(PE(source))
    code = [part for part in parts if part.executable][:_MAX_CODE_PARTS]
    lowest = regions[0].start - (parts[0].address if parts else 0)
    offsets = []
    for region, run in zip(regions, _runs(regions), strict=True):
        # The size tells the part even if the file is mapped twice, or only its code was recorded.
        same_size = [part for part in code if region.executable and part.size == _round_up(run[1] - run[0])]
        address = region.start - (run[0] - same_size[0].address if len(same_size) == 1 else lowest)
        part = next((part for part in code if 0 <= address - part.address < part.size), None)
        offsets.append(address - part.address + part.offset if part else region.start - regions[0].start)
    return offsets


def fits(elf: Elf, regions: Sequence[Region]) -> bool:
    """With no id to compare: whether the code has the recorded size, where the regions are a loader's whole work."""
    is_whole = len(regions) > 2 and all(region.start % _PAGE == region.end % _PAGE == 0 for region in regions)
    is_whole &= not all(region.executable for region in regions)
    recorded = {end - start for region, (start, end) in zip(regions, _runs(regions), strict=True) if region.executable}
    sizes = {part.size for part in _elf_parts(elf) if part.executable}
    return not is_whole or len(sizes) != 1 or bool(recorded & sizes)


def _runs(regions: Sequence[Region]) -> list[tuple[int, int]]:
    """For each region, its extent together with the neighbours of its kind, since one mapping may be split."""
    runs: list[list[int]] = []
    for index, region in enumerate(regions):
        joins = index > 0 and runs[-1][1] == region.start and regions[index - 1].executable == region.executable
        runs.append(runs[-1] if joins else [region.start, region.end])
        runs[-1][1] = region.end
    return [(start, end) for start, end in runs]


def _elf_parts(elf: Elf) -> list[_Part]:
    return [_part(each.address, each.file_size, each.offset, each.executable) for each in elf.segments]


def _pe_parts(pe: PE) -> list[_Part]:
    headers = _Part(0, _PAGE, 0, False)
    return [headers, *(_part(each.rva, each.size, each.offset, each.executable) for each in pe.sections)]


def _part(address: int, size: int, offset: int, executable: bool) -> _Part:
    slack = offset % _PAGE
    return _Part(address - slack, _round_up(size + slack), offset - slack, executable)


def _round_up(size: int) -> int:
    return -(-size // _PAGE) * _PAGE
