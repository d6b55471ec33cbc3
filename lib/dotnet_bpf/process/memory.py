"""Reading another process's memory.

/proc/PID/mem is not used: it forces its way into reserved pages, and so can make the target's memory grow.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import struct
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence

_MAX_READ = 256 << 20
_SMALL_READ = _PAGE = 4096
_MAX_VECTORS = 1024  # IOV_MAX
_ADDRESS_LIMIT = 1 << 63
_IOVEC = struct.Struct("PN")


def _address_of(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


class _Scratch(threading.local):
    """Naming one method takes a dozen small reads, and a new buffer for each would double their cost."""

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


def read_memory(pid: int, address: int, size: int) -> bytes:
    """The bytes at `address`, up to the first that cannot be read."""
    pages, offset = _SCRATCH.pages, address % _PAGE
    if pages is None or not 0 < size <= _PAGE - offset:
        return _read(pid, address, size)
    page = pages.get((pid, address - offset))
    if page is None:
        page = pages[pid, address - offset] = _read(pid, address - offset, _PAGE)
    return page[offset : offset + size]


def _read(pid: int, address: int, size: int) -> bytes:
    if not (0 < size <= _MAX_READ and 0 < address < _ADDRESS_LIMIT):
        return b""
    if size <= _SMALL_READ:
        buffer, address_of_buffer = _SCRATCH.buffer, _SCRATCH.address
    else:
        buffer = memoryview(bytearray(size))
        address_of_buffer = _address_of(buffer)
    count = _process_vm_readv()(pid, _IOVEC.pack(address_of_buffer, size), 1, _IOVEC.pack(address, size), 1, 0)
    return bytes(buffer[: max(0, count)])


def read_into(pid: int, address: int, buffer: memoryview) -> int:
    """Fills the buffer, up to the first byte that cannot be read. Gives how many were."""
    ours, theirs = _IOVEC.pack(_address_of(buffer), len(buffer)), _IOVEC.pack(address, len(buffer))
    return max(0, _process_vm_readv()(pid, ours, 1, theirs, 1, 0))


def may_read_memory(pid: int) -> bool:
    """The kernel checks the permission before the address. Yama may refuse it even for our own user's process."""
    ctypes.set_errno(0)
    read_memory(pid, 1, 1)
    return ctypes.get_errno() != errno.EPERM


@functools.cache
def _process_vm_readv() -> Callable[[int, bytes, int, bytes, int, int], int]:
    function = ctypes.CDLL(None, use_errno=True).process_vm_readv
    vectors = (ctypes.c_char_p, ctypes.c_ulong)
    function.argtypes = (ctypes.c_int, *vectors, *vectors, ctypes.c_ulong)
    function.restype = ctypes.c_ssize_t
    return function


def read_many(pid: int, addresses: Sequence[int], size: int) -> bytes:
    """`size` bytes from each address, in a row. What cannot be read is zero. It is far quicker than a call for each."""
    if not addresses:
        return b""
    buffer = memoryview(bytearray(size * len(addresses)))
    vectors = array("Q", [size]) * (2 * len(addresses))
    vectors[::2] = array("Q", [address if 0 < address < _ADDRESS_LIMIT else 0 for address in addresses])
    base, done = _address_of(buffer), 0
    while done < len(addresses):
        count = min(_MAX_VECTORS, len(addresses) - done)
        ours, theirs = _IOVEC.pack(base + done * size, count * size), vectors[2 * done : 2 * (done + count)].tobytes()
        read = _process_vm_readv()(pid, ours, 1, theirs, count, 0)
        if read < 0 and ctypes.get_errno() != errno.EFAULT:
            break
        done += min(count, max(0, read) // size + 1)  # the kernel stops at the first piece that fails
    return bytes(buffer)
