"""Where to probe an allocator: the first instruction of each of its functions, and each way out of them."""

from __future__ import annotations

from dotnet_bpf.abi.malloc import AllocatorSite
from dotnet_bpf.formats.elf.exits import LibraryCode, code_offset
from dotnet_bpf.formats.elf.file import Elf

_FREEING = ("free", "free_sized", "free_aligned_sized", "sdallocx", "dallocx")
_ALLOCATING = {
    "malloc": AllocatorSite.MALLOC,
    "valloc": AllocatorSite.MALLOC,
    "pvalloc": AllocatorSite.MALLOC,
    "calloc": AllocatorSite.CALLOC,
    "realloc": AllocatorSite.REALLOC,  # reallocarray calls it
    "memalign": AllocatorSite.MEMALIGN,
    "aligned_alloc": AllocatorSite.MEMALIGN,
    "posix_memalign": AllocatorSite.POSIX_MEMALIGN,
}


def find_sites(elf: Elf, *, frees: bool) -> dict[int, AllocatorSite]:
    """The sites to probe, by file offset; none if the library has no malloc."""
    entries = {address: site for name, site in _ALLOCATING.items() if (address := elf.symbol(name))}
    if AllocatorSite.MALLOC not in entries.values():
        return {}
    exits = LibraryCode(elf).exits(entries)
    sites = {at: AllocatorSite.RETURN if returns else AllocatorSite.TAIL_CALL for at, returns in exits} | entries
    if frees:
        sites |= {address: AllocatorSite.FREE for name in _FREEING if (address := elf.symbol(name))}
    return {code_offset(elf, address): site for address, site in sorted(sites.items(), key=lambda item: item[1])}
