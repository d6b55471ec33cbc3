"""What stands in for the .eh_frame of a library that was built without one, as musl is. All here raise FormatError."""

from __future__ import annotations

import zlib
from array import array
from itertools import islice

from dotnet_bpf.arch import derived_rules
from dotnet_bpf.arch.code import Derived
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.eh_frame.records import read_fdes
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.elf.relocations import relative_pointers

MAX_DERIVED_BYTES = 2 << 20  # musl has a quarter of it

# Such a library still has a few records, from the compiler's own helpers. And any has a little start-up code without.
_MOST_STRAY_RECORDS = 64
_LEAST_UNDESCRIBED_BYTES = 1024


def undescribed_code(elf: Elf) -> range:
    """The addresses of a library's code, if its unwind information leaves out most of it. Else none."""
    code = _code(elf)
    sizes = [size for _, size, _, _ in islice(read_fdes(elf), _MOST_STRAY_RECORDS + 1)]
    is_described = len(sizes) > _MOST_STRAY_RECORDS or len(code) < max(2 * sum(sizes), _LEAST_UNDESCRIBED_BYTES)
    return range(0) if is_described else code


def derive(elf: Elf, code: range) -> Derived:
    functions = [address for table in elf.symbol_tables() for address, _, _ in table.functions()]
    return derived_rules.derive(_content(elf, code), code.start, functions, relative_pointers(elf).values())


def function_starts(elf: Elf, code: range) -> bytes:
    """Sorted addresses, of 64 bits each."""
    return array("Q", derive(elf, code).starts).tobytes()


def checksum(elf: Elf, code: range) -> str:
    """It tells this code from that of other libraries, for a cache."""
    return f"{elf.build_id} {code.start:x} {len(code):x} {zlib.crc32(_content(elf, code)):x}"


def _content(elf: Elf, code: range) -> bytes:
    if len(code) > MAX_DERIVED_BYTES:
        raise FormatError(f"it has no unwind information, and more than {MAX_DERIVED_BYTES >> 20} MiB of code")
    return elf.read(elf.offset_of(code.start) or 0, len(code))


def _code(elf: Elf) -> range:
    segment = next((each for each in elf.segments if each.executable), None)
    if segment is None:
        return range(0)
    loaded, text = range(segment.address, segment.address + segment.file_size), elf.section(".text")
    if text and (home := elf.segment_at(text.address)) and home.executable:
        return range(text.address, min(text.address + text.size, home.address + home.file_size))
    return loaded
