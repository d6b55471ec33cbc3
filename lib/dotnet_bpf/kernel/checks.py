"""Trying what the kernel allows. Each function raises an Error that says what to do."""

from __future__ import annotations

import contextlib
import os

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.features import has_uprobe_batches
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.kernel.bpf.sources import all_variants
from dotnet_bpf.kernel.breakpoints import debug_registers, free_registers
from dotnet_bpf.kernel.uprobes import EVENT_TYPE_FILE, open_uprobe


def program_names() -> list[str]:
    return list(dict.fromkeys(variant.program for variant in all_variants()))


def check_program(name: str) -> str:
    """Has the kernel verify each function of each of its variants."""
    variants = [variant for variant in all_variants() if variant.program == name]
    for variant in variants:
        with contextlib.closing(Program(variant)) as program:
            for function in program.function_names:
                program.function(function)
    return "loaded" + (f" in {len(variants)} variants" if variants[1:] else "")


def check_uprobes() -> None:
    if not os.path.exists(EVENT_TYPE_FILE):
        raise Error("the kernel offers no uprobes. It needs CONFIG_UPROBE_EVENTS, and /sys mounted.")
    try:
        os.close(open_uprobe("/", 0, os.getpid()))  # a folder, so nothing is ever probed
    except PermissionError as error:
        if not has_uprobe_batches():
            raise Error(f"uprobes are not allowed ({error.strerror}).") from None
    except OSError:
        return


def check_debug_registers(pid: int) -> str:
    try:
        free = free_registers(pid)
    except OSError as error:
        raise Error(
            f"there are no hardware breakpoints ({error.strerror}). The hypervisor must pass them on."
        ) from None
    if not free:
        raise Error("all debug registers are taken. End the debugger or the other probe that holds them.")
    return f"{free} of {debug_registers()} debug registers are free"
