"""Where to probe an allocator: the first instruction of each of its functions, and each way out of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum

from dotnet_bpf.arch.x86_64.instructions import decoder
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import Elf

MAX_INSTRUCTIONS = 100_000  # glibc's functions have about 2,000 in all

_LONGEST_INSTRUCTION = 15
_DEAD_ENDS = ("ud2", "hlt", "int3")
_PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got")


class Site(IntEnum):
    """As in bpf/programs/malloc.c. Probes go on in this order, so that no block is seen whose end could be missed."""

    FREE = 1
    RETURN = 2
    TAIL_CALL = 3
    REALLOC = 4
    MALLOC = 5
    CALLOC = 6
    MEMALIGN = 7
    POSIX_MEMALIGN = 8


_FREEING = ("free", "free_sized", "free_aligned_sized", "sdallocx", "dallocx")
_ALLOCATING = {
    "malloc": Site.MALLOC,
    "valloc": Site.MALLOC,
    "pvalloc": Site.MALLOC,
    "calloc": Site.CALLOC,
    "realloc": Site.REALLOC,  # reallocarray calls it
    "memalign": Site.MEMALIGN,
    "aligned_alloc": Site.MEMALIGN,
    "posix_memalign": Site.POSIX_MEMALIGN,
}


def find_sites(elf: Elf, *, frees: bool) -> dict[int, Site]:
    """By file offset; none if the library has no malloc."""
    entries = {address: site for name, site in _ALLOCATING.items() if (address := elf.symbol(name))}
    if Site.MALLOC not in entries.values():
        return {}
    sites = dict(_Code(elf).exits(entries)) | entries
    if frees:
        sites |= {address: Site.FREE for name in _FREEING if (address := elf.symbol(name))}
    return {_offset(elf, address): site for address, site in sorted(sites.items(), key=lambda item: item[1])}


def _offset(elf: Elf, address: int) -> int:
    segment = elf.segment_at(address)
    if segment is None or not segment.executable:
        raise FormatError(f"the address {address:#x} is outside the code")
    return address - segment.address + segment.offset


class _Code:
    """It decodes only what a thread can reach, so each address that it gives starts an instruction."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._functions = FunctionIndex(elf)
        sections = filter(None, map(elf.section, _PLT_SECTIONS))
        self._plts = [range(section.address, section.address + section.size) for section in sections]
        self._memset = elf.symbol("memset")

    def exits(self, entries: Iterable[int]) -> Iterator[tuple[int, Site]]:
        """It follows jumps from one function into another, whose `ret` then ends the call."""
        pending, seen = list(entries), set()
        while pending:
            address = pending.pop()
            if address in seen:
                continue
            seen.add(address)
            if len(seen) > MAX_INSTRUCTIONS:
                raise FormatError(f"the allocator has more than {MAX_INSTRUCTIONS} instructions")
            end, name, operand = self._decode(address)
            target = int(operand, 0) if name.startswith("j") and operand[0].isdigit() else None
            if name == "ret":
                yield address, Site.RETURN
            elif name == "jmp" and ("[rip" in operand or self._is_elsewhere(target)):
                yield address, Site.TAIL_CALL
            elif target is not None and not self._is_elsewhere(target):
                pending.append(target)
            if name not in ("ret", "jmp", *_DEAD_ENDS) and (name != "call" or self._same_function(address, end)):
                pending.append(end)

    def _is_elsewhere(self, target: int | None) -> bool:
        """Code that the whole process runs, where a probe would cost too much."""
        return target is not None and (target == self._memset or any(target in plt for plt in self._plts))

    def _same_function(self, call: int, end: int) -> bool:
        """A call that never returns may be the last thing in its function."""
        return self._functions.start_of(call) == self._functions.start_of(end)

    def _decode(self, address: int) -> tuple[int, str, str]:
        offset = _offset(self._elf, address)
        code = self._elf.source[offset : offset + _LONGEST_INSTRUCTION]
        for _, size, name, operand in decoder().disasm_lite(code, address, 1):
            return address + size, name.rpartition(" ")[2], operand
        raise FormatError(f"the instruction at {address:#x} cannot be decoded")
