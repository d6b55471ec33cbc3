"""The line that ends a run: the totals, and how far they can be trusted."""

from __future__ import annotations

from dotnet_bpf.model import UNKNOWN_FRAME, Profile
from dotnet_bpf.model.units import percent, quantity


def closing_line(profile: Profile) -> str:
    recording, total = profile.recording, profile.total
    amount = quantity(total, recording.unit)
    if recording.estimated:
        amount = f"About {amount} (an estimate)"
    parts = [f"{amount} in {recording.duration_ns / 1e9:,.1f} s"]
    if total and profile.complete is not None:
        parts.append(f"{percent(profile.complete, total)} of stacks reach their thread's start")
    if total:
        parts.append(f"{profile.lost:,} lost, {profile.truncated:,} truncated")
        parts.append(f"{_unknown_share(profile)} of frames unknown")
    if recording.lost_events:
        parts.append(f"{recording.lost_events:,} events dropped")
    return "; ".join(parts) + "."


def _unknown_share(profile: Profile) -> str:
    unknown = frames = 0
    for stack, weight in profile.stacks.items():
        unknown += weight * stack.count(UNKNOWN_FRAME)
        frames += weight * len(stack)
    return percent(unknown, frames)
