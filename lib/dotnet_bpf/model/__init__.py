"""The values that packages pass on."""

from dotnet_bpf.abi.unwind import Ending
from dotnet_bpf.model.code import RUNTIME_CODE_FILE, Body, Mapping, Method, Tier
from dotnet_bpf.model.diagnostics import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.model.profile import Histogram, Profile, Recording, Unit
from dotnet_bpf.model.sample import Labels, Sample
from dotnet_bpf.model.stack import LOST_FRAME, TRUNCATED_FRAME, UNKNOWN_FRAME, Frame, FrameKind, RawStack, Stack

__all__ = [
    "LOST_FRAME",
    "RUNTIME_CODE_FILE",
    "TRUNCATED_FRAME",
    "UNKNOWN_FRAME",
    "Body",
    "Diagnostic",
    "Diagnostics",
    "Ending",
    "Frame",
    "FrameKind",
    "Histogram",
    "Labels",
    "Mapping",
    "Method",
    "Profile",
    "RawStack",
    "Recording",
    "Sample",
    "Stack",
    "Tier",
    "Unit",
    "WarningCode",
]
