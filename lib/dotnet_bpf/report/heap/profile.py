"""Retained memory as a profile, for the flame graph and the other writers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from dotnet_bpf.heap.snapshot import Snapshot
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Unit
from dotnet_bpf.report.flamegraph.subjects import RETAINED_MEMORY
from dotnet_bpf.report.heap.names import shown_type


def retention_profile(snapshot: Snapshot, retention: Iterable[tuple[tuple[str, ...], int]]) -> Profile:
    """Each frame is a type, as wide as what its objects there keep alive."""
    process, pid, time_ns = snapshot.origin
    stacks: Counter[tuple[Frame, ...]] = Counter()
    for path, size in retention:
        stacks[tuple(Frame(shown_type(name), FrameKind.LABEL) for name in reversed(path))] += size
    return Profile(Recording(RETAINED_MEMORY, Unit.BYTES, process, pid, time_ns), dict(stacks))
