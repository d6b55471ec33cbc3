"""The .gcdump files of dotnet-gcdump and PerfView: a graph of objects, in PerfView's FastSerialization."""

from __future__ import annotations

import contextlib
import re
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.errors import FormatError

MAX_BYTES = 1 << 30  # dotnet-gcdump stops at 10 million objects, which take about a quarter of this
MAX_TYPES = 1 << 21

_MAGIC = b"\x14\0\0\0!FastSerialization.1"
_VERSIONS = range(9, 11)
_NULL, _REFERENCE, _BEGIN, _END, _BYTE = 1, 2, 4, 6, 8  # tags
_MAX_NUMBER_BYTES = 5
_BATCH = 1 << 20


class NodeType(NamedTuple):
    name: str
    size: int  # of the nodes that do not state their own
    module: str


class GcDump(NamedTuple):
    """Nodes are numbered from 0. Most are objects; the root, and those that group its children, have no size."""

    node_types: list[NodeType]
    types: NDArray[np.int32]  # by node
    sizes: NDArray[np.int32]  # by node
    degrees: NDArray[np.int32]  # by node
    targets: NDArray[np.int32]  # each node's children, one node after another
    root: int
    count_multiplier: float  # above 1 if only a sample of the objects was kept
    process: str
    pid: int


def is_gcdump(head: bytes) -> bool:
    return head.startswith(_MAGIC) and b"GCHeapDump" in head[:128]


def read_gcdump(file: BinaryIO) -> GcDump:
    cursor = _Cursor(_read_bounded(file))
    cursor.take(len(_MAGIC))
    version, oldest_reader = cursor.begin_object()
    if version < _VERSIONS.start or oldest_reader >= _VERSIONS.stop:
        raise FormatError(f"it is a .gcdump of version {version}, and this release reads versions 9 and 10")
    if cursor.begin_object()[1] > 0:
        raise FormatError("it is a .gcdump whose type names are in PDB files, as for .NET Native. Open it in PerfView")
    total_size, root = cursor.unpack("<qi")
    node_types = [NodeType(cursor.text(), cursor.int32(), cursor.text()) for _ in range(cursor.count(MAX_TYPES))]
    offsets = np.frombuffer(cursor.take(4 * cursor.count()), "<u4")
    descriptions = np.frombuffer(cursor.take(cursor.count()), np.uint8)
    cursor.take(8 * cursor.count())  # the addresses
    if cursor.next_is(_BYTE):
        cursor.take(1)  # whether the process had 64 bits
    _require(cursor.next_is(_END), "its graph has no end")
    (count_multiplier,) = cursor.unpack("<xf4x")
    _require(0 <= root < len(offsets), "it has no root")
    types, sizes, degrees, targets = _read_nodes(offsets, descriptions, node_types)
    _require(sizes.sum(dtype=np.int64) == total_size, "its objects do not add up to the size in its header")
    return GcDump(node_types, types, sizes, degrees, targets, root, count_multiplier, *_read_process(cursor))


def _read_bounded(file: BinaryIO) -> bytearray:
    data = bytearray()
    while chunk := file.read(_BATCH):
        data += chunk
        if len(data) > MAX_BYTES:
            raise FormatError(f"it is larger than {MAX_BYTES >> 20} MiB, the limit for a .gcdump")
    return data


def _read_nodes(
    offsets: NDArray[Any], descriptions: NDArray[np.uint8], node_types: list[NodeType]
) -> tuple[NDArray[np.int32], ...]:
    """A node reads: its type, doubled, plus 1 if a size follows; its number of children; their distances from it."""
    starts, numbers = _read_numbers(descriptions)

    def at(places: NDArray[Any]) -> NDArray[np.int32]:
        _require(places.max() < len(numbers), "an object is cut short")
        return np.take(numbers, places)

    first = np.searchsorted(starts, offsets)
    heads = at(first)
    _require((starts[first] == offsets).all(), "an object begins in the middle of a number")
    types, has_size = heads >> 1, heads & 1
    _require(types.min() >= 0 and types.max() < len(node_types), "an object has an unknown type")
    sizes = np.where(has_size, at(first + 1), np.array([each.size for each in node_types], np.int32)[types])
    children = first + 2 + has_size
    degrees = at(children - 1)
    _require(min(sizes.min(), degrees.min()) >= 0, "an object has a negative size")
    # Nodes that shared their children would make a small file take any amount of memory.
    references = int(degrees.sum(dtype=np.int64))
    _require(references <= len(numbers) and (children + degrees).max() <= len(numbers), "its references overlap")
    places = np.repeat((children - np.cumsum(degrees) + degrees).astype(np.int32), degrees)
    places += np.arange(references, dtype=np.int32)
    targets = numbers[places] + np.repeat(np.arange(len(offsets), dtype=np.int32), degrees)
    _require(not references or 0 <= targets.min() <= targets.max() < len(offsets), "a reference leads to no object")
    return types, sizes, degrees, targets


