"""BPF maps."""

from __future__ import annotations

import errno
import struct
from collections.abc import Iterable
from ctypes import addressof
from enum import IntEnum, IntFlag
from typing import Generic, NamedTuple, TypeVar

from dotnet_bpf.abi.layout import RecordLayout
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.syscall import Buffer, Command, bpf, buffer, object_name

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_BATCH_ENTRIES = 4096
_ELEMENT = struct.Struct("<I4xQQ")  # the map, the key, the value
_BATCH = struct.Struct("<QQQQII")  # where to resume, where it stopped, the keys, the values, their count, the map
_FULL = (errno.E2BIG, errno.ENOSPC)
_MAX_ATTEMPTS = 100  # some kernels answer EBUSY while a program that we preempted holds the bucket


class MapType(IntEnum):
    HASH = 1
    ARRAY = 2
    LPM_TRIE = 11
    RING_BUFFER = 27


class MapFlag(IntFlag):
    NO_PREALLOC = 1
    READ_ONLY_IN_BPF = 1 << 7
    MMAPABLE = 1 << 10


class MapSpec(NamedTuple):
    """What a map is created with, in the order of the kernel's own fields."""

    kind: int
    key_size: int
    value_size: int
    capacity: int
    flags: int = 0


class MapError(Error):
    """The kernel refused an operation on a map."""


class MapFull(MapError):
    """The map has no room for another key."""


def create_map(name: str, spec: MapSpec) -> int:
    """A descriptor. Raises OSError."""
    return bpf(Command.MAP_CREATE, struct.pack("<5I8x16s", *spec, object_name(name)))


class BpfMap(Generic[_Key, _Value]):
    """A typed view of a map. A missing key is no failure; any other raises MapError."""

    def __init__(self, name: str, descriptor: int, key: RecordLayout[_Key], value: RecordLayout[_Value]) -> None:
        self.descriptor = descriptor
        self._name = name
        self._key = key
        self._value = value

    def get(self, key: _Key) -> _Value | None:
        value = buffer(self._value.size)
        return self._value.unpack(value.raw) if self._on_element(Command.MAP_LOOKUP, key, addressof(value)) else None

    def __getitem__(self, key: _Key) -> _Value:
        """For an array, in which every index has a value."""
        value = self.get(key)
        if value is None:
            raise MapError(f"the BPF map {self._name} has no entry {key}.")
        return value

    def __setitem__(self, key: _Key, value: _Value) -> None:
        """Raises MapFull."""
        packed = buffer(self._value.pack(value))
        self._on_element(Command.MAP_UPDATE, key, addressof(packed))

    def delete(self, key: _Key) -> None:
        self._on_element(Command.MAP_DELETE, key, 0)

    def delete_all(self, keys: Iterable[_Key]) -> None:
        """Deletes these keys of a hash map, in batches."""
        packed = buffer(b"".join(map(self._key.pack, keys)))
        done, total = 0, len(packed) // self._key.size
        while done < total:
            first = addressof(packed) + done * self._key.size
            deleted, _ = self._on_batch(Command.MAP_DELETE_BATCH, 0, 0, first, 0, total - done)
            done += deleted + 1  # the kernel stops at a key that is already gone

    def items(self) -> list[tuple[_Key, _Value]]:
        """All entries of a hash map or an array."""
        keys, values = buffer(self._key.size * _BATCH_ENTRIES), buffer(self._value.size * _BATCH_ENTRIES)
        position = buffer(4)
        found: list[tuple[_Key, _Value]] = []
        resume_at, more = 0, True
        while more:
            places = resume_at, addressof(position), addressof(keys), addressof(values)
            count, more = self._on_batch(Command.MAP_LOOKUP_BATCH, *places, _BATCH_ENTRIES)
            found += zip(
                self._key.unpack_all(memoryview(keys)[: count * self._key.size]),
                self._value.unpack_all(memoryview(values)[: count * self._value.size]),
                strict=True,
            )
            resume_at = addressof(position)
        return found

    def _on_element(self, command: Command, key: _Key, value_address: int) -> bool:
        packed = buffer(self._key.pack(key))
        return self._run(command, _ELEMENT.pack(self.descriptor, addressof(packed), value_address))

    def _on_batch(self, command: Command, *fields: int) -> tuple[int, bool]:
        """How many entries were handled, and whether the kernel has more."""
        attributes = buffer(_BATCH.pack(*fields, self.descriptor))
        more = self._run(command, attributes, attempts=1)  # the kernel rewrites the attributes as it goes
        return _BATCH.unpack(attributes)[4], more

    def _run(self, command: Command, attributes: bytes | Buffer, attempts: int = _MAX_ATTEMPTS) -> bool:
        """False if there is no such key."""
        try:
            bpf(command, attributes)
        except FileNotFoundError:
            return False
        except OSError as error:
            if error.errno == errno.EBUSY and attempts > 1:
                return self._run(command, attributes, attempts - 1)
            if command is Command.MAP_UPDATE and error.errno in _FULL:
                raise MapFull(f"the BPF map {self._name} is full.") from None
            raise MapError(f"cannot use the BPF map {self._name} ({command.name.lower()}): {error.strerror}.") from None
        return True
