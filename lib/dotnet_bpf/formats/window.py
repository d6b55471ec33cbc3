"""Parts of a source, for formats that hold other formats."""

from __future__ import annotations

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.source import Source

MAX_PART_BYTES = 256 << 20


class Window:
    """A source that is a span of another."""

    def __init__(self, source: Source, offset: int, size: int) -> None:
        self._source = source
        self._offset = offset
        self._size = max(0, min(size, len(source) - offset))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        return read_exactly(self._source, self._offset + start, stop - start, "a part") if stop > start else b""


def read_exactly(source: Source, offset: int, size: int, what: str) -> bytes:
    if size > MAX_PART_BYTES:
        raise FormatError(f"{what} is larger than {MAX_PART_BYTES >> 20} MiB")
    data = source[offset : offset + size] if 0 <= offset <= len(source) - size else b""
    if len(data) != size:
        raise FormatError(f"{what} lies past the file's end")
    return data
