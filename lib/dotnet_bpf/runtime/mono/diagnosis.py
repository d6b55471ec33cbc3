"""What a running Mono lacks for names and whole stacks. Only start-up switches fix that."""

from __future__ import annotations

import os

from dotnet_bpf.model import Diagnostic, Mapping, WarningCode
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.mono.perf_map import FRAME_POINTERS, MAP_SWITCH, UnflushedLines, map_path

_STDIO_BLOCK_BYTES = 4096
_NO_MAP = Diagnostic(
    WarningCode.MONO_SETUP,
    "this Mono writes no map, so the methods that it compiles have no names",
    f"Restart it with {MAP_SWITCH}.",
)
_NO_FRAME_POINTERS = Diagnostic(
    WarningCode.MONO_SETUP,
    "this Mono keeps no frame pointers, so callers are missing even from stacks that look whole",
    f"Restart it with MONO_DEBUG={FRAME_POINTERS}.",
)


def diagnose(process: Process, *, starting: bool = False) -> list[Diagnostic]:
    """A warning for each thing that it lacks. One that is still starting is judged by its switches alone."""
    environment = process.environment()
    warnings = [] if FRAME_POINTERS in environment.get("MONO_DEBUG", "").split(",") else [_NO_FRAME_POINTERS]
    if not starting:
        warnings += _map_warnings(process)
    elif MAP_SWITCH not in [*process.command_line(), *environment.get("MONO_ENV_OPTIONS", "").split()]:
        warnings.append(_NO_MAP)
    return warnings if process.maps() else []  # a process that has gone seems to lack everything


def is_aot_code(mapping: Mapping) -> bool:
    return mapping.executable and mapping.path.endswith((".dll.so", ".exe.so"))


def _map_warnings(process: Process) -> list[Diagnostic]:
    from dotnet_bpf.runtime.mono.flusher import SOURCE

    descriptor = process.open_written(os.path.basename(map_path(process.ns_pid)))
    if descriptor is None:
        return [_NO_MAP]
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
    hint = (
        f"Start it after `--`, or build the flusher (mcs -out:Flusher.exe {SOURCE}) "
        "and restart it with --agent=Flusher.exe."
    )
    return [Diagnostic(WarningCode.MONO_SETUP, f"this Mono has not flushed its map, so {effect}", hint)]
