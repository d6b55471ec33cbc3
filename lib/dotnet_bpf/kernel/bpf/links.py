"""BPF links, which bcc cannot make. A link is a descriptor, and closing it detaches. All here raise OSError."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import struct
from collections.abc import Mapping

from dotnet_bpf.kernel.bpf.program import ProgramType, load_code
from dotnet_bpf.kernel.bpf.syscall import Command, bpf

UPROBE_BATCH = 48  # the attach type BPF_TRACE_UPROBE_MULTI

_PERF_EVENT = 41
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")


def link_event(function: int, event: int, cookie: int) -> int:
    """Runs a function on a perf event, where bpf_get_attach_cookie gives it `cookie`."""
    return bpf(Command.LINK_CREATE, struct.pack("<IIIIQ", function, event, _PERF_EVENT, 0, cookie))


def link_uprobes(function: int, path: str, cookies: Mapping[int, int], pid: int) -> int:
    """Runs a function that was loaded as UPROBE_BATCH at each of these file offsets."""
    name = ctypes.create_string_buffer(os.fsencode(path))
    offsets, values = ((ctypes.c_uint64 * len(cookies))(*column) for column in (cookies, cookies.values()))
    addresses = ctypes.addressof(name), ctypes.addressof(offsets), 0, ctypes.addressof(values)
    return bpf(Command.LINK_CREATE, struct.pack("<I4xI4x4QI4xi", function, UPROBE_BATCH, *addresses, len(cookies), pid))


@functools.cache
def has_uprobe_batches() -> bool:
    """The first kernels with batches probed one thread for a pid. The fix also made a negative pid invalid."""
    try:
        function = load_code("check", _RETURN_ZERO, ProgramType.KPROBE, UPROBE_BATCH)
    except OSError:
        return False
    try:
        return (_refusal(function, 0), _refusal(function, -1)) == (errno.EBADF, errno.EINVAL)
    finally:
        os.close(function)


def _refusal(function: int, pid: int) -> int | None:
    try:
        os.close(link_uprobes(function, "/", {0: 0}, pid))  # a folder, so nothing is ever probed
    except OSError as error:
        return error.errno
    return None
