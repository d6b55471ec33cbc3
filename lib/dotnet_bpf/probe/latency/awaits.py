"""Summing up how the calls of one async method ended, and where they waited."""

from __future__ import annotations

from collections import Counter, defaultdict

from dotnet_bpf.abi.probe import Completion
from dotnet_bpf.probe.latency.histogram import Durations
from dotnet_bpf.probe.results import Await, AwaitSite, Outcomes


class TaskTimes:
    def __init__(self) -> None:
        self.waits: defaultdict[AwaitSite, Durations] = defaultdict(Durations)
        self.wait_counts: Counter[AwaitSite] = Counter()
        self.completions: Counter[int] = Counter()
        self.at_once = 0

    def outcomes(self) -> Outcomes:
        return Outcomes(self.completions[Completion.SUCCESS], self.completions[Completion.FAILURE], self.at_once)

    def awaits(self, total_ns: int) -> list[Await]:
        """The awaits, the one with the most time first. `total_ns` is the time of all calls."""
        times = ((site, durations.summary()) for site, durations in self.waits.items())
        found = (
            Await(site, it, min(1, it.timed * it.mean_ns / (total_ns or 1)), self.wait_counts[site])
            for site, it in times
            if it.timed
        )
        return sorted(found, key=lambda each: -each.share)
