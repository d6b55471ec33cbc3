"""What every report says about its recording: what was measured, and how far to trust it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

from dotnet_bpf.analysis.gaps import gaps
from dotnet_bpf.formats.fsharp import TRAMPOLINE
from dotnet_bpf.model import Diagnostic, Profile, Recording
from dotnet_bpf.model.units import percent, quantity
from dotnet_bpf.report.text import printable

_THREAD_TIME = ("wall", "offcpu", "lock")  # each thread adds its own, so the total can be longer than the run
_HOLDERS = 3
_STATES = ("running", "blocked", "preempted")


def title(recording: Recording) -> str:
    """`Shop (pid 12): cpu-clock`."""
    process = " ".join(filter(None, (recording.process, f"(pid {recording.pid})" if recording.pid else "")))
    return printable(": ".join(filter(None, (process, recording.event)))) or "Profile"


def facts(profile: Profile) -> str:
    """`2,970 samples in 30.0 s, at 99 Hz, from 2026-01-01 12:00:00 UTC`."""
    recording = profile.recording
    total = ("about " if recording.estimated else "") + quantity(profile.total, recording.unit)
    parts = [f"{total} in {recording.duration_ns / 1e9:,.1f} s" if recording.duration_ns else total]
    if recording.event in _THREAD_TIME:
        parts.append("summed over threads")
    parts += (f"{percent(weight, profile.total)} {state}" for state, weight in weights_by_state(profile).items())
    parts += holders(profile)
    if recording.period_ns:
        parts.append(f"at {1e9 / recording.period_ns:,.4g} Hz" if recording.period_ns > 1e5 else "at over 10 kHz")
    if recording.start_ns:
        parts.append(time.strftime("from %Y-%m-%d %H:%M:%S UTC", time.gmtime(recording.start_ns // 10**9)))
    if profile.complete is not None and profile.total:
        parts.append(f"{percent(profile.complete, profile.total)} in whole stacks")
    return ", ".join(parts)


def weights_by_state(profile: Profile) -> dict[str, int]:
    """How a wall profile's time divides into running and waiting. It is empty for other events, and if not known."""
    if profile.recording.event != "wall":
        return {}
    sums: Counter[str] = Counter()
    for labels, stacks in profile.by_labels.items():
        sums[labels.state] += sum(stacks.values())
    return {state: sums[state] for state in _STATES if sums[state]}


def weights_by_holder(profile: Profile) -> dict[str, int]:
    """Which threads held the locks that were waited for, the one that kept others waiting longest first."""
    sums: Counter[str] = Counter()
    for labels, stacks in profile.by_labels.items():
        sums[labels.holder] += sum(stacks.values()) if labels.holder else 0
    return dict((+sums).most_common())


def holders(profile: Profile) -> list[str]:
    """`75.0% held by "writer"`, for the first few."""
    first = list(weights_by_holder(profile).items())[:_HOLDERS]
    return [f'{percent(weight, profile.total)} held by "{printable(name)}"' for name, weight in first]


def warning_fields(diagnostics: Sequence[Diagnostic]) -> dict[str, list[str]]:
    """The warnings in any report's JSON: their texts and their codes, in the same order."""
    return {"warnings": [each.text for each in diagnostics], "warning_codes": [each.code.value for each in diagnostics]}


def caveats(profile: Profile) -> list[str]:
    """Every reason to distrust the figures, a sentence each."""
    recording = profile.recording
    found = []
    if recording.estimated:
        found.append("The weights are estimates, scaled up from a part of the events.")
    if recording.lost_events:
        found.append(f"Events that were lost, and are in no stack: {recording.lost_events:,}.")
    if any(frame.name.startswith(f"{TRAMPOLINE}::") for frame in profile.frames):
        found.append("F# async { } keeps no callers: after a wait, a stack begins at the step that resumed.")
    return [*found, *gaps(profile), *map(printable, recording.warnings)]
