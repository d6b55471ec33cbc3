"""What one look at a process's threads has found. A tid is the one that we see."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from dotnet_bpf.model import Diagnostic, Stack


class LockWait(NamedTuple):
    """A thread's wait for a lock."""

    lock: int  # an address that the lock's waiters share
    type: str  # of the object that is locked, if it could be read
    holders: tuple[int, ...]  # several for a lock that readers hold; none if it is free or they are not known
    abandoned: bool = False  # a thread has exited while it held the lock
    endless: bool = True  # only the holders can end the wait: it has no timeout


class ThreadState(NamedTuple):
    tid: int
    name: str
    state: str  # "running", "blocked" or "preempted"
    stack: Stack  # empty if it could not be had
    idle: bool = False  # it is the runtime's or the framework's, and waits for work
    steady: bool = False  # it was seen in no other stack
    wait: LockWait | None = None
    route: str = ""  # of the request that it serves, if that was asked for


class ThreadDump(NamedTuple):
    process: str
    pid: int
    runtime: str
    threads: list[ThreadState]
    deadlocks: list[list[int]]  # in each, a thread waits for the next, and the last for the first
    awaits: dict[Stack, int]  # the pending calls that await no other, each with its awaiters
    diagnostics: list[Diagnostic]
    awaits_by_route: Mapping[str, Mapping[Stack, int]] = {}  # those of them that serve a request
