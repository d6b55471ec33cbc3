"""Adding profiles up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Labels, Profile, Stack


def add_up(profiles: Sequence[Profile]) -> Profile:
    """One profile from several of one event, such as the intervals of a long run."""
    if len(profiles) == 1:
        return profiles[0]
    recordings = [profile.recording for profile in profiles]
    if len({(each.event, each.unit, each.period_ns) for each in recordings}) > 1:
        raise Error("the profiles differ in event, unit or sampling rate, so they cannot be added. Read them apart.")
    stacks: Counter[Stack] = Counter()
    for profile in profiles:
        stacks.update(profile.stacks)
    first = recordings[0]
    recording = replace(
        first,
        process=", ".join(dict.fromkeys(each.process for each in recordings if each.process)),
        pid=first.pid if all(each.pid == first.pid for each in recordings) else 0,
        start_ns=min(each.start_ns for each in recordings),
        duration_ns=sum(each.duration_ns for each in recordings),
        estimated=any(each.estimated for each in recordings),
        lost_events=sum(each.lost_events for each in recordings),
        diagnostics=list(dict.fromkeys(warning for each in recordings for warning in each.diagnostics)),
        histograms=[histogram for each in recordings for histogram in each.histograms],
    )
    known = [profile.complete for profile in profiles if profile.complete is not None]
    # Timelines are laid end to end, as the durations are.
    recording.slice_ms = max(each.slice_ms for each in recordings) if all(each.slice_ms for each in recordings) else 0
    by_labels = _joined_labels(profiles, recording.slice_ms) if any(each.by_labels for each in profiles) else {}
    return Profile(recording, stacks, sum(known) if len(known) == len(profiles) else None, by_labels)


def _joined_labels(profiles: Sequence[Profile], slice_ms: int) -> dict[Labels, dict[Stack, int]]:
    joined: dict[Labels, Counter[Stack]] = {}
    offset_ms = 0
    for profile in sorted(profiles, key=lambda each: each.recording.start_ns):
        for labels, weights in (profile.by_labels or {Labels(): profile.stacks}).items():
            time_ms = (offset_ms + labels.time_ms) // slice_ms * slice_ms if slice_ms else 0
            joined.setdefault(labels._replace(time_ms=time_ms), Counter()).update(weights)
        offset_ms += profile.recording.duration_ns // 10**6
    return dict(joined)
