"""The one interface through which a target's memory is read, and its implementation for a live process."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import struct
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from dotnet_bpf.errors import FormatError

_MAX_READ = 256 << 20
_PAGE_BITS = 12
_SMALL_READ = _PAGE = 1 << _PAGE_BITS
_BATCH, _READS_A_PAGE = 2048, 4  # pieces; and how many of them cost as much as a page
_MAX_VECTORS = 1024  # IOV_MAX
_ADDRESS_LIMIT = 1 << 63
_IOVEC = struct.Struct("PN")
_MAX_STRING_BYTES = 1024


class Member(NamedTuple):
    """One integer in a native structure."""

    offset: int
    code: str = "Q"  # its type, as `struct` has it
    described_as: str = ""  # its name in the runtime's own descriptor


class Memory(ABC):
    """A target's memory. A read raises FormatError if the bytes are not there, unless it says otherwise."""

    @abstractmethod
    def read_some(self, address: int, size: int) -> bytes:
        """The bytes at `address`, up to the first that cannot be read."""

    def read_many(self, addresses: Sequence[int], size: int) -> bytes:
        """`size` bytes from each address, in a row. What cannot be read is zero."""
        return b"".join(self.read_some(address, size).ljust(size, b"\0") for address in addresses)

    def read_into(self, address: int, buffer: memoryview) -> int:
        """Fills the buffer, up to the first byte that cannot be read. Gives how many were."""
        data = self.read_some(address, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) != size:
            raise FormatError(f"the runtime's memory at {address:#x} cannot be read")
        return data

    def number(self, address: int, size: int) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def pointer(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def word(self, address: int) -> int:
        """Like `pointer`, but 0 if it cannot be read."""
        data = self.read_some(address, 8)
        return int.from_bytes(data, "little") if len(data) == 8 else 0

    def follow(self, address: int, offsets: Iterable[int]) -> int:
        """Where a chain of pointers ends, each at its offset from the one before. It is 0 if one cannot be read."""
        for offset in offsets:
            address = address and self.word(address + offset)
        return address

    def words(self, address: int, count: int) -> tuple[int, ...]:
        """As many as can be read."""
        data = self.read_some(address, 8 * count)
        return struct.unpack_from(f"<{len(data) // 8}Q", data)

    def array(self, address: int, count: int, code: str = "Q") -> tuple[int, ...]:
        return struct.unpack(f"<{count}{code}", self.read(address, count * struct.calcsize(code)))

    def pointers(self, addresses: Sequence[int]) -> list[int]:
        """The word at each address, or 0."""
        return memoryview(self.read_many(addresses, 8)).cast("Q").tolist()

    def string(self, address: int) -> str:
        """A C string, in UTF-8."""
        return self.read_some(address, _MAX_STRING_BYTES).partition(b"\0")[0].decode(errors="replace")

    def member(self, structure: int, member: Member) -> int:
        return self.members(structure, member)[0]

    def members(self, structure: int, *members: Member) -> tuple[int, ...]:
        """Several members of one structure, in one read."""
        start, record, reorder = _record_of(members)
        values = record.unpack(self.read(structure + start, record.size))
        return reorder(values) if reorder else values

    def members_of_each(self, structures: Sequence[int], *members: Member) -> list[tuple[int, ...]]:
        """The same members of many structures, in one batch. One that cannot be read gives zeros."""
        start, record, reorder = _record_of(members)
        rows = record.iter_unpack(
            self.read_many([each + start for each in structures] if start else structures, record.size)
        )
        return list(map(reorder, rows) if reorder else rows)

    def scan(self, address: int, size: int, *members: Member) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The members as they would be at each word of a stretch, to find a structure by its shape."""
        start, record, reorder = _record_of(members)
        data = self.read_some(address, size)
        for at in range(0, len(data) - start - record.size + 1, 8):
            values = record.unpack_from(data, at + start)
            yield address + at, reorder(values) if reorder else values


@functools.cache
def _record_of(members: tuple[Member, ...]) -> tuple[int, struct.Struct, Callable[[Any], tuple[int, ...]] | None]:
    """Where the members begin, the record that spans them, and how to put its values in the members' order."""
    ordered = sorted(members)
    layout, end = "<", ordered[0].offset
    for offset, code, _ in ordered:
        layout += f"{offset - end}x{code}"
        end = offset + struct.calcsize(code)
    reorder = None if tuple(ordered) == members else itemgetter(*map(ordered.index, members))
    return ordered[0].offset, struct.Struct(layout), reorder


def _address_of(buffer: memoryview | bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


class _Scratch(threading.local):
    """A thread's buffer for small reads. A method's name takes a dozen, and new buffers would double their cost."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_SMALL_READ))
        self.address = _address_of(self.buffer)
        self.pages: dict[tuple[int, int], bytes] | None = None  # by pid and address; see `reading_pages_once`


_SCRATCH = _Scratch()


@contextlib.contextmanager
def reading_pages_once() -> Iterator[None]:
    """In this brief block, the thread's small reads come from copies of whole pages.

    Each call to the kernel takes the target's mmap lock, which its JIT needs too, so a long listing should make few.
    """
    outer, _SCRATCH.pages = _SCRATCH.pages, {}
    try:
        yield
    finally:
        _SCRATCH.pages = outer


class LiveMemory(Memory):
    """A live process's memory. /proc/PID/mem is not used: it faults reserved pages in, so the target would grow."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    @property
    def is_permitted(self) -> bool:
        """Whether we may read it. The kernel checks that before the address, and Yama may refuse even our own user."""
        ctypes.set_errno(0)
        self._read(1, 1)
        return ctypes.get_errno() != errno.EPERM

    def read_some(self, address: int, size: int) -> bytes:
        pages, offset = _SCRATCH.pages, address % _PAGE
        if pages is None or not 0 < size <= _PAGE - offset:
            return self._read(address, size)
        page = pages.get((self._pid, address - offset))
        if page is None:
            page = pages[self._pid, address - offset] = self._read(address - offset, _PAGE)
        return page[offset : offset + size]

    def read_many(self, addresses: Sequence[int], size: int) -> bytes:
        if len(addresses) > _BATCH:
            return b"".join(
                self.read_many(addresses[at : at + _BATCH], size) for at in range(0, len(addresses), _BATCH)
            )
        pages = {address >> _PAGE_BITS for address in addresses}
        if len(pages) <= 1 and len(addresses) <= _READS_A_PAGE:
            return super().read_many(addresses, size)
        if size > _PAGE or len(addresses) < _READS_A_PAGE * len(pages):
            return bytes(self._gather(addresses, size))
        # The kernel's cost is for each piece, so neighbours are cut from copies of their pages.
        pages.update([address + size - 1 >> _PAGE_BITS for address in addresses])
        starts = [page << _PAGE_BITS for page in sorted(pages)]
        copies = self._gather(starts, _PAGE)
        shifts = {start >> _PAGE_BITS: _PAGE * index - start for index, start in enumerate(starts)}
        return b"".join([copies[(at := it + shifts[it >> _PAGE_BITS]) : at + size] for it in addresses])

    def _gather(self, addresses: Sequence[int], size: int) -> bytearray:
        buffer = bytearray(size * len(addresses))
        vectors = array("Q", [size]) * (2 * len(addresses))
        vectors[::2] = array("Q", [address if 0 < address < _ADDRESS_LIMIT else 0 for address in addresses])
        base, done, most = _address_of(buffer), 0, _MAX_VECTORS
        while done < len(addresses):
            if not vectors[2 * done]:
                done += 1
                continue
            count = min(most, len(addresses) - done)
            ours, theirs = _IOVEC.pack(base + done * size, count * size), vectors[2 * done : 2 * (done + count)]
            read = _process_vm_readv()(self._pid, ours, 1, theirs.tobytes(), count, 0)
            if read < 0 and ctypes.get_errno() != errno.EFAULT:
                break
            # The kernel copies the whole list, and stops at the first piece that fails.
            done += (step := min(count, max(0, read) // size + 1))
            most = min(_MAX_VECTORS, 8 * step)
        return buffer

    def read_into(self, address: int, buffer: memoryview) -> int:
        return self._copy(address, _address_of(buffer), len(buffer))

    def _read(self, address: int, size: int) -> bytes:
        if not (0 < size <= _MAX_READ and 0 < address < _ADDRESS_LIMIT):
            return b""
        if size <= _SMALL_READ:
            return bytes(_SCRATCH.buffer[: self._copy(address, _SCRATCH.address, size)])
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.read_into(address, buffer)])

    def _copy(self, address: int, into: int, size: int) -> int:
        read = _process_vm_readv(is_brief=size <= _SMALL_READ)
        return max(0, read(self._pid, _IOVEC.pack(into, size), 1, _IOVEC.pack(address, size), 1, 0))


@functools.cache
def _process_vm_readv(*, is_brief: bool = False) -> Callable[[int, bytes, int, bytes, int, int], int]:
    """A brief call keeps the interpreter's lock, since getting that back from a busy thread takes milliseconds."""
    function = (ctypes.PyDLL if is_brief else ctypes.CDLL)(None, use_errno=True).process_vm_readv
    vectors = (ctypes.c_char_p, ctypes.c_ulong)
    function.argtypes = (ctypes.c_int, *vectors, *vectors, ctypes.c_ulong)
    function.restype = ctypes.c_ssize_t
    return function
