"""Trying what the kernel allows. Each function raises an Error that holds the cure."""

from __future__ import annotations

import contextlib
import os

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.kernel.breakpoints import DEBUG_REGISTERS, free_registers
from dotnet_bpf.kernel.uprobes import EVENT_TYPE_FILE
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.unwinder import Walker


def check_walker() -> str:
    with contextlib.ExitStack() as stack:
        targets = stack.enter_context(contextlib.closing(Targets(NameOptions())))
        walker = stack.enter_context(
            contextlib.closing(Walker(targets, "programs/sample.c", defines={"KERNEL_FRAMES": True}))
        )
        for function in ("on_sample", "walk_sample"):
            walker.program.function(function, ProgramType.PERF_EVENT)
    return "compiled and loaded, with no kernel headers"


def check_uprobes() -> None:
    if not os.path.exists(EVENT_TYPE_FILE):
        raise Error("the kernel offers no uprobes. It needs CONFIG_UPROBE_EVENTS, and /sys mounted.")


def check_debug_registers(pid: int) -> str:
    try:
        free = free_registers(pid)
    except OSError as error:
        raise Error(
            f"there are no hardware breakpoints ({error.strerror}). The hypervisor must pass them on."
        ) from None
    if not free:
        raise Error("all debug registers are taken. End the debugger or the other probe that holds them.")
    return f"{free} of {DEBUG_REGISTERS} debug registers are free"


def check_kernel_symbols() -> None:
    with contextlib.suppress(OSError), open("/proc/kallsyms", "rb") as symbols:
        if any(line.split()[0].strip(b"0") for line in symbols):
            return
    raise Error("/proc/kallsyms hides its addresses. Set kernel.kptr_restrict below 2, and allow CAP_SYSLOG.")
