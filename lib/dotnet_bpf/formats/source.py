"""Random access to bytes that need not be in memory."""

from __future__ import annotations

import os
from typing import Protocol


class Source(Protocol):
    """What the readers of large files take. `bytes` is one. A slice past the end is short, as with `bytes`."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


class FileSource:
    """A window on an open file, which the caller keeps open.

    It reads rather than maps, because a mapped file that its owner truncates would kill us with SIGBUS.
    """

    def __init__(self, descriptor: int, offset: int = 0, size: int | None = None) -> None:
        self._descriptor = descriptor
        self._offset = offset
        available = max(0, os.fstat(descriptor).st_size - offset)
        self._size = available if size is None else min(size, available)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        return os.pread(self._descriptor, stop - start, self._offset + start) if stop > start else b""


def file_identity(descriptor: int) -> str:
    """A cache key that changes when the file does."""
    status = os.fstat(descriptor)
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
