"""Ordering our reads and writes of a ring that the kernel fills on other CPUs. Python has no barrier of its own."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from collections.abc import Callable

from dotnet_bpf.arch import machine
from dotnet_bpf.errors import Error
from dotnet_bpf.process.system_calls import sealed_file


def fence() -> None:
    """Reads before it are done before any read or write after it. Where the CPU promises that, it does nothing."""
    if machine.FENCE:
        _instruction()()


@functools.cache
def _instruction() -> Callable[[], None]:
    map_file = ctypes.CDLL(None, use_errno=True).mmap
    map_file.restype, map_file.argtypes = ctypes.c_long, [ctypes.c_long] * 6
    descriptor = sealed_file("fence", machine.FENCE)
    try:
        address = map_file(0, len(machine.FENCE), mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE, descriptor, 0)
    finally:
        os.close(descriptor)
    if address == -1:
        raise Error(f"cannot map the code of a memory barrier ({os.strerror(ctypes.get_errno())}).")
    return ctypes.PYFUNCTYPE(None)(address)
