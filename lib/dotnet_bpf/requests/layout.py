"""Where Kestrel and the hosting layer keep a request's status, path, start and trace id."""

from __future__ import annotations

from dotnet_bpf.abi.requests import RequestLayout
from dotnet_bpf.errors import FormatError
from dotnet_bpf.symbols.managed.loaded_classes import LoadedClasses
from dotnet_bpf.unwind.continuations.layout import CONNECTION, KESTREL, kestrel_loop

HOSTING = "Microsoft.AspNetCore.Hosting"


def request_layout(classes: LoadedClasses) -> RequestLayout:
    """What belongs to types that are not loaded yet is 0. Raises FormatError."""
    connection, loop = classes.find(KESTREL, CONNECTION), kestrel_loop(classes)
    context = classes.find(HOSTING, f"{HOSTING}.HostingApplication+Context")
    if not (connection and loop and context):
        return RequestLayout()
    local = next((name for name in loop.offsets if name.startswith("<context>")), None)
    if local is None:
        raise FormatError("Kestrel's loop has no variable `context`")
    activity = classes.find("System.Diagnostics.DiagnosticSource", "System.Diagnostics.Activity")
    diagnostics = classes.module("Microsoft.AspNetCore.Diagnostics")
    return RequestLayout(
        diagnostics_module=diagnostics.address if diagnostics else 0,
        context_type=context.method_table,
        state_at=loop.offset("<>1__state"),
        context_at=loop.offset(local),
        status_at=connection.offset("_statusCode"),
        path_at=connection.offset("Path"),
        features_at=connection.offset("MaybeExtra"),
        started_at=context.offset("StartTimestamp"),
        activity_feature_at=context.offset("HttpActivityFeature"),
        trace_id_at=activity.offset("_traceId") if activity else 0,
        module_at=classes.loader.layout.MethodTable__Module,
    )
