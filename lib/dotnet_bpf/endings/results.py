"""How a process ended, as values."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from enum import Enum

from dotnet_bpf.model import Stack
from dotnet_bpf.runtime.coreclr.exceptions import WRAPPERS

REQUESTS_TO_END = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)  # which a process may handle, and exit later


class Cause(Enum):
    """JSON shows these values, so they never change."""

    EXCEPTION = "exception"
    STACK_OVERFLOW = "stack-overflow"
    FAIL_FAST = "fail-fast"
    NATIVE_FAULT = "native-fault"
    ABORT = "abort"
    OUT_OF_MEMORY = "out-of-memory"
    OOM_KILL = "oom-kill"
    SIGNAL = "signal"
    EXIT = "exit"


@dataclass(frozen=True)
class ThrownException:
    type: str
    message: str = ""  # the field, which the runtime's own exceptions may leave empty
    frames: Stack = ()  # from where it was first thrown
    inner: tuple[ThrownException, ...] = ()  # an aggregate has several

    @property
    def chain(self) -> list[ThrownException]:
        """Itself, and the first inner exception of each."""
        return [self, *(self.inner[0].chain if self.inner else ())]

    @property
    def unwrapped(self) -> ThrownException:
        return next((each for each in self.chain if each.type not in WRAPPERS), self)


@dataclass(frozen=True)
class SentSignal:
    signal: int
    seconds_before: float  # the process's end
    process: str  # the sender's name. It is empty if the kernel sent it
    pid: int = 0  # 0 if the sender is outside our PID namespace
    uid: int = 0
    parent: str = ""  # the name of the sender's parent
    is_own: bool = False  # the process sent it to itself


@dataclass(frozen=True)
class Overflow:
    cycle: Stack  # one turn, leaf first. It is empty if nothing recurs
    callers: Stack = ()  # of its outermost turn, from the one that entered it on
    depth: int = 0  # in frames, estimated from their size


@dataclass(frozen=True)
class OomKill:
    """What the kernel counted as the process's own when it chose it."""

    anonymous_bytes: int
    file_bytes: int
    shared_bytes: int
    allocator: str = ""  # the name of the process whose allocation met the limit, if that was another


@dataclass(frozen=True)
class Death:
    cause: Cause
    status: int | None  # as a shell gives it: 128 and the signal, or the exit code. None if it is not known
    frames: Stack = ()  # of the thread that ended it, without those that only report the crash
    exception: ThrownException | None = None  # that ended it, was given to FailFast, or was being handled at an exit
    signal: int = 0  # that it died of, or for a fault the one that was raised
    time_ns: int = 0  # since the epoch
    thread: str = ""  # the name of that thread, as the kernel has it
    tid: int = 0
    fault_address: int | None = None
    message: str = ""  # FailFast's. It is found by a search of the stack, so it is likely and not certain
    overflow: Overflow | None = None
    oom_kill: OomKill | None = None
    signals: tuple[SentSignal, ...] = ()  # that were sent to it in its last minutes, the first one first
    unknown: tuple[str, ...] = ()  # what the explanation lacks and why, each as a sentence
