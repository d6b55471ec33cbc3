"""dotnet-profile -o x.trace.json: record now, name later."""

from __future__ import annotations

from dataclasses import replace

from dotnet_bpf.model import RawProfile
from dotnet_bpf.report.trace.writer import write_trace
from dotnet_bpf.targets.tracker import Targets


def record(raw: RawProfile, targets: Targets) -> bytes:
    """Call `targets.sync` first."""
    recording = replace(raw.recording, warnings=raw.recording.warnings + targets.warnings)
    return write_trace(RawProfile(recording, raw.stacks), targets.at, targets.kernel_names.name, targets.options)
