"""The constants that bpf/programs/probe.c is compiled with."""

from __future__ import annotations

from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.methods import MAX_METHODS
from dotnet_bpf.probe.values.plans import MAX_SHOWN, MAX_TEXT
from dotnet_bpf.probe.values.where import MAX_COMPARISONS
from dotnet_bpf.runtime.detect import Family

FILE = "programs/probe.c"
MAX_BODIES = 8000
MAX_VALUES = 16384  # of all arguments together, in one report
MAX_RUNNING_CALLS = 32768


def defines(request: ProbeRequest, family: Family = Family.CORECLR) -> dict[str, int]:
    """A table that the request has no use for gets one entry."""
    reads_arguments = bool(request.arguments or request.where)
    is_mono = family is Family.MONO
    return {
        "TIMED": request.latency,
        "READS_ARGUMENTS": reads_arguments,
        "HANDS_OVER": bool(request.handler),
        "STRING_LENGTH_AT": 16 if is_mono else 8,
        "ARRAY_LENGTH_AT": 24 if is_mono else 8,
        "MAX_SHOWN": MAX_SHOWN,
        "MAX_COMPARISONS": MAX_COMPARISONS,
        "MAX_TEXT": MAX_TEXT,
        "MAX_WANTED": 4 * MAX_METHODS,
        "MAX_SITES": 8 * MAX_BODIES if request.latency else MAX_BODIES,
        "MAX_PLANS": MAX_BODIES,
        "MAX_TALLIES": 65536 if request.latency else 2 * MAX_BODIES,
        "MAX_VALUES": MAX_VALUES if reads_arguments else 1,
        "MAX_RUNNING_CALLS": MAX_RUNNING_CALLS if request.latency else 1,
    }
