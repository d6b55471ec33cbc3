"""System calls that Python has no function for, or that some builds of it leave out, as conda-forge's 3.10 does."""

from __future__ import annotations

import ctypes
import fcntl
import os

from dotnet_bpf.arch import machine
from dotnet_bpf.errors import Error

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _ALL_SEALS = 1033, 15

_libc = ctypes.CDLL(None, use_errno=True)
_MACHINE = os.uname().machine


def system_call(number: machine.SystemCall, *arguments: object) -> int:
    """Raises OSError."""
    if _MACHINE != machine.NAME:  # the number would mean another call
        raise Error(f"this CPU ({_MACHINE}) is not supported. Only x86-64 and arm64 are.")
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def open_pidfd(pid: int) -> int:
    return system_call(machine.SystemCall.PIDFD_OPEN, pid, 0)


def sealed_file(name: str, content: bytes) -> int:
    """A descriptor of a file in memory that nobody can change."""
    descriptor = system_call(machine.SystemCall.MEMFD_CREATE, name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    os.write(descriptor, content)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _ALL_SEALS)
    return descriptor
