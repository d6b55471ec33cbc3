"""How much two profiles of the same work differ by chance alone.

The number of samples that hit a method is taken to follow a Poisson distribution. That says nothing of a machine
whose speed varies from run to run.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from dotnet_bpf.model import Profile, Unit

DEVIATIONS = 3  # chance makes a weight grow by more than so many standard deviations once in 740 times
_ALLOCATION_DISTANCE = 100 * 1024  # bytes between two of the runtime's samples
_USUAL_PERIOD = 10_000  # microseconds, for a profile of time that does not state its rate


class Noise(NamedTuple):
    """What one sample adds to a weight on each side. It is 0 where every event was counted."""

    before: float
    after: float

    @classmethod
    def between(cls, before: Profile, after: Profile) -> Noise:
        return cls(sample_weight(before), sample_weight(after))

    def margin(self, before: int, after: int) -> float:
        """The greatest difference between these two weights that chance explains."""
        return DEVIATIONS * math.sqrt(self.before * before + self.after * after)

    def explains(self, before: int, after: int) -> bool:
        return abs(after - before) <= self.margin(before, after)


def sample_weight(profile: Profile) -> float:
    recording = profile.recording
    if recording.sample_weight is not None:
        return recording.sample_weight
    lightest = min(filter(None, profile.stacks.values()), default=1)  # it has one sample or more
    if recording.event.startswith("alloc"):
        return _ALLOCATION_DISTANCE
    if recording.unit is Unit.MICROSECONDS and recording.event == "wall":
        return _USUAL_PERIOD  # its lightest stacks are waits, which are timed
    if recording.estimated:
        return lightest
    if recording.unit is Unit.MICROSECONDS and recording.event in ("cpu", ""):
        return min(lightest, _USUAL_PERIOD)
    return 1 if recording.unit is Unit.SAMPLES else 0


def with_sample_weight(profile: Profile) -> Profile:
    """Call it before stacks are filtered or scaled, since they are part of the evidence."""
    return replace(profile, recording=replace(profile.recording, sample_weight=sample_weight(profile)))
