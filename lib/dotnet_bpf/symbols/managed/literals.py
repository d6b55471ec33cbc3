"""The methods whose code has a given string literal."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import Table
from dotnet_bpf.model import Method
from dotnet_bpf.symbols.managed.assembly import Assembly

_LOAD_STRING, _STRING_TOKEN = 0x72, 0x70 << 24


def methods_with_literal(assembly: Assembly, text: str) -> Iterator[tuple[Method, int]]:
    """Each with the IL offset at which it loads the text. Raises FormatError."""
    characters = text.encode("utf-16-le", "surrogatepass")
    size = len(characters) + 1  # an entry ends with a flag
    prefix = bytes([size]) if size < 0x80 else struct.pack(">H", 0x8000 | size)
    offset = bytes(assembly.metadata.stream("#US")[:]).find(prefix + characters)
    if offset < 0:
        return
    instruction = struct.pack("<BI", _LOAD_STRING, _STRING_TOKEN | offset)
    for row, rva in enumerate(assembly.metadata.column(Table.METHOD_DEF, 0), 1):
        if rva and (at := assembly.pe.read(*il.read_header(assembly.pe, rva)).find(instruction)) >= 0:
            yield assembly.definitions.method(row), at
