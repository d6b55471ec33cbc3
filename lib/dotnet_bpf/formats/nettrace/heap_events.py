"""The events in which CoreCLR describes its heap. Objects and references come in batches, kept as arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.activity_events import unpack
from dotnet_bpf.formats.nettrace.reader import read_string
from dotnet_bpf.formats.type_name import readable_field

# GC, Type, GCHeapDump, GCHeapAndTypeNames, and GCHeapCollect, which forces the collection that walks the heap.
KEYWORDS = 0x1 | 0x80000 | 0x100000 | 0x1000000 | 0x800000


class HeapEvent(IntEnum):
    TYPES = 15
    ROOTS = 16
    DEPENDENTS = 17  # values that live as long as their keys, as in a ConditionalWeakTable
    OBJECTS = 18
    REFERENCES = 19
    STATICS = 38


ROWS: dict[int, np.dtype[Any]] = {
    HeapEvent.ROOTS: np.dtype([("object", "<u8"), ("kind", "u1"), ("flags", "<u4"), ("id", "<u8")]),
    HeapEvent.DEPENDENTS: np.dtype([("key", "<u8"), ("value", "<u8"), ("id", "<u8")]),
    HeapEvent.OBJECTS: np.dtype([("address", "<u8"), ("size", "<u8"), ("type", "<u8"), ("degree", "<u8")]),
    HeapEvent.REFERENCES: np.dtype([("target", "<u8"), ("field", "<u4")]),
}

_BATCH_HEAD = struct.Struct("<II2x")
_TYPE_NAME_OFFSET = 25


class Static(NamedTuple):
    slot: int  # the field's own address
    object: int
    name: str  # of the field or its property. Its class is not told.


def read_batch(event: int, payload: bytes) -> tuple[int, NDArray[Any]]:
    """A batch's number, counted from 0, and its rows."""
    index, count = unpack(_BATCH_HEAD.format, payload, 0)
    if _BATCH_HEAD.size + count * ROWS[event].itemsize > len(payload):
        raise FormatError("a heap event is cut short")
    return index, np.frombuffer(payload, ROWS[event], count, _BATCH_HEAD.size)


def read_types(payload: bytes) -> Iterator[tuple[int, str]]:
    """Each type's id, which is its MethodTable, and its name."""
    (count,), at = unpack("<I", payload, 0), 6
    for _ in range(count):
        (identity,) = unpack("<Q", payload, at)
        name, at = read_string(payload, at + _TYPE_NAME_OFFSET)
        at += 4 + 8 * unpack("<I", payload, at)[0]  # its type arguments
        yield identity, name


def read_statics(payload: bytes) -> Iterator[Static]:
    (count,), at = unpack("<I", payload, 0), 14
    for _ in range(count):
        slot, address = unpack("<QQ", payload, at)
        name, at = read_string(payload, at + 28)
        yield Static(slot, address, readable_field(name))
