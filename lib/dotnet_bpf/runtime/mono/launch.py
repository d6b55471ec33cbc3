"""Starting a program on Mono with all that names and whole stacks need."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Sequence

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.runtime.mono.flusher import open_flusher
from dotnet_bpf.runtime.mono.perf_map import FRAME_POINTERS, MAP_SWITCH, map_path

_PROGRAMS = ("mono", "mono-sgen", "mono-boehm")
_NO_AOT = "-O=-aot"  # so that every method is in the map, and has a frame pointer
_NEED_AOT = ("--full-aot", "--hybrid-aot", "--full-aot-interp", "--llvmonly")
_SCRIPT_BYTES = 1 << 16


class MonoLaunch:
    """The `command` and `environment` to start. A command that does not lead to Mono stays as it is."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)
        self.environment: dict[str, str] = {}
        self.diagnostics: list[Diagnostic] = []
        self._flusher: int | None = None
        self._owns_map = False
        program = os.path.realpath(shutil.which(command[0]) or os.devnull) if command else os.devnull
        if os.path.basename(program) in _PROGRAMS:
            # On the command line, the switches do not reach the program's children, which could not open the agent.
            self.command[1:1] = [*self._switches(), *self._agent(program)]
        elif _may_start_mono(program, command[1:]):
            self.environment["MONO_ENV_OPTIONS"] = " ".join([*self._switches(), *_user_options()])
        else:
            return
        self._owns_map = MAP_SWITCH not in (*command, *_user_options())
        self.environment["MONO_DEBUG"] = ",".join(filter(None, (os.environ.get("MONO_DEBUG"), FRAME_POINTERS)))

    def close(self, pid: int | None) -> None:
        """Call it once the names are read. It removes the child's map, unless the user asked for one."""
        if self._flusher is not None:
            os.close(self._flusher)
            self._flusher = None
        if self._owns_map and pid is not None:
            with contextlib.suppress(OSError):
                os.unlink(map_path(pid))

    def _switches(self) -> list[str]:
        needs_aot = any(word in _NEED_AOT for word in (*self.command, *_user_options()))
        return [MAP_SWITCH] if needs_aot else [MAP_SWITCH, _NO_AOT]

    def _agent(self, mono: str) -> list[str]:
        try:
            self._flusher = open_flusher(mono)
        except (Error, OSError) as error:
            message = (
                f"cannot build the agent that flushes Mono's map: {error}. If the program is killed, its newest "
                "methods may lack names"
            )
            hint = "Install Mono's C# compiler (apt install mono-mcs)."
            self.diagnostics.append(Diagnostic(WarningCode.MONO_SETUP, message, hint))
            return []
        return [f"--agent=/proc/self/fd/{self._flusher}"]


def _user_options() -> list[str]:
    options = os.environ.get("MONO_ENV_OPTIONS")
    return options.split(" ") if options else []


def _may_start_mono(program: str, arguments: Sequence[str]) -> bool:
    """As `taskset -c 0 mono app.exe` does, or a script that names Mono, or an assembly that the kernel hands to it."""
    if any(os.path.basename(word) in _PROGRAMS for word in arguments):
        return True
    try:
        with open(program, "rb") as file:
            start = file.read(_SCRIPT_BYTES)
    except OSError:
        return False
    return start.startswith(b"MZ") or (start.startswith(b"#!") and bool(re.search(rb"(?i)\bmono\b", start)))
