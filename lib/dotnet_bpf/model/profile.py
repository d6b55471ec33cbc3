"""What a report is made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import chain
from typing import NamedTuple

from dotnet_bpf.model.diagnostics import Diagnostic
from dotnet_bpf.model.sample import Labels
from dotnet_bpf.model.stack import LOST_FRAME, TRUNCATED_FRAME, Frame, Stack


class Unit(Enum):
    """What a profile's weights count."""

    SAMPLES = "samples"
    MICROSECONDS = "microseconds"
    BYTES = "bytes"
    THROWS = "throws"
    CALLS = "calls"


class Histogram(NamedTuple):
    """A log2 histogram that goes with a profile, such as that of GC pauses."""

    title: str
    unit: str  # bcc's spelling: nsecs, usecs, msecs
    buckets: tuple[tuple[int, int, int], ...]  # low, high (inclusive), count


@dataclass
class Recording:
    """What was measured, when, and how far the figures can be trusted."""

    event: str
    unit: Unit
    process: str = ""  # its name
    pid: int = 0  # 0 if there were several, or it is not known
    start_ns: int = 0  # since the Unix epoch
    duration_ns: int = 0
    period_ns: int = 0  # the CPU time that one sample stands for, where there is one
    estimated: bool = False  # the weights are scaled up from a part of the events
    lost_events: int = 0  # dropped before they had a weight, so in no stack
    diagnostics: list[Diagnostic] = field(default_factory=list)
    histograms: list[Histogram] = field(default_factory=list)
    slice_ms: int = 0  # the length of a slice of the timeline, or 0 if there is none
    sample_weight: float | None = None  # what one sample adds to a weight, if known; 0 if every event was counted

    @property
    def warnings(self) -> list[str]:
        return [diagnostic.text for diagnostic in self.diagnostics]

    def noting(self, *diagnostics: Diagnostic) -> Recording:
        """A copy that has these too."""
        return replace(self, diagnostics=[*self.diagnostics, *diagnostics])


@dataclass
class Profile:
    """Weights by symbolized stack."""

    recording: Recording
    stacks: dict[Stack, int]
    complete: int | None = None  # the weight of the stacks that reach their thread's start, if known
    # The same weights, split by their labels. It is empty where the labels are not known.
    by_labels: dict[Labels, dict[Stack, int]] = field(default_factory=dict, compare=False, repr=False)

    def map_stacks(self, change: Callable[[Stack], Stack]) -> Profile:
        """A profile with each stack changed, under the same labels. One that becomes empty is dropped."""
        changed = {stack: change(stack) for stack in self.stacks}

        def mapped(weights: dict[Stack, int]) -> dict[Stack, int]:
            sums: dict[Stack, int] = {}
            for stack, weight in weights.items():
                if new := changed[stack]:
                    sums[new] = sums.get(new, 0) + weight
            return sums

        stacks = mapped(self.stacks)
        groups = ((labels, stacks if each is self.stacks else mapped(each)) for labels, each in self.by_labels.items())
        return replace(self, stacks=stacks, by_labels={labels: weights for labels, weights in groups if weights})

    @property
    def frames(self) -> set[Frame]:
        return set(chain.from_iterable(self.stacks))

    @property
    def total(self) -> int:
        return sum(self.stacks.values())

    @property
    def lost(self) -> int:
        return sum(weight for stack, weight in self.stacks.items() if LOST_FRAME in stack)

    @property
    def truncated(self) -> int:
        return sum(weight for stack, weight in self.stacks.items() if TRUNCATED_FRAME in stack)
