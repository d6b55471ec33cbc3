"""Attaching loaded functions. Each gives a descriptor, and closing it detaches. All here raise OSError."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Mapping

from dotnet_bpf.kernel.bpf.syscall import AttachType, Command, bpf


def link_event(function: int, event: int, cookie: int) -> int:
    """Runs a function on a perf event, where bpf_get_attach_cookie gives it `cookie`."""
    return bpf(Command.LINK_CREATE, struct.pack("<IIIIQ", function, event, AttachType.PERF_EVENT, 0, cookie))


def link_uprobes(function: int, path: str, cookies: Mapping[int, int], pid: int) -> int:
    """Runs a function that was loaded as UPROBE_BATCH at each of these file offsets."""
    name = ctypes.create_string_buffer(os.fsencode(path))
    offsets, values = ((ctypes.c_uint64 * len(cookies))(*column) for column in (cookies, cookies.values()))
    addresses = ctypes.addressof(name), ctypes.addressof(offsets), 0, ctypes.addressof(values)
    attributes = struct.pack("<I4xI4x4QI4xi", function, AttachType.UPROBE_BATCH, *addresses, len(cookies), pid)
    return bpf(Command.LINK_CREATE, attributes)


def link_raw_tracepoint(function: int, tracepoint: str) -> int:
    name = ctypes.create_string_buffer(tracepoint.encode())
    return bpf(Command.RAW_TRACEPOINT_OPEN, struct.pack("<QI", ctypes.addressof(name), function))


def link_fentry(function: int) -> int:
    """Runs a function at the start of the kernel function that it was loaded for."""
    return bpf(Command.RAW_TRACEPOINT_OPEN, struct.pack("<QI", 0, function))
