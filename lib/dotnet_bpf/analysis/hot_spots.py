"""The figures that the table, the JSON and the live view show of a profile."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.categories import Category, category, is_managed
from dotnet_bpf.analysis.grouping import weights_by_root
from dotnet_bpf.analysis.own_code import OwnMethod, blame, is_own, own_methods
from dotnet_bpf.model import FrameKind, Profile, Stack

_WAITS = ("offcpu", "wall", "lock")
_HOST_RUN = r"(WebApplication|WebHostExtensions|HostingAbstractionsHostExtensions)::(Run|WaitForShutdown)\b"
_MAIN = r".*::([Mm]ain|<Main>\$?)(\(|$)"
_PARKED = r"""(?x) Console::Read | Thread::(Sleep|Join) | \[Thread\.(Sleep|Join)
    | (WaitHandle|ManualResetEventSlim|SemaphoreSlim|Task)::(Internal)?Wait | TaskAwaiter """
WHOLE_RUN = 0.9  # the least share of a run that counts as all of it


class Group(NamedTuple):
    """One group of --by: the weight of the stacks that have the same root frames."""

    roots: tuple[str, ...]  # the outermost first
    weight: int
    heaviest: OwnMethod


class HotSpots:
    """A profile's rankings. Each is worked out when it is first asked for."""

    def __init__(self, profile: Profile, plumbing: bool = False) -> None:
        self.profile = readable(profile, plumbing)
        self.total = profile.total
        self.is_of_waits = profile.recording.event in _WAITS

    @cached_property
    def shutdown_waits(self) -> dict[Stack, int]:
        return shutdown_waits(self.profile)

    @cached_property
    def stacks(self) -> Mapping[Stack, int]:
        """The profile's stacks, without `shutdown_waits`."""
        stacks, left_out = self.profile.stacks, self.shutdown_waits
        return {stack: weight for stack, weight in stacks.items() if stack not in left_out} if left_out else stacks

    @cached_property
    def own(self) -> list[OwnMethod]:
        return own_methods(self.stacks, waiting=self.is_of_waits)

    @cached_property
    def groups(self) -> list[Group]:
        """The heaviest first."""
        groups = [
            Group(roots, stacks.total(), own_methods(stacks, waiting=self.is_of_waits)[0])
            for roots, stacks in weights_by_root(self.profile).items()
        ]
        return sorted(groups, key=lambda group: (-group.weight, group.roots))

    @cached_property
    def weights(self) -> tuple[Counter[str], Counter[str]]:
        return method_weights(self.stacks)

    @cached_property
    def working(self) -> Mapping[Stack, int]:
        """The stacks whose leaf is worth showing. Every wait ends in the same few functions of the kernel."""
        if not self.is_of_waits:
            return self.stacks
        running: Counter[Stack] = Counter()
        for labels, stacks in self.profile.by_labels.items():
            running.update(stacks if labels.state == "running" else {})
        return running

    @cached_property
    def leaves(self) -> Counter[str]:
        return method_weights(self.working)[0] if self.is_of_waits else self.weights[0]

    @cached_property
    def categories(self) -> Counter[Category]:
        """The self weights by whose code it is. It is empty for folded text, which leaves the kinds to a guess."""
        whose = functools.cache(category)
        own: Counter[Category] = Counter()
        for stack, weight in self.working.items():
            own[whose(stack[0]) if stack else Category.OTHER] += weight
        return own if any(stack[0].module for stack in self.working if stack) else Counter()


def method_weights(stacks: Mapping[Stack, int]) -> tuple[Counter[str], Counter[str]]:
    """Self and total weights by name. A method that recurses counts once in each stack."""
    own: Counter[str] = Counter()
    total: Counter[str] = Counter()
    name_of = attrgetter("name")
    for stack, weight in stacks.items():
        if stack:
            own[stack[0].name] += weight
        for name in set(map(name_of, stack)):
            total[name] += weight
    return own, total


def notable_callers(*each: Mapping[Stack, int], own_only: bool = False) -> tuple[set[str], str]:
    """The names to rank by total, and what to call that order. Native code would fill it with how threads start."""
    frames = {frame for stacks in each for frame in set(chain.from_iterable(stacks))}
    code = {frame.name for frame in frames if frame.kind is not FrameKind.LABEL}
    own = {frame.name for frame in frames if own_only and is_own(frame)}
    managed = {frame.name for frame in frames if is_managed(frame)}
    names, which = (own, "application") if own else (managed, "managed")
    return (names, f"total ({which} only)") if names and names != code else (code, "total")


def shutdown_waits(profile: Profile) -> dict[Stack, int]:
    """The readable stacks in which a main thread only waits for the program's end, unless there are no others."""
    recording, stacks = profile.recording, profile.stacks
    if recording.event not in ("offcpu", "wall"):
        return {}
    whole_run = WHOLE_RUN * recording.duration_ns / 1000
    found = {stack: weight for stack, weight in stacks.items() if awaits_shutdown(stack, weight >= whole_run > 0)}
    return found if len(found) < len(stacks) else {}


def awaits_shutdown(stack: Stack, for_the_whole_run: bool) -> bool:
    method, doing = blame(stack, waiting=True)
    if method is None:
        return False
    return bool(
        re.match(_HOST_RUN, doing) or (for_the_whole_run and re.match(_MAIN, method.name) and re.match(_PARKED, doing))
    )
