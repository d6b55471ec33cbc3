"""BPF maps, whose keys and values are tuples of their fields."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable
from ctypes import addressof
from typing import Any

from dotnet_bpf.kernel.bpf.syscall import Command, bpf, buffer

Fields = tuple[Any, ...]

_BATCH_ENTRIES = 4096
_ELEMENT = struct.Struct("<I4xQQ")  # the map, the key, the value
_BATCH = struct.Struct("<QQQQII")  # where to resume, where it stopped, the keys, the values, their count, the map


class Table:
    def __init__(self, descriptor: int, key: str, value: str) -> None:
        self.descriptor = descriptor
        self.key = struct.Struct(f"<{key}")
        self.value = struct.Struct(f"<{value}")

    def get(self, key: Fields) -> Fields | None:
        value = buffer(self.value.size)
        return self.value.unpack(value) if self._try(Command.MAP_LOOKUP, key, addressof(value)) else None

    def counter(self, index: int = 0) -> int:
        """Of an array of numbers."""
        return int((self.get((index,)) or (0,))[0])

    def set(self, key: Fields, value: Fields) -> bool:
        """False if the table is full."""
        packed = buffer(self.value.pack(*value))
        return self._try(Command.MAP_UPDATE, key, addressof(packed))

    def delete(self, key: Fields) -> None:
        self._try(Command.MAP_DELETE, key, 0)

    def delete_all(self, keys: Iterable[Fields]) -> None:
        """Of a hash table."""
        packed = buffer(b"".join(self.key.pack(*key) for key in keys))
        done, total = 0, len(packed) // self.key.size
        while done < total:
            deleted, _ = self._batch(
                Command.MAP_DELETE_BATCH, 0, 0, addressof(packed) + done * self.key.size, 0, total - done
            )
            done += deleted + 1  # the kernel stops at a key that is already gone

    def items(self) -> list[tuple[Fields, Fields]]:
        """Of a hash table or an array."""
        keys, values = buffer(self.key.size * _BATCH_ENTRIES), buffer(self.value.size * _BATCH_ENTRIES)
        position = buffer(4)
        found: list[tuple[Fields, Fields]] = []
        resume_at, more = 0, True
        while more:
            places = resume_at, addressof(position), addressof(keys), addressof(values)
            count, more = self._batch(Command.MAP_LOOKUP_BATCH, *places, _BATCH_ENTRIES)
            found += zip(
                self.key.iter_unpack(memoryview(keys)[: count * self.key.size]),
                self.value.iter_unpack(memoryview(values)[: count * self.value.size]),
                strict=True,
            )
            resume_at = addressof(position)
        return found

    def _try(self, command: Command, key: Fields, value_address: int) -> bool:
        packed = buffer(self.key.pack(*key))
        try:
            bpf(command, _ELEMENT.pack(self.descriptor, addressof(packed), value_address))
        except OSError:
            return False
        return True

    def _batch(self, command: Command, *fields: int) -> tuple[int, bool]:
        """How many entries were handled, and whether the kernel has more."""
        attributes = buffer(_BATCH.pack(*fields, self.descriptor))
        more = False
        with contextlib.suppress(FileNotFoundError):
            bpf(command, attributes)
            more = True
        return _BATCH.unpack(attributes)[4], more
