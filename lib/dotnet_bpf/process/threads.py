"""What /proc tells of one thread without disturbing it."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple


class Stop(NamedTuple):
    """Where a thread left user mode."""

    sp: int
    ip: int


def blocked_at(pid: int, tid: int) -> Stop | None:
    """None if the thread runs, is ready to, or is gone."""
    fields = _read(pid, tid, "syscall").split()
    if len(fields) < 3:
        return None
    place = Stop(*(int(field, 16) for field in fields[-2:]))
    return place if place.ip else None


def thread_name(pid: int, tid: int) -> str:
    return _read(pid, tid, "comm").removesuffix(b"\n").decode(errors="replace")


def innermost_id(pid: int, tid: int) -> int:
    """The id that the thread sees itself."""
    rows = (row for row in _read(pid, tid, "status").split(b"\n") if row.startswith(b"NSpid:"))
    return next((int(row.split()[-1]) for row in rows), tid)


def outer_id(pid: int, innermost: int) -> int | None:
    """The id that we see for the thread that sees itself as `innermost`. None if it is gone."""
    with contextlib.suppress(OSError):
        for tid in (innermost, *map(int, os.listdir(f"/proc/{pid}/task"))):
            if _read(pid, tid, "comm") and innermost_id(pid, tid) == innermost:
                return tid
    return None


def _read(pid: int, tid: int, entry: str) -> bytes:
    try:
        with open(f"/proc/{pid}/task/{tid}/{entry}", "rb") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, BlockingIOError):
        return b""
