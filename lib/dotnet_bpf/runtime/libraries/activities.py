"""The Activity of a request, and the way to it from a task that works for it."""

from __future__ import annotations

from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.libraries.fields import LibraryField
from dotnet_bpf.runtime.libraries.tasks import TASK

TRACE_ID, SPAN_ID, PARENT, OPERATION, DURATION = (
    LibraryField("System.Diagnostics.DiagnosticSource", "System.Diagnostics.Activity", name)
    for name in ("_traceId", "_spanId", "Parent", "OperationName", "Duration")
)
_LOCALS = LibraryField(CORE_LIBRARY, "System.Threading.ExecutionContext", "m_localValues")
BOX_LOCALS = LibraryField(CORE_LIBRARY, TASK, "m_stateObject"), _LOCALS
TASK_LOCALS = (
    LibraryField(CORE_LIBRARY, TASK, "m_contingentProperties"),
    LibraryField(CORE_LIBRARY, f"{TASK}+ContingentProperties", "m_capturedContext"),
    _LOCALS,
)
_TICKS_AT_EPOCH, _TICKS_BITS = 621_355_968_000_000_000, (1 << 62) - 1


def epoch_ns(date_time: int) -> int:
    """A DateTime in UTC, as nanoseconds since 1970."""
    return 100 * ((date_time & _TICKS_BITS) - _TICKS_AT_EPOCH)
