"""Loading bpf/programs/probe.c for a request."""

from __future__ import annotations

from dotnet_bpf.abi.layout import U32
from dotnet_bpf.abi.probe import PROBE_SETTINGS, ProbeSettings
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.kernel.bpf.sources import Variant
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.runtime.detect import Family, Runtime
from dotnet_bpf.unwind.unwinder import Unwinder

# Where in a string and in an array its length is.
_CORECLR_LENGTHS, _MONO_LENGTHS = (8, 8), (16, 24)


def variant_for(request: ProbeRequest) -> Variant:
    return Variant.of("probe", WITH_LATENCY=request.latency, WITH_ARGUMENTS=bool(request.arguments or request.where))


def load_program(unwinder: Unwinder, request: ProbeRequest, runtime: Runtime | None) -> Program:
    program = unwinder.load(variant_for(request))
    lengths = _MONO_LENGTHS if runtime and runtime.family is Family.MONO else _CORECLR_LENGTHS
    program.map("probe_settings", U32, PROBE_SETTINGS)[0] = ProbeSettings(bool(request.handler), *lengths)
    return program
