"""What is said of a release of .NET that our tables lack: a newer one, or an older one on arm64."""

from __future__ import annotations

from dotnet_bpf.arch import machine
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import BY_MAJOR, WITH_TABLE
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.detect import Runtime

_GIVES = {
    Feature.NAMES: "the names of JIT code",
    Feature.TIERS: "tiers",
    Feature.FIELDS: "fields",
    Feature.THREADS: "threads' full names",
    Feature.OBJECTS: "lines of JIT code, inlined frames, async calls, requests, the heap",
    Feature.LOCKS: "lock holders",
}


def is_newer(runtime: Runtime) -> bool:
    return runtime.major > max(BY_MAJOR)


def lacks_table(runtime: Runtime) -> bool:
    return runtime.major > 0 and runtime.major not in WITH_TABLE


def what_is_off(runtime: Runtime, clr: ClrRuntime | None) -> list[Diagnostic]:
    if clr and not clr.layout.has_table:
        off = ", ".join(what for feature, what in _GIVES.items() if feature not in clr.layout.features)
        message = f"{runtime} is newer than this tool, and is read by its own descriptor. These are off: {off}"
        if not is_newer(runtime):
            message = f"of {runtime} on {machine.TITLE}, little can be read from memory. That leaves out: {off}"
    elif clr is None and is_newer(runtime):
        message = f"{runtime} is newer than this tool, and its descriptor is not understood, so its memory is not read"
    else:
        return []
    return [Diagnostic(WarningCode.NEWER_RUNTIME, message)]
