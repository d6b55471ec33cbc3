"""NetTrace, versions 4 and 5: the stream that EventPipe writes."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Container
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.leb128 import EndlessNumber, read_unsigned

MAX_BLOCK_BYTES = 16 << 20  # the runtime writes blocks of 100 KB
MAX_EVENT_TYPES = 1 << 16
MAX_STACKS = 1 << 20  # between two sequence points
MAX_THREADS = 1 << 20

_MAGIC = b"Nettrace\x14\0\0\0!FastSerialization.1"
_END_OF_STREAM, _END_OF_OBJECT = 1, 6
_OBJECT = struct.Struct("<3s4xII")  # tags, least reader version, length of the name
_TRACE = struct.Struct("<16sqqiI8x")  # the date, its tick, ticks a second, pointer size, pid
_NEWER_MAGIC = b"Nettrace\0\0\0\0"  # from version 6 on, and then the version
_MAX_NAME_BYTES = 64
_NEWEST_VERSION = 5
_U32, _U64 = (1 << 32) - 1, (1 << 64) - 1


class TraceEvent(NamedTuple):
    provider: str
    id: int
    version: int
    thread: int  # as the target numbers it
    time_ns: int  # CLOCK_MONOTONIC
    stack: tuple[int, ...]  # managed frames, leaf first
    payload: bytes


class NetTraceReader:
    """A parser that takes the stream in pieces of any size. Events of different threads are not in time order."""

    def __init__(
        self, on_event: Callable[[TraceEvent], None], wanted: Container[tuple[str, int]] | None = None
    ) -> None:
        """`wanted` holds (provider, id) pairs; other events are skipped cheaply."""
        self.lost = 0  # events that the runtime dropped
        self.finished = False  # the stream's end mark was read
        self.start_ns: int | None = None
        self.start_unix_ns = self.pid = 0
        self._on_event = on_event
        self._wanted = wanted
        self._pending = b""
        self._position = 0  # of `_pending` in the stream
        self._ticks_a_second = 10**9
        self._types: dict[int, tuple[str, int, int] | None] = {}
        self._stacks: dict[int, tuple[int, ...]] = {}
        self._sequences: dict[int, int] = {}

    def feed(self, data: bytes) -> None:
        data, at = self._pending + data, 0
        try:
            while not self.finished and (end := self._read_object(data, at)) is not None:
                at = end
        except EndlessNumber:
            raise FormatError("a number in the event stream has no end") from None
        except (IndexError, struct.error):
            raise FormatError("a block of the event stream is cut short") from None
        self._pending = b"" if self.finished else data[at:]
        self._position += at

    def _read_object(self, data: bytes, at: int) -> int | None:
        """Where the object ends, or None if it has not all arrived."""
        if self._position + at == 0:
            if data.startswith(_NEWER_MAGIC):
                raise _too_new(int.from_bytes(data[len(_NEWER_MAGIC) :][:4], "little"))
            if not _MAGIC.startswith(data[: len(_MAGIC)]):
                raise FormatError("the event stream is not NetTrace of version 4 or 5")
            return len(_MAGIC) if len(data) >= len(_MAGIC) else None
        if at < len(data) and data[at] == _END_OF_STREAM:
            self.finished = True
            return at + 1
        if len(data) < at + _OBJECT.size:
            return None
        tags, reader_version, name_length = _OBJECT.unpack_from(data, at)
        if tags != b"\5\5\1" or name_length > _MAX_NAME_BYTES:
            raise FormatError("the event stream has a damaged object header")
        if reader_version > _NEWEST_VERSION:
            raise _too_new(reader_version)
        start = at + _OBJECT.size + name_length + 1
        if len(data) < start + 4:
            return None
        name, size = data[at + _OBJECT.size : start - 1], _TRACE.size
        if name != b"Trace":
            size = int.from_bytes(data[start : start + 4], "little")
            start += 4 + -(self._position + start) % 4
        if size > MAX_BLOCK_BYTES:
            raise FormatError(f"a block of the event stream has {size} bytes, and the limit is {MAX_BLOCK_BYTES}")
        if len(data) <= start + size:
            return None
        if data[start + size] != _END_OF_OBJECT:
            raise FormatError("a block of the event stream has the wrong size")
        self._read_block(name, data[start : start + size])
        return int(start + size + 1)

    def _read_block(self, name: bytes, block: bytes) -> None:
        if name in (b"EventBlock", b"MetadataBlock"):
            self._read_records(block)
        elif name == b"StackBlock":
            self._read_stacks(block)
        elif name == b"SPBlock":
            self._read_sequence_point(block)
        elif name == b"Trace":
            date, start, self._ticks_a_second, pointer_size, self.pid = _TRACE.unpack(block)
            if self._ticks_a_second <= 0 or pointer_size != 8:
                raise FormatError("the event stream is not that of a 64-bit process")
            self.start_ns, self.start_unix_ns = start * 10**9 // self._ticks_a_second, _unix_ns(date)
        if len(self._types) > MAX_EVENT_TYPES or len(self._stacks) > MAX_STACKS or len(self._sequences) > MAX_THREADS:
            raise FormatError("the event stream defines too many event types, stacks or threads")

    def _read_records(self, block: bytes) -> None:
        """The hot loop. A record holds only the fields that differ from the record before it."""
        at, block_flags = struct.unpack_from("<HH", block)
        if not block_flags & 1:
            raise FormatError("the event stream has uncompressed headers, which no runtime writes")
        type_id = sequence = writer = thread = stack_id = ticks = size = 0
        types, sequences, end = self._types, self._sequences, len(block)
        while at < end:
            flags = block[at]
            at += 1
            if flags & 0x01:
                type_id, at = read_unsigned(block, at)
            if flags & 0x02:
                step, at = read_unsigned(block, at)
                sequence += step
                writer, at = read_unsigned(block, at)
                _, at = read_unsigned(block, at)  # the CPU
            if flags & 0x04:
                thread, at = read_unsigned(block, at)
            if flags & 0x08:
                stack_id, at = read_unsigned(block, at)
            step, at = read_unsigned(block, at)
            ticks = (ticks + step) & _U64
            if flags & 0x30:
                at += 32 if flags & 0x30 == 0x30 else 16  # activity ids
            if flags & 0x80:
                size, at = read_unsigned(block, at)
            at += size
            if at > end:
                raise FormatError("an event runs past the end of its block")
            if not type_id:
                self._define_type(block[at - size : at])
                continue
            sequence = (sequence + 1) & _U32
            self.lost += max(0, sequence - sequences.get(writer, 0) - 1)
            sequences[writer] = sequence
            if kind := types.get(type_id):
                time_ns = ticks * 10**9 // self._ticks_a_second
                self._on_event(
                    TraceEvent(*kind, thread, time_ns, self._stacks.get(stack_id, ()), block[at - size : at])
                )

    def _define_type(self, payload: bytes) -> None:
        provider, at = read_string(payload, 4)
        (event_id,) = struct.unpack_from("<I", payload, at)
        _, at = read_string(payload, at + 4)
        (version,) = struct.unpack_from("<I", payload, at + 8)
        wanted = self._wanted is None or (provider, event_id) in self._wanted
        kind = (provider[: 4 * _MAX_NAME_BYTES], event_id, version)
        self._types[int.from_bytes(payload[:4], "little")] = kind if wanted else None

    def _read_stacks(self, block: bytes) -> None:
        first, count = struct.unpack_from("<II", block)
        at = 8
        for stack_id in range(first, first + count):
            (size,) = struct.unpack_from("<I", block, at)
            self._stacks[stack_id] = struct.unpack_from(f"<{size // 8}Q", block, at + 4)
            at += 4 + size

    def _read_sequence_point(self, block: bytes) -> None:
        """A sequence point tells how many events each thread has tried to write."""
        (count,) = struct.unpack_from("<I", block, 8)
        for thread, sequence in struct.iter_unpack("<QI", block[12 : 12 + 12 * count]):
            seen = self._sequences.get(thread, 0)
            self.lost += max(0, sequence - seen)
            self._sequences[thread] = max(sequence, seen)
        self._stacks.clear()


def read_string(payload: bytes, at: int) -> tuple[str, int]:
    """A NUL-terminated UTF-16 string, and the offset after it."""
    end = payload.find(b"\0\0", at)
    while end >= 0 and (end - at) % 2:
        end = payload.find(b"\0\0", end + 1)
    if end < 0:
        raise FormatError("a string in an event has no end")
    return payload[at:end].decode("utf-16-le", "replace"), end + 2


def _too_new(version: int) -> FormatError:
    return FormatError(
        f"the event stream is NetTrace of version {version}, and this release reads versions 4 and 5. "
        "Open such a file in PerfView, or record with `dotnet-trace collect` or dotnet-profile instead"
    )


def _unix_ns(date: bytes) -> int:
    """From a SYSTEMTIME in UTC. It is 0 for one that makes no sense."""
    from datetime import datetime, timezone

    year, month, _, day, hour, minute, second, milliseconds = struct.unpack("<8H", date)
    with contextlib.suppress(ValueError):
        seconds = int(datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp())
        if 0 < seconds < 1 << 32:
            return int(seconds * 10**9 + milliseconds * 10**6)
    return 0
