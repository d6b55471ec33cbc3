"""The values that the layers pass on. Every stack is leaf first."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Tier(Enum):
    """How a body of managed code was compiled."""

    READY_TO_RUN = "ReadyToRun"
    TIER0 = "tier 0"
    TIER0_INSTRUMENTED = "tier 0, instrumented"
    TIER1_INSTRUMENTED = "tier 1, instrumented"
    TIER1 = "tier 1"
    OSR = "on-stack replacement"  # entered in mid-loop, never by a call
    OPTIMIZED = "optimized"  # outside tiering
    MIN_OPT = "unoptimized"  # outside tiering
    UNKNOWN = "JIT"  # the source does not tell the tier
    STUB = "stub"  # the runtime's glue; no method


class Method(NamedTuple):
    """A managed method, or one instantiation of it. What its source does not tell stays empty."""

    assembly: str
    owner: str  # Ns.Outer+Nested`1, with no type arguments
    name: str
    type_arguments: str = ""  # the owner's, as the runtime prints them: [System.Int32,System.__Canon]
    parameters: str = ""  # in IL spelling, with the parentheses: (int32,string)
    returns: str = ""  # in IL spelling, with "instance " before it if there is a `this`
    token: int = 0  # the MethodDef token

    @property
    def qualified_name(self) -> str:
        """The name in a frame: Namespace.Type::Method."""
        return f"{self.owner}::{self.name}" if self.owner else self.name

    @property
    def signature(self) -> str:
        """The name that keeps overloads and instantiations apart."""
        owner = f"{self.owner}{self.type_arguments}::" if self.owner else ""
        return f"{owner}{self.name}{self.parameters}"


class Body(NamedTuple):
    """One piece of compiled code. Inside an image or a crossgen map the address is an RVA."""

    address: int
    size: int
    method: Method
    tier: Tier


RUNTIME_CODE_FILE = "/memfd:doublemapper"  # where CoreCLR 7 and later keep the code that they make


class Mapping(NamedTuple):
    """One row of /proc/PID/maps."""

    start: int
    end: int
    permissions: str  # as in the maps file: r-xp
    offset: int
    device: int
    inode: int
    path: str  # as the process sees it, without " (deleted)"; empty for anonymous memory
    deleted: bool = False

    @property
    def executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def file_backed(self) -> bool:
        """Whether a real file holds these bytes. JIT code may sit in a memfd, which is none."""
        return self.path.startswith("/") and not self.path.startswith(("/memfd:", "//anon", "/dev/zero"))

    def file_offset(self, address: int) -> int:
        return address - self.start + self.offset


class FrameKind(Enum):
    JIT = "jit"
    READY_TO_RUN = "r2r"
    STUB = "stub"
    NATIVE = "native"
    KERNEL = "kernel"
    UNKNOWN = "unknown"
    LABEL = "label"  # no code: a process, a thread, a type's name, [lost] or [truncated]

    __hash__ = object.__hash__  # Enum's own is Python code, and would run for each frame of each stack


class Frame(NamedTuple):
    """A named place in a stack."""

    name: str
    kind: FrameKind
    module: str = ""  # the assembly's name, or the library's path
    file: str = ""
    line: int = 0


UNKNOWN_FRAME = Frame("[unknown]", FrameKind.UNKNOWN)
LOST_FRAME = Frame("[lost]", FrameKind.LABEL)
TRUNCATED_FRAME = Frame("[truncated]", FrameKind.LABEL)

Stack = tuple[Frame, ...]


class Ending(Enum):
    """Why a stack's walk stopped. The numbers are those of bpf/unwind/stacks.h."""

    COMPLETE = 0  # it reached the thread's start
    BROKEN = 1  # a caller could not be known
    TRUNCATED = 2  # it was too deep
    LOST = 3  # it did not fit the table, so there are no frames


class RawStack(NamedTuple):
    """A stack of addresses, not yet named. The first is where the thread was; the others are return addresses."""

    pid: int
    user: tuple[int, ...] = ()
    kernel: tuple[int, ...] = ()
    ending: Ending = Ending.COMPLETE
    time_ns: int = 0  # CLOCK_MONOTONIC when first seen; it picks among the owners of a reused address
    thread: str = ""  # a label for the root, if threads are kept apart
    leaf: str = ""  # a label for the leaf, such as the type that was allocated
    process: str = ""  # a label for the root, above the thread's, if processes are kept apart


class Unit(Enum):
    """What a profile's weights count."""

    SAMPLES = "samples"
    MICROSECONDS = "microseconds"
    BYTES = "bytes"
    THROWS = "throws"
    CALLS = "calls"


class Histogram(NamedTuple):
    """A log2 histogram that goes with a profile, such as that of GC pauses."""

    title: str
    unit: str  # bcc's spelling: nsecs, usecs, msecs
    buckets: tuple[tuple[int, int, int], ...]  # low, high (inclusive), count


@dataclass
class Recording:
    """What was measured, when, and how far the figures can be trusted."""

    event: str
    unit: Unit
    process: str = ""  # its name
    pid: int = 0  # 0 if there were several, or it is not known
    start_ns: int = 0  # since the Unix epoch
    duration_ns: int = 0
    period_ns: int = 0  # the CPU time that one sample stands for, where there is one
    estimated: bool = False  # the weights are scaled up from a part of the events
    lost_events: int = 0  # dropped before they had a weight, so in no stack
    warnings: list[str] = field(default_factory=list)
    histograms: list[Histogram] = field(default_factory=list)


@dataclass
class RawProfile:
    """Weights by stack of addresses, as a collector gives them."""

    recording: Recording
    stacks: dict[RawStack, int]


@dataclass
class Profile:
    """Weights by named stack."""

    recording: Recording
    stacks: dict[Stack, int]
    complete: int | None = None  # the weight of the stacks that reach their thread's start, if known

    @property
    def total(self) -> int:
        return sum(self.stacks.values())

    @property
    def lost(self) -> int:
        return sum(weight for stack, weight in self.stacks.items() if LOST_FRAME in stack)

    @property
    def truncated(self) -> int:
        return sum(weight for stack, weight in self.stacks.items() if TRUNCATED_FRAME in stack)
