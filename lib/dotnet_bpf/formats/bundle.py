"""Single-file applications: an ELF host with the assemblies appended to it."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.source import Source
from dotnet_bpf.formats.window import Window, read_exactly

MAX_HOST_BYTES = 64 << 20
MAX_MANIFEST_BYTES = 4 << 20
MAX_INFLATED_BYTES = 256 << 20

_MARKER = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
_CHUNK = 1 << 20


class BundledFile(NamedTuple):
    path: str  # relative to the application's folder
    offset: int
    size: int
    compressed_size: int  # 0 if it is stored as it is

    def open(self, bundle: Source) -> Source:
        if not self.compressed_size:
            return Window(bundle, self.offset, self.size)
        return inflate(read_exactly(bundle, self.offset, self.compressed_size, self.path), self.size)


def bundled_files(source: Source) -> list[BundledFile]:
    """What a single-file application holds; nothing for any other file."""
    offset = _manifest_offset(source)
    if not offset:
        return []
    manifest = BlobReader(source[offset : offset + MAX_MANIFEST_BYTES])
    major, count = struct.unpack("<I4xI", manifest.take(12))
    _read_text(manifest)
    manifest.take(40 if major >= 2 else 0)
    files = []
    for _ in range(count):
        start, size = struct.unpack("<QQ", manifest.take(16))
        compressed_size = int.from_bytes(manifest.take(8 if major >= 6 else 0), "little")
        manifest.byte()
        files.append(BundledFile(_read_text(manifest), start, size, compressed_size))
    return files


def inflate(data: bytes, size: int) -> bytes:
    """Raw deflate, whose result must have this size."""
    if not 0 < size <= MAX_INFLATED_BYTES:
        raise FormatError(f"a compressed part is empty, or larger than {MAX_INFLATED_BYTES >> 20} MiB")
    try:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size)
    except zlib.error as error:
        raise FormatError(f"a compressed part is damaged ({error})") from None
    if len(inflated) != size:
        raise FormatError("a compressed part is cut short")
    return inflated


def _manifest_offset(source: Source) -> int:
    header = source[:64]
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return 0
    table, entry_size, count = struct.unpack("<40xQ10xHH2x", header)
    host_end = table + entry_size * count
    # An ordinary ELF file ends with its section table, and so is not searched.
    if host_end >= len(source) or host_end > MAX_HOST_BYTES:
        return 0
    for end in range(host_end, 0, -_CHUNK):  # the marker is in the data, near the end
        chunk = source[max(0, end - _CHUNK - 8) : end + len(_MARKER)]
        at = chunk.find(_MARKER, 8)
        if at >= 0:
            return int.from_bytes(chunk[at - 8 : at], "little")
    return 0


def _read_text(manifest: BlobReader) -> str:
    size = manifest.byte()
    if size & 0x80:
        size = size & 0x7F | manifest.byte() << 7
    return manifest.take(size).decode(errors="replace")
