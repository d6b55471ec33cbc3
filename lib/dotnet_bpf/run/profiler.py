"""A collector with what every event shares: the times, the process, and the choice of user or kernel frames."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dotnet_bpf.collect.base import Collector, Request
from dotnet_bpf.collect.events import find_event
from dotnet_bpf.model import Ending, RawProfile, RawStack
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow, Targets


class Profiler:
    """After each `drain`, the targets can name all of its addresses."""

    def __init__(self, request: Request, targets: Targets) -> None:
        self._request = request
        self._targets = targets
        self._collector: Collector = find_event(request.event).load().create(request, targets)
        self._since_ns = 0
        self._stopped_ns: int | None = None

    def arm(self) -> None:
        self._collector.arm()
        self._since_ns = time.monotonic_ns()

    def descriptors(self) -> Iterable[int]:
        return self._collector.descriptors()

    def poll(self) -> None:
        self._collector.poll()

    def disarm(self) -> None:
        self._stopped_ns = time.monotonic_ns()
        self._collector.disarm()

    def drain(self) -> RawProfile:
        since_ns, self._since_ns = self._since_ns, self._stopped_ns or time.monotonic_ns()
        raw = self._collector.drain()
        self._targets.sync()
        stacks: Counter[RawStack] = Counter()
        for stack, weight in raw.stacks.items():
            if shown := self._shown(stack):
                stacks[shown] += weight
        start_ns = time.time_ns() - (time.monotonic_ns() - since_ns)
        recording = replace(raw.recording, start_ns=start_ns, duration_ns=self._since_ns - since_ns)
        if self._targets.follow is Follow.ALL:
            recording.process = "all .NET processes"
        elif main := self._main_target():
            recording.process, recording.pid = main.name, main.pid
        return RawProfile(recording, dict(stacks))

    def close(self) -> None:
        self._collector.close()

    def _shown(self, stack: RawStack) -> RawStack | None:
        target = self._targets.at(stack.pid, stack.time_ns)
        if target is None and self._targets.follow is Follow.CHILDREN:
            return None  # our own code, in a child that had yet to exec
        if self._targets.follow is Follow.ALL:
            stack = stack._replace(process=f"{target.name if target else '[unknown]'}/{stack.pid}")
        if not self._request.user_frames and stack.ending is not Ending.LOST:
            return stack._replace(user=(), ending=Ending.COMPLETE) if stack.kernel else None
        return stack if self._request.kernel_frames or not stack.kernel else stack._replace(kernel=())

    def _main_target(self) -> Target | None:
        """The first that runs .NET, since a command may be a script that starts it."""
        return min(self._targets.all, key=lambda target: (target.runtime is None, target.started_ns), default=None)
