"""--focus, --ignore and --hide, as in pprof."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

from dotnet_bpf.analysis.gaps import gaps
from dotnet_bpf.analysis.source_names import source_name
from dotnet_bpf.model import Diagnostic, Frame, Profile, Stack, WarningCode
from dotnet_bpf.model.units import percent, quantity


class Filters(NamedTuple):
    """The patterns of --focus, --ignore and --hide. Each is searched for in a frame's names, file and module."""

    focus: re.Pattern[str] | None = None  # keep only the stacks with such a frame
    ignore: re.Pattern[str] | None = None  # drop the stacks with such a frame
    hide: re.Pattern[str] | None = None  # drop such frames, and the stacks that have no other

    def apply(self, profile: Profile) -> Profile:
        """The part of the profile that passes the filters. A warning says how much that is."""
        if not any(self):
            return profile
        frames = profile.frames
        focused, ignored, hidden = (_matching(pattern, frames) for pattern in self)

        def shown(stack: Stack) -> Stack:
            wanted = (not self.focus or not focused.isdisjoint(stack)) and ignored.isdisjoint(stack)
            return tuple(filterfalse(hidden.__contains__, stack)) if wanted else ()

        kept = profile.map_stacks(shown)
        note = Diagnostic(WarningCode.FILTERED, self._describe(profile, kept.total))
        return replace(kept, recording=profile.recording.noting(note), complete=None)

    def _describe(self, whole: Profile, kept: int) -> str:
        given = " ".join(f"--{name} '{rule.pattern}'" for name, rule in zip(self._fields, self, strict=True) if rule)
        total = quantity(whole.total, whole.recording.unit)
        return " ".join([f"{given} kept {percent(kept, whole.total)} of {total}.", *gaps(whole, " before filtering")])


def _matching(pattern: re.Pattern[str] | None, frames: set[Frame]) -> set[Frame]:
    if pattern is None:
        return set()
    return {
        frame
        for frame in frames
        if any(
            text and pattern.search(text)
            for text in (frame.name, source_name(frame.name, frame.within), frame.file, frame.module)
        )
    }
