"""BPF maps and rings as plain tuples and bytes. bcc's own wrappers cost a system call and an object for each entry."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from typing import Any

from dotnet_bpf.errors import Error

Fields = tuple[Any, ...]

_BATCH_ENTRIES = 4096
_MAX_RECORDS_A_READ = 20_000  # or a ring that fills faster than we read would hold us for ever


class Table:
    """Keys and values are tuples of their fields."""

    def __init__(self, lib: Any, descriptor: int, key: str, value: str) -> None:
        self._lib = lib
        self.descriptor = descriptor
        self.key = struct.Struct(f"<{key}")
        self.value = struct.Struct(f"<{value}")

    def get(self, key: Fields) -> Fields | None:
        value = ctypes.create_string_buffer(self.value.size)
        missing = self._lib.bpf_lookup_elem(self.descriptor, self.key.pack(*key), value) < 0
        return None if missing else self.value.unpack(value)

    def set(self, key: Fields, value: Fields) -> bool:
        """False if the table is full."""
        return bool(self._lib.bpf_update_elem(self.descriptor, self.key.pack(*key), self.value.pack(*value), 0) >= 0)

    def delete(self, key: Fields) -> None:
        self._lib.bpf_delete_elem(self.descriptor, self.key.pack(*key))

    def delete_all(self, keys: Iterable[Fields]) -> None:
        """Of a hash table."""
        packed = ctypes.create_string_buffer(b"".join(self.key.pack(*key) for key in keys))
        done, total = 0, (len(packed) - 1) // self.key.size
        while done < total:
            count = ctypes.c_uint32(total - done)
            self._lib.bpf_delete_batch(self.descriptor, ctypes.byref(packed, done * self.key.size), ctypes.byref(count))
            done += count.value + 1  # the kernel stops at a key that is already gone

    def items(self) -> list[tuple[Fields, Fields]]:
        """Of a hash table or an array."""
        keys = ctypes.create_string_buffer(self.key.size * _BATCH_ENTRIES)
        values = ctypes.create_string_buffer(self.value.size * _BATCH_ENTRIES)
        position, resume_at = ctypes.c_uint32(), None
        found: list[tuple[Fields, Fields]] = []
        while True:
            count = ctypes.c_uint32(_BATCH_ENTRIES)
            arguments = resume_at, ctypes.byref(position), keys, values, ctypes.byref(count)
            last = self._lib.bpf_lookup_batch(self.descriptor, *arguments) < 0
            if last and ctypes.get_errno() != errno.ENOENT:
                raise Error(f"cannot read a BPF table: {os.strerror(ctypes.get_errno())}.")
            found += zip(
                self.key.iter_unpack(memoryview(keys)[: count.value * self.key.size]),
                self.value.iter_unpack(memoryview(values)[: count.value * self.value.size]),
                strict=True,
            )
            if last:
                return found
            resume_at = ctypes.byref(position)


class Ring:
    """The reading end of a ring buffer. Its descriptor is readable while records wait."""

    def __init__(self, lib: Any, descriptor: int) -> None:
        self._lib = lib
        self._descriptor = descriptor
        self._records: list[bytes] = []
        callback_type = lib.bpf_new_ringbuf.argtypes[1]
        self._callback = callback_type(self._take)
        self._reader = lib.bpf_new_ringbuf(descriptor, self._callback, None)
        if not self._reader:
            raise Error(f"cannot open a BPF ring buffer: {os.strerror(ctypes.get_errno())}.")

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[bytes]:
        """Some of the records that wait; none only if the ring is empty."""
        self._lib.bpf_consume_ringbuf(self._reader)
        records, self._records = self._records, []
        return records

    def close(self) -> None:
        self._lib.bpf_free_ringbuf(self._reader)

    def _take(self, _context: object, data: int, size: int) -> int:
        self._records.append(ctypes.string_at(data, size))
        return -1 if len(self._records) >= _MAX_RECORDS_A_READ else 0
