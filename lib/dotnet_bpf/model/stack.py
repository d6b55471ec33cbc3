"""Stacks, as addresses and as frames. Every stack is leaf first."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from dotnet_bpf.abi.unwind import Ending


class FrameKind(Enum):
    JIT = "jit"
    READY_TO_RUN = "r2r"
    STUB = "stub"
    NATIVE = "native"
    KERNEL = "kernel"
    UNKNOWN = "unknown"
    ACTIVITY = "activity"  # no code: what the runtime does in the native frames below it, such as [GC]
    LABEL = "label"  # no code: a type's name, [lost], [truncated], or the root that a report gives a thread

    __hash__ = object.__hash__  # Enum's own is Python code, and would run for each frame of each stack


class Frame(NamedTuple):
    """A named place in a stack."""

    name: str
    kind: FrameKind
    module: str = ""  # the assembly's name, or the library's path
    file: str = ""
    line: int = 0
    inlined: bool = False  # its code lies in the body of the next frame that is not inlined, whose kind it has
    own: bool | None = None  # whether its assembly is the application's; None if only its name can tell
    within: str = ""  # for an F# closure, the method that makes it


UNKNOWN_FRAME = Frame("[unknown]", FrameKind.UNKNOWN)
LOST_FRAME = Frame("[lost]", FrameKind.LABEL)
TRUNCATED_FRAME = Frame("[truncated]", FrameKind.LABEL)

Stack = tuple[Frame, ...]


def has_symbol(frame: Frame) -> bool:
    """Whether the frame has a real name, not `[unknown]` or `module+0xOFFSET`."""
    return frame.name != UNKNOWN_FRAME.name and "+0x" not in frame.name


def source_line(frame: Frame) -> str:
    """`File.cs:12`, or nothing. A PDB may have been built on Windows."""
    name = frame.file.replace("\\", "/").rpartition("/")[2]
    return f"{name}:{frame.line}" if frame.line else ""


class RawStack(NamedTuple):
    """A stack of addresses. The first is where the thread was, and the others are return addresses."""

    pid: int
    user: tuple[int, ...] = ()
    kernel: tuple[int, ...] = ()
    ending: Ending = Ending.COMPLETE
    time_ns: int = 0  # CLOCK_MONOTONIC when it was walked; it picks among the owners of a reused address
    leaf: str = ""  # what the event adds below the code, such as the type that was allocated
    route: str = ""  # of the request that the thread was serving, if that was asked for
    awaiters: Stack = ()  # the async methods that stand in place of the rest of its callers
    awaiter_words: tuple[int, ...] = ()  # for each of those, its type and state as the kernel gave them
