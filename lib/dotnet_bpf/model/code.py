"""Compiled code, the methods that it belongs to, and the mappings that hold it."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Tier(Enum):
    """How a body of managed code was compiled."""

    READY_TO_RUN = "ReadyToRun"
    TIER0 = "tier 0"
    TIER0_INSTRUMENTED = "tier 0, instrumented"
    TIER1_INSTRUMENTED = "tier 1, instrumented"
    TIER1 = "tier 1"
    OSR = "on-stack replacement"  # entered from a running loop, never by a call
    OPTIMIZED = "optimized"  # outside tiering
    MIN_OPT = "unoptimized"  # outside tiering
    UNKNOWN = "JIT"  # the source does not tell the tier
    STUB = "stub"  # the runtime's own code, which is no method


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
WRITE_BARRIER_BYTES = 4096  # the first thing in that file is a copy of the helper that stores a reference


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
