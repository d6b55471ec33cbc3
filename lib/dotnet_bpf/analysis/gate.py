"""Whether a profile has grown by more than is allowed, and which methods did it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from dotnet_bpf.analysis.noise import Noise
from dotnet_bpf.model import Profile
from dotnet_bpf.model.activity import Activity

MAX_CALLERS = 3
_NOTABLE_SHARE = 0.1
# Mostly the cost of being profiled. It is small and uneven, so its percentage can outdo the true culprit's.
_OBSERVING = Activity.EVENTS.value

# Timers decide how much is compiled again before a program ends, so equal runs differ in these by more than chance.
_WARMING = {each.value for each in (Activity.JIT, Activity.INSTRUMENTATION, Activity.OSR)}
_WARMING_VARIANCE = 0.25


class Change(NamedTuple):
    before: int
    after: int
    margin: float  # the greatest difference that noise explains

    @property
    def growth(self) -> int:
        return self.after - self.before

    @property
    def percent(self) -> float:
        return 100 * self.growth / self.before if self.before else math.inf if self.after else 0

    @property
    def within_noise(self) -> bool:
        return abs(self.growth) <= self.margin


class Culprit(NamedTuple):
    """A method whose total grew."""

    name: str
    change: Change
    callers: list[str]  # the nearest first, along the calls that grew most


class Verdict(NamedTuple):
    limit_percent: float
    change: Change
    failed: bool
    culprits: list[Culprit]  # empty if it passed, or if the growth is spread too thinly to tell


def total_change(before: Profile, after: Profile) -> Change:
    """The margin allows for the runtime's warming up only as far as that itself has changed."""
    old, new = _warming(before), _warming(after)
    margin = Noise.between(before, after).margin(before.total, after.total)
    same_way = (new - old) * (after.total - before.total) > 0
    return Change(before.total, after.total, margin + (min(abs(new - old), _WARMING_VARIANCE * old) if same_way else 0))


def _warming(profile: Profile) -> int:
    marks = {frame for frame in profile.frames if frame.name in _WARMING}
    return sum(weight for stack, weight in profile.stacks.items() if not marks.isdisjoint(stack)) if marks else 0


def judge(before: Profile, after: Profile, limit_percent: float) -> Verdict:
    change = total_change(before, after)
    failed = change.percent > limit_percent and not change.within_noise
    return Verdict(limit_percent, change, failed, _culprits(before, after) if failed else [])


def _culprits(before: Profile, after: Profile) -> list[Culprit]:
    """The methods that grew beyond the noise, by percentage, less the callers that only pass a callee's growth on."""
    noise = Noise.between(before, after)
    (old, old_calls), (new, new_calls) = _totals(before), _totals(after)
    changes = {name: Change(old[name], new[name], noise.margin(old[name], new[name])) for name in new - old}
    grown = {name: change for name, change in changes.items() if not change.within_noise}
    callers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    passed_on: Counter[str] = Counter()
    for call, growth in (new_calls - old_calls).items():
        callee, caller = call
        callers[callee][caller] = growth
        if callee in grown and not _is_only_used_more(grown[callee], Change(old_calls[call], new_calls[call], 0)):
            passed_on[caller] += growth
    least = _NOTABLE_SHARE * max((change.growth for change in grown.values()), default=0)
    own = [name for name, change in grown.items() if change.growth - passed_on[name] > max(least, change.margin)]
    # Methods that call each other pass all their growth on.
    names = sorted(own or grown, key=lambda name: (name == _OBSERVING, -grown[name].percent, -grown[name].growth, name))
    return [
        Culprit(name, grown[name], _call_path(name, callers)) for name in names if not _only_varied(name, grown[name])
    ]


def _only_varied(name: str, change: Change) -> bool:
    return name in _WARMING and change.growth <= change.margin + _WARMING_VARIANCE * change.before


def _is_only_used_more(callee: Change, call: Change) -> bool:
    """Whether one caller's calls grew and the callee's other calls hardly did. A slower callee would slow them all."""
    others = Change(callee.before - call.before, callee.after - call.after, 0)
    return others.before >= _NOTABLE_SHARE * callee.before > 0 and others.percent < call.percent / 2


def _totals(profile: Profile) -> tuple[Counter[str], Counter[tuple[str, str]]]:
    """The weights by method, and by callee and caller. Each counts once in a stack."""
    methods: Counter[str] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    for stack, weight in profile.stacks.items():
        names = [frame.name for frame in stack]
        if _OBSERVING in names:
            del names[: names.index(_OBSERVING)]
        for name in set(names):
            methods[name] += weight
        for call in set(pairwise(names)):
            if call[0] != call[1]:
                calls[call] += weight
    return methods, calls


def _call_path(name: str, callers: dict[str, Counter[str]]) -> list[str]:
    path = [name]
    while len(path) <= MAX_CALLERS:
        ranked = [caller for caller, _ in callers[path[-1]].most_common() if caller not in path]
        if not ranked:
            break
        path.append(ranked[0])
    return path[1:]
