"""Unwind rules for compiled C that has none. On arm64 they are not derived, and the frame records have to serve."""

from collections.abc import Iterable

from dotnet_bpf.arch.code import Derived
from dotnet_bpf.errors import FormatError


def derive(code: bytes, address: int, functions: Iterable[int], pointers: Iterable[int]) -> Derived:
    raise FormatError("it has no unwind information, which is derived only on x86-64")


def startup_size(code: bytes) -> int:
    """The bytes of a program's `_start`, up to the end of its call. 0 if this code is no such thing."""
    return 0
