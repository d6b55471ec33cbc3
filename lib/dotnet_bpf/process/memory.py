"""Reading another process's memory.

/proc/PID/mem is not used: it forces its way into reserved pages, and so can make the target's memory grow.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable

_MAX_READ = 256 << 20
_ADDRESS_LIMIT = 1 << 63
_IOVEC = struct.Struct("PN")


def read_memory(pid: int, address: int, size: int) -> bytes:
    """The bytes at `address`, up to the first that cannot be read."""
    if not (0 < size <= _MAX_READ and 0 < address < _ADDRESS_LIMIT):
        return b""
    buffer = (ctypes.c_char * (1 << (size - 1).bit_length()))()  # ctypes keeps a type for each length
    local, remote = _IOVEC.pack(ctypes.addressof(buffer), size), _IOVEC.pack(address, size)
    return ctypes.string_at(buffer, max(0, _process_vm_readv()(pid, local, 1, remote, 1, 0)))


@functools.cache
def _process_vm_readv() -> Callable[[int, bytes, int, bytes, int, int], int]:
    function = ctypes.CDLL(None).process_vm_readv
    vectors = (ctypes.c_char_p, ctypes.c_ulong)
    function.argtypes = (ctypes.c_int, *vectors, *vectors, ctypes.c_ulong)
    function.restype = ctypes.c_ssize_t
    return function
