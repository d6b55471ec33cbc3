"""Our own capabilities. Tracing goes by these, and not by the user id."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

from dotnet_bpf.errors import Error


class Capability(IntEnum):
    DAC_OVERRIDE = 1
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    PERFMON = 38
    BPF = 39


TO_TRACE = (Capability.BPF, Capability.PERFMON)
TO_INSPECT_OTHERS = (Capability.SYS_PTRACE, Capability.DAC_OVERRIDE)


class NotPrivileged(Error):
    """We lack a capability that root has."""


def lacking(needed: Iterable[Capability]) -> str:
    """The capabilities that we lack, in words. It is empty if we have them all."""
    status = re.search(rb"^CapEff:\s*(\w+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    held = int(status[1], 16) if status else 0
    if held >> Capability.SYS_ADMIN & 1:  # the two were split off from it, and it still implies them
        held |= sum(1 << each for each in TO_TRACE)
    *others, last = [f"CAP_{each.name}" for each in needed if not held >> each & 1] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def require_tracing() -> None:
    if missing := lacking(TO_TRACE):
        raise NotPrivileged(f"tracing needs root, or else {missing}, which this process lacks.")
