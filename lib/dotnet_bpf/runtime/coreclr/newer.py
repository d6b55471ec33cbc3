"""What is said of a release of .NET that is newer than our tables."""

from __future__ import annotations

from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import BY_MAJOR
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


def what_is_off(runtime: Runtime, clr: ClrRuntime | None) -> list[Diagnostic]:
    if clr and not clr.layout.has_table:
        off = ", ".join(what for feature, what in _GIVES.items() if feature not in clr.layout.features)
        why = "is newer than this tool, and is read by its own descriptor"
        message = f"{runtime} {why if is_newer(runtime) else 'is only partly known on this CPU'}. These are off: {off}"
    elif clr is None and is_newer(runtime):
        message = f"{runtime} is newer than this tool, and its descriptor is not understood, so its memory is not read"
    else:
        return []
    return [Diagnostic(WarningCode.NEWER_RUNTIME, message)]
