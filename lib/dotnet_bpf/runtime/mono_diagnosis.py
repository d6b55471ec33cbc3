"""What a running Mono lacks for names and whole stacks. Only start-up switches cure it."""

from __future__ import annotations

import os

from dotnet_bpf.model import Mapping
from dotnet_bpf.process.target import Process
from dotnet_bpf.runtime.mono_flusher import SOURCE
from dotnet_bpf.runtime.mono_map import FRAME_POINTERS, MAP_SWITCH, NO_AOT_SWITCH, UnflushedLines, map_path

_STDIO_BLOCK_BYTES = 4096


def diagnose(process: Process) -> list[str]:
    """A warning for each thing that it lacks."""
    warnings = [*_stack_warnings(process), *_map_warnings(process)]
    return warnings if process.alive else []  # a process that has gone seems to lack everything


def is_aot_code(mapping: Mapping) -> bool:
    return mapping.executable and mapping.path.endswith((".dll.so", ".exe.so"))


def _stack_warnings(process: Process) -> list[str]:
    warnings = []
    if FRAME_POINTERS not in process.environment().get("MONO_DEBUG", "").split(","):
        warnings.append(
            "this Mono keeps no frame pointers, so callers are missing even from stacks that look whole. "
            f"Restart it with MONO_DEBUG={FRAME_POINTERS}."
        )
    if image := next(filter(is_aot_code, process.maps()), None):
        warnings.append(
            f"this Mono runs precompiled code ({os.path.basename(image.path)}), through which stacks may break. "
            f"Restart it with {NO_AOT_SWITCH}."
        )
    return warnings


def _map_warnings(process: Process) -> list[str]:
    descriptor = process.open_written(os.path.basename(map_path(process.ns_pid)))
    if descriptor is None:
        return [
            f"this Mono writes no map, so the methods that it compiles have no names. Restart it with {MAP_SWITCH}."
        ]
    try:
        unflushed = UnflushedLines(process, descriptor)
        if unflushed.readable and unflushed.read():
            effect = "its newest methods are read from its memory, and perf cannot name them"
        elif not unflushed.readable and os.fstat(descriptor).st_size % _STDIO_BLOCK_BYTES == 0:
            effect = "its newest methods have no names"
        else:
            return []
    finally:
        os.close(descriptor)
    return [
        f"this Mono has not flushed its map, so {effect}. Start it after `--`, "
        f"or build the flusher (mcs -out:Flusher.exe {SOURCE}) and restart it with --agent=Flusher.exe."
    ]
