"""The instructions at which a library's functions end. All here raise FormatError."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dotnet_bpf.arch import instructions
from dotnet_bpf.arch.code import Flow
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import Elf

MAX_INSTRUCTIONS = 100_000  # glibc's allocator has about 2,000 in all

_PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got")


def code_offset(elf: Elf, address: int) -> int:
    segment = elf.segment_at(address)
    if segment is None or not segment.executable:
        raise FormatError(f"the address {address:#x} is outside the code")
    return address - segment.address + segment.offset


class LibraryCode:
    """A library's code. Only what a thread can reach is decoded, so each address starts an instruction."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._functions = FunctionIndex(elf)
        sections = filter(None, map(elf.section, _PLT_SECTIONS))
        self._plts = [range(section.address, section.address + section.size) for section in sections]
        self._memset = elf.symbol("memset")

    def exits(self, entries: Iterable[int]) -> Iterator[tuple[int, bool]]:
        """The ways out of these functions, and whether each is a `ret`. It follows jumps into other functions."""
        pending, seen = list(entries), set()
        while pending:
            address = pending.pop()
            if address in seen:
                continue
            seen.add(address)
            if len(seen) > MAX_INSTRUCTIONS:
                raise FormatError(f"a function has more than {MAX_INSTRUCTIONS} instructions")
            flow = self._decode(address)
            if flow.returns:
                yield address, True
            elif flow.jumps_always and (flow.through_slot or self._is_elsewhere(flow.target)):
                yield address, False
            elif flow.target is not None and not self._is_elsewhere(flow.target):
                pending.append(flow.target)
            if flow.falls_through and (not flow.calls or self._same_function(address, flow.end)):
                pending.append(flow.end)

    def first_branch(self, entry: int) -> int | None:
        """The first jump of a function, if it comes after a call."""
        address, has_called = entry, False
        for _ in range(MAX_INSTRUCTIONS):
            flow = self._decode(address)
            if flow.target is not None and not flow.calls:
                return address if has_called else None
            if not flow.falls_through:
                break
            address, has_called = flow.end, has_called or flow.calls
        return None

    def _is_elsewhere(self, target: int | None) -> bool:
        """Code that the whole process runs, where a probe would cost too much."""
        return target is not None and (target == self._memset or any(target in plt for plt in self._plts))

    def _same_function(self, call: int, end: int) -> bool:
        """A call that never returns may be the last thing in its function."""
        return self._functions.start_of(call) == self._functions.start_of(end)

    def _decode(self, address: int) -> Flow:
        offset = code_offset(self._elf, address)
        flow = instructions.flow_at(self._elf.source[offset : offset + instructions.LONGEST_INSTRUCTION], address)
        if flow is None:
            raise FormatError(f"the instruction at {address:#x} cannot be decoded")
        return flow
