"""The bpf system call. With it, a program that was compiled earlier runs without loading bcc's LLVM."""

from __future__ import annotations

import ctypes
import os
from enum import IntEnum

_BPF = 321  # on x86-64
_libc = ctypes.CDLL(None, use_errno=True)


class Command(IntEnum):
    MAP_CREATE = 0
    MAP_LOOKUP = 1
    MAP_UPDATE = 2
    MAP_DELETE = 3
    PROG_LOAD = 5
    PROG_TEST_RUN = 10
    RAW_TRACEPOINT_OPEN = 17
    MAP_LOOKUP_BATCH = 24
    MAP_DELETE_BATCH = 27
    LINK_CREATE = 28
    ITER_CREATE = 33


def bpf(command: Command, attributes: bytes | ctypes.Array[ctypes.c_char]) -> int:
    """`attributes` is a `union bpf_attr`; give a buffer where the kernel writes to it. Raises OSError."""
    result: int = _libc.syscall(ctypes.c_long(_BPF), command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def buffer(content: bytes | int) -> ctypes.Array[ctypes.c_char]:
    """Memory that the kernel can be pointed at, with `ctypes.addressof`, for as long as it is kept."""
    return ctypes.create_string_buffer(content, content if isinstance(content, int) else len(content))
