"""Our own C allocator."""

from __future__ import annotations

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGE_BLOCK_BYTES = 4 << 20


def use_one_arena() -> None:
    """Each report has a new thread, and glibc would keep its freed memory in up to eight arenas for each CPU."""
    _set(_M_ARENA_MAX, 1)


def give_large_blocks_back() -> None:
    """Else glibc would keep freed arrays of up to 32 MiB, which adds a fifth to the peak of a heap's analysis."""
    _set(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    _set(_M_TRIM_THRESHOLD, 4 * _LARGE_BLOCK_BYTES)


def _set(parameter: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
        mallopt(parameter, value)
