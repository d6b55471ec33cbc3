"""Reading large JSON files. A parsed value takes many times the bytes of its text, so values are counted first."""

from __future__ import annotations

import io
from typing import BinaryIO

from dotnet_bpf.errors import FormatError

MAX_BYTES = 512 << 20  # after gunzip
MAX_CONTAINERS = 12_000_000
MAX_VALUES = 48_000_000
_CHUNK_BYTES = 1 << 20


def read_bounded(file: BinaryIO | io.BufferedIOBase) -> bytes:
    """All of a file, which is refused as soon as it shows to be too large."""
    content, containers, values = io.BytesIO(), 0, 0
    while chunk := file.read(_CHUNK_BYTES):
        content.write(chunk)
        containers += chunk.count(b"{") + chunk.count(b"[")
        values += chunk.count(b",")
        if content.tell() > MAX_BYTES:
            raise FormatError(f"it is larger than {MAX_BYTES >> 20} MiB. Record a shorter trace.")
        if containers > MAX_CONTAINERS or values > MAX_VALUES:
            raise FormatError(
                f"it holds more than {MAX_CONTAINERS:,} objects or {MAX_VALUES:,} values. Record a shorter trace."
            )
    return content.getvalue()
