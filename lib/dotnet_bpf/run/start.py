"""Bringing a program that we start to the moment just before its own code runs, and holding it there."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.kernel.hold import Hold
from dotnet_bpf.probe.attach.jit_watch import find_compile_method
from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.process.launch import Launch
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Tracker

_STEPS_PER_LOOK = 16
_STEPS_PER_EARLY_LOOK = 64  # the runtime takes many thousands of locks before it loads the first assembly
_LOOK_SECONDS = 0.0002
_JIT_LOOKS = 200  # the JIT comes just after the first assembly, unless all code so far is precompiled
_ASSEMBLY_SECONDS = 3.0
_C_LIBRARIES = ("libc.so", "libc-", "libpthread", "ld-musl")
# Only a few page faults lie between the first assembly and Main, but hundreds of locks. So this is hooked beforehand.
_FREQUENT_FUNCTION = "pthread_mutex_lock"


def start_held(launch: Launch, hold: Hold, tracker: Tracker) -> Target:
    """Gives the program once its runtime has loaded the entry assembly. It crawls on until the hold is closed."""

    def step(allowed: int = _STEPS_PER_LOOK) -> None:
        if tracker.finished:
            raise Error("the command ended before it ran a .NET program. It must be that program, or exec it.")
        hold.allow(allowed)
        time.sleep(_LOOK_SECONDS)
        tracker.poll()

    hold.allow(_STEPS_PER_LOOK)
    launch.release()
    while not ((target := tracker.at(launch.pid)) and target.runtime):
        step()
    _hold_at_locks(target, hold)
    while not ((target := tracker.at(launch.pid)) and _has_entry_assembly(target)):
        step(_STEPS_PER_EARLY_LOOK)
    for _ in range(_JIT_LOOKS if _has_jit_library(target) else 0):
        if find_compile_method(target):
            break
        step()
    hold.allow(0)
    return target


def hold_for_assemblies(prober: Prober, hold: Hold, stopping: threading.Event) -> None:
    """Once all is armed, lets the program go on slowly until the assemblies of its methods are armed too."""
    loader, seen, until = prober.target.assemblies.loader, 0, time.monotonic() + _ASSEMBLY_SECONDS
    try:
        while loader and prober.awaits_an_assembly and time.monotonic() < until and not prober.target.ended:
            hold.allow(_STEPS_PER_LOOK)
            if stopping.wait(_LOOK_SECONDS):
                break
            if (count := len(loader.modules() or ())) != seen:
                seen = count
                hold.allow(0)
                prober.take_in_assemblies()
    except (Error, OSError) as error:  # the run loop does the same work, and reports what fails there
        logging.getLogger(__name__).info("the hold ended early: %s", error)
    finally:
        hold.release()
        hold.close()


def _has_entry_assembly(target: Target) -> bool:
    loader = target.assemblies.loader
    if target.runtime and not loader:
        raise Error(
            f"only {known_releases(6)} can be probed from the start, and this is {target.runtime}. Give its PID."
        )
    return any(not module.name.startswith("System.") for module in (loader and loader.modules()) or ())


def _has_jit_library(target: Target) -> bool:
    """In a single-file host, the runtime and its JIT are part of the executable."""
    return bool(target.runtime and os.path.basename(target.runtime.mapping.path) == "libcoreclr.so")


def _hold_at_locks(target: Target, hold: Hold) -> None:
    """If it fails, the program may get ahead of us, and then the count is marked."""
    for row in target.space.mappings():
        is_wanted = row.executable and os.path.basename(row.path).startswith(_C_LIBRARIES)
        if is_wanted and (descriptor := target.space.open(row)) is not None:
            with contextlib.suppress(FormatError, OSError):
                elf = Elf(FileSource(descriptor))
                if (address := elf.symbol(_FREQUENT_FUNCTION)) and (offset := elf.offset_of(address)):
                    hold.add_uprobe(descriptor, offset)
