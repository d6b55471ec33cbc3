"""Showing a profile's labels, as a root frame for each process or thread."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from dotnet_bpf.model import Frame, FrameKind, Labels, Profile, Stack


class Grouping(NamedTuple):
    """Which labels a report keeps apart."""

    process: bool = False
    thread: bool = False

    def roots(self, labels: Labels) -> Stack:
        """The frames that go above a stack, leaf first."""
        thread = [f"{labels.thread}/{labels.tid}"] if self.thread and labels.tid else []
        process = [f"{labels.process}/{labels.pid}"] if self.process else []
        return tuple(Frame(name, FrameKind.LABEL) for name in (*thread, *process))

    def apply(self, profile: Profile) -> Profile:
        if not any(self):
            return profile
        stacks: Counter[Stack] = Counter()
        by_labels = {}
        for labels, weights in profile.by_labels.items():
            roots = self.roots(labels)
            by_labels[labels] = {stack + roots: weight for stack, weight in weights.items()}
            stacks.update(by_labels[labels])
        return Profile(profile.recording, stacks, profile.complete, by_labels)
