"""The native function to which every EventSource hands its events, on the thread that raises them."""

from __future__ import annotations

from dotnet_bpf import cache
from dotnet_bpf.arch import machine
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.elf.library import Library
from dotnet_bpf.formats.source import FileSource, file_identity

_NAME = "EventPipeInternal_WriteEventData"


def event_writer_offset(runtime: int) -> int:
    """Where it is in the runtime's file, or 0. Raises FormatError."""
    elf = Elf(FileSource(runtime))
    return int(cache.cached("event-writer-1", elf.build_id or file_identity(runtime), lambda: b"%d" % _search(elf)))


def _search(elf: Elf) -> int:
    """It is not exported, but a table has the name of each such function, and then its address."""
    library = Library(elf)
    functions = (library.pointers.get(slot + machine.WORD, 0) for slot in library.slots_of(_NAME))
    return next((elf.offset_of(each) or 0 for each in functions if library.is_function(each)), 0)