def _read_numbers(data: NDArray[np.uint8]) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
    """Where each number begins, and its value. It is signed and big-endian, in groups of 7 bits."""
    _require(len(data) and data[-1] < 0x80, "an object is cut short")
    all_starts, all_values, begin = [], [], 0
    while begin < len(data):
        ends = np.flatnonzero(data[begin : begin + _BATCH] < 0x80) + begin
        starts = np.concatenate(([begin], ends[:-1] + 1))
        _require(len(ends) and (ends - starts).max() < _MAX_NUMBER_BYTES, "a number has no end")
        values = data[starts].astype(np.int32) << 25 >> 25
        for step in range(1, _MAX_NUMBER_BYTES):
            longer = np.flatnonzero(ends - starts >= step)
            values[longer] = values[longer] << 7 | data[starts[longer] + step] & 0x7F
        all_starts.append(starts.astype(np.uint32))
        all_values.append(values)
        begin = int(ends[-1]) + 1
    return np.concatenate(all_starts), np.concatenate(all_values)


def _read_process(cursor: _Cursor) -> tuple[str, int]:
    """The name and the id. Only PerfView states them, behind parts whose layout varies, so they may stay unknown."""
    with contextlib.suppress(FormatError):
        if not cursor.next_is(_NULL):  # the JavaScript heap
            cursor.begin_object()
            _require(cursor.next_is(_END), "")
        if not cursor.next_is(_NULL):
            _skip_segments(cursor)
        cursor.text()  # the log
        cursor.take(8)  # the time, in a zone that is not stated
        cursor.text()  # the machine
        return cursor.text(), max(0, cursor.int32())
    return "", 0


def _skip_segments(cursor: _Cursor) -> None:
    cursor.begin_object()
    cursor.take(8)
    version = 0
    for _ in range(cursor.count(_BATCH)):
        version = max(version, cursor.begin_object()[0])
        cursor.take(56 if version else 48)
        _require(cursor.next_is(_END), "")
    _require(cursor.next_is(_END), "")


class _Cursor:
    """A position in the file's bytes."""

    def __init__(self, data: bytearray) -> None:
        self._data = memoryview(data)
        self._at = 0

    def take(self, size: int) -> memoryview:
        _require(size <= len(self._data) - self._at, "it is cut short")
        self._at += size
        return self._data[self._at - size : self._at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def int32(self) -> int:
        return int(self.unpack("<i")[0])

    def count(self, most: int = MAX_BYTES) -> int:
        count = self.int32()
        _require(0 <= count <= most, "a count is out of range")
        return count

    def text(self) -> str:
        """Its length counts UTF-16 units, and each unit is then encoded as UTF-8 by itself."""
        units = self.int32()
        _require(units >= -1, "a name has a negative length")
        pieces = []
        while units > 0:
            pieces.append(piece := bytes(self.take(units)))
            units = 0 if piece.isascii() else sum(2 if byte >= 0xE0 else 1 for byte in piece if byte >= 0xC0)
        try:
            halves = b"".join(pieces).decode("utf-8", "surrogatepass")
        except UnicodeError:
            raise _damaged("a name is not text") from None
        if re.search("[\ud800-\udfff]", halves):
            return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        return halves

    def next_is(self, tag: int) -> bool:
        """Takes the tag if it is there."""
        found = self._at < len(self._data) and self._data[self._at] == tag
        self._at += found
        return found

    def begin_object(self) -> tuple[int, int]:
        """Its type's version, and that of the oldest reader that can read it. Both are 0 if the type came before."""
        _require(self.next_is(_BEGIN), "a part has no beginning")
        if self.next_is(_REFERENCE):
            self.take(4)
            return 0, 0
        _require(self.next_is(_BEGIN) and self.next_is(_NULL), "a part has no type")
        version, oldest_reader = self.unpack("<ii")
        self.text()
        _require(self.next_is(_END), "a type has no end")
        return version, oldest_reader


def _damaged(problem: str) -> FormatError:
    return FormatError(f"the .gcdump is damaged ({problem})")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise _damaged(problem)
