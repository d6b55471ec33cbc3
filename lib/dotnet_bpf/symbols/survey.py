"""The code that a CoreCLR process has at this moment, for the commands that look once and do not trace."""

from __future__ import annotations

import contextlib

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Body
from dotnet_bpf.process.target import Process
from dotnet_bpf.runtime.detect import Family, Runtime, detect
from dotnet_bpf.symbols.assemblies import Assemblies
from dotnet_bpf.symbols.jit import open_jit_names
from dotnet_bpf.symbols.space import LiveSpace

_ALTERNATIVES = {
    Family.MONO: "Start it with `mono --jitmap` for a perf map, and probe it with dotnet-trace-probe.",
    Family.NATIVE_AOT: "perf and bcc read its ELF symbols as they are.",
}


def require_coreclr(process: Process) -> Runtime:
    runtime = detect(process, process.maps())
    if runtime is None:
        raise Error(f"process {process.pid} has ended. Its code can be listed only while it runs.")
    if runtime.family is not Family.CORECLR:
        raise Error(
            f"process {process.pid} runs on {runtime}, which has no ReadyToRun code. {_ALTERNATIVES[runtime.family]}"
        )
    return runtime


def runtime_bodies(space: LiveSpace, runtime: Runtime, assemblies: Assemblies) -> tuple[list[Body], list[str]]:
    """The bodies that the runtime tells of, and warnings about those that it does not."""
    with contextlib.closing(open_jit_names(space.process, runtime, assemblies)) as names:
        names.wait_ready()
        names.sync()
        bodies = list(names.bodies())
    space.refresh()
    return bodies, names.warnings
