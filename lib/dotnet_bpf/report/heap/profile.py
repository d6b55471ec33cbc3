"""Retained memory as a profile, for the flame graph and the other writers."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable

from dotnet_bpf.analysis.ownership import assembly_names
from dotnet_bpf.heap.snapshot import Snapshot
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Unit
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.report.flamegraph.subjects import RETAINED_MEMORY
from dotnet_bpf.report.heap.names import shown_type


def retention_profile(
    snapshot: Snapshot, retention: Iterable[tuple[tuple[str, ...], int]], patterns: OwnPatterns
) -> Profile:
    """Each frame is a type, as wide as what its objects there keep alive."""

    @functools.cache
    def frame_of(name: str) -> Frame:
        assembly = snapshot.assemblies.get(name, "")
        told = patterns.is_own(*assembly_names(assembly, name))
        own = snapshot.own_assemblies.get(assembly) if told is None else told
        return Frame(shown_type(name), FrameKind.LABEL, own=own)

    process, pid, time_ns = snapshot.origin
    stacks: Counter[tuple[Frame, ...]] = Counter()
    for path, size in retention:
        stacks[tuple(map(frame_of, reversed(path)))] += size
    return Profile(Recording(RETAINED_MEMORY, Unit.BYTES, process, pid, time_ns), dict(stacks))
