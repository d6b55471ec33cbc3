"""Making two profiles comparable."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from dotnet_bpf.analysis.noise import sample_weight
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, Profile, Stack, WarningCode

UNEQUAL_DURATIONS = 1.1  # a greater ratio gets a warning


def comparable(before: Profile, after: Profile, normalize: bool) -> Profile:
    """The earlier profile, in weights that mean the same as the later one's."""
    old, new = before.recording, after.recording
    if old.unit is not new.unit:
        raise Error(
            f"cannot compare {old.unit.value} with {new.unit.value}. "
            "Give two profiles of one event, or tell the unit of a folded file with --unit."
        )
    if old.event and new.event and old.event != new.event:
        before = _noted(before, WarningCode.NOT_COMPARABLE, f"It measures {old.event}, not {new.event}.")
    if normalize and before.total and after.total:
        return _scaled(before, after.total, before.total, "to the same total")
    shorter, longer = sorted((old.duration_ns, new.duration_ns))
    if shorter and longer > shorter * UNEQUAL_DURATIONS:
        before = _noted(
            before,
            WarningCode.NOT_COMPARABLE,
            "The two durations differ. --normalize compares shares instead of weights.",
        )
    if old.period_ns and new.period_ns and old.period_ns != new.period_ns:
        return _scaled(before, old.period_ns, new.period_ns, "to the same sampling rate", period_ns=new.period_ns)
    return before


def _noted(profile: Profile, code: WarningCode, message: str) -> Profile:
    return replace(profile, recording=profile.recording.noting(Diagnostic(code, message)))


def _scaled(profile: Profile, numerator: int, denominator: int, aim: str, period_ns: int = 0) -> Profile:
    """Rounds the running sum, not each weight, so that many small stacks do not all round to nothing."""
    stacks: Counter[Stack] = Counter()
    exact = given = 0
    for stack, weight in profile.stacks.items():
        exact += weight * numerator
        stacks[stack] = exact // denominator - given
        given += stacks[stack]
    each = sample_weight(profile) * numerator / denominator
    scaled = Profile(replace(profile.recording, period_ns=period_ns, sample_weight=each), +stacks)
    return _noted(scaled, WarningCode.SCALED, f"Its weights are scaled by {numerator / denominator:.4g}, {aim}.")
