"""The kernel's records of forks, execs, exits and new code mappings.

Unlike polling /proc, it misses nothing short-lived.
"""

from __future__ import annotations

import mmap
import os
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.fence import fence
from dotnet_bpf.kernel.perf_event import EventAttributes, EventFlag, EventType, online_cpus, open_event
from dotnet_bpf.model import Mapping

_DUMMY_EVENT = 9
_SAMPLE_TIME = 4
_DATA_BYTES = 256 << 10
_POSITIONS_AT = 1024  # of the head and the tail, in the ring's first page
_RECORD_LOST, _RECORD_COMM, _RECORD_EXIT, _RECORD_FORK, _RECORD_MMAP2 = 2, 3, 4, 7, 10
_LONGEST_RECORD = 4096 + 128  # it ends in a path
_COMM_BY_EXEC = 1 << 13
_HEADER = struct.Struct("<IHHII")  # type, misc, size, pid, and the tid or the parent's pid
_MMAP2 = struct.Struct("<QQQIIQQII")
_TIME_BYTES = 8
_FLAGS = (
    EventFlag.MMAP
    | EventFlag.MMAP2
    | EventFlag.COMM
    | EventFlag.COMM_EXEC
    | EventFlag.TASK
    | EventFlag.SAMPLE_ID_ALL
    | EventFlag.USE_CLOCKID
    | EventFlag.WATERMARK
)


class Forked(NamedTuple):
    time_ns: int
    pid: int
    parent: int


class Executed(NamedTuple):
    time_ns: int
    pid: int


class Exited(NamedTuple):
    time_ns: int
    pid: int


class Mapped(NamedTuple):
    time_ns: int
    pid: int
    mapping: Mapping


class Missed(NamedTuple):
    """The ring was full, so anything may have happened."""

    time_ns: int
    records: int = 0  # the kernel tells how many only with the next record that fits


ProcessEvent = Forked | Executed | Exited | Mapped | Missed


class ProcessEvents:
    """The kernel's records of forks, execs and mappings. With `urgent`, each makes a descriptor readable at once."""

    def __init__(self, *, urgent: bool) -> None:
        attributes = EventAttributes(
            type=EventType.SOFTWARE,
            config=_DUMMY_EVENT,
            sample_type=_SAMPLE_TIME,
            flags=_FLAGS,
            clockid=time.CLOCK_MONOTONIC,
            wakeup=1 if urgent else _DATA_BYTES // 4,
        )
        self._rings: dict[int, mmap.mmap] = {}
        try:
            for cpu in online_cpus():
                descriptor = open_event(attributes, cpu=cpu)
                self._rings[descriptor] = mmap.mmap(descriptor, mmap.PAGESIZE + _DATA_BYTES)
        except OSError as error:
            self.close()
            raise Error(f"cannot open a perf event ({error.strerror}).") from None

    def descriptors(self) -> list[int]:
        return list(self._rings)

    def read(self) -> list[ProcessEvent]:
        """What has happened since the last call, oldest first."""
        events = [event for ring in self._rings.values() for event in _parse(_take(ring))]
        return sorted(events, key=lambda event: event.time_ns)

    def close(self) -> None:
        while self._rings:
            descriptor, ring = self._rings.popitem()
            ring.close()
            os.close(descriptor)


def _take(ring: mmap.mmap) -> bytes:
    # The view makes each access one load or store, which the kernel cannot see half done.
    with memoryview(ring)[_POSITIONS_AT : _POSITIONS_AT + 16].cast("Q") as positions:
        head, tail = positions
        fence()
        start = mmap.PAGESIZE + tail % _DATA_BYTES
        data = ring[start : start + head - tail]
        data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
        fence()
        positions[1] = head
    return data


def _parse(data: bytes) -> Iterator[ProcessEvent]:
    at = 0
    while at < len(data):
        kind, misc, size, pid, parent = _HEADER.unpack_from(data, at)
        body = data[at + _HEADER.size : at + size - _TIME_BYTES]
        at += size
        time_ns = int.from_bytes(data[at - _TIME_BYTES : at], "little")
        if not pid and kind != _RECORD_LOST:
            continue  # it is outside our PID namespace
        if kind == _RECORD_MMAP2:
            yield Mapped(time_ns, pid, _mapping(body))
        elif kind == _RECORD_COMM and misc & _COMM_BY_EXEC:
            yield Executed(time_ns, pid)
        elif kind == _RECORD_FORK and pid != parent:  # else it is a new thread
            yield Forked(time_ns, pid, parent)
        elif kind == _RECORD_EXIT and pid == int.from_bytes(body[:4], "little"):  # else only a thread has ended
            yield Exited(time_ns, pid)
        elif kind == _RECORD_LOST:
            yield Missed(time_ns, int.from_bytes(body[:8], "little"))
    if len(data) > _DATA_BYTES - _LONGEST_RECORD:
        yield Missed(time.monotonic_ns())


def _mapping(body: bytes) -> Mapping:
    start, size, offset, major, minor, inode, _, protection, flags = _MMAP2.unpack_from(body)
    name = os.fsdecode(body[_MMAP2.size :].partition(b"\0")[0])
    path = name.removesuffix(" (deleted)")
    rights = zip("rwx", (mmap.PROT_READ, mmap.PROT_WRITE, mmap.PROT_EXEC), strict=True)
    permissions = "".join(letter if protection & bit else "-" for letter, bit in rights)
    permissions += "s" if flags & mmap.MAP_SHARED else "p"
    if path == "//anon":
        return Mapping(start, start + size, permissions, 0, 0, 0, "")
    return Mapping(start, start + size, permissions, offset, os.makedev(major, minor), inode, path, path != name)
