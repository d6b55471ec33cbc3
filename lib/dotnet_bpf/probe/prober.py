"""A whole probe, as the run loop takes it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable

from dotnet_bpf.model import Ending, Recording, Unit
from dotnet_bpf.probe.accuracy import as_warnings
from dotnet_bpf.probe.attach.follower import Follower
from dotnet_bpf.probe.counters import Tallies
from dotnet_bpf.probe.program import FILE, defines
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import ProbeReport, SlowCall
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.probe.summary import Summary
from dotnet_bpf.probe.values.shapes import Kind
from dotnet_bpf.run.throttle import Brake
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.symbols.stacks import StackNamer
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.counts import StackCounts, Tagged, full_table_warnings
from dotnet_bpf.unwind.unwinder import Walker

_GLIMPSE_FRAMES = 6  # enough to get past an async method's plumbing to its caller


class Prober:
    """It probes the first of the targets. Raises Error if the request cannot be met."""

    def __init__(self, request: ProbeRequest, targets: Targets) -> None:
        self._request = request
        self._targets = targets
        self.target = target = targets.all[0]
        family = target.runtime.family if target.runtime else Family.CORECLR
        self._walker = Walker(targets, FILE, request.storage_size, defines(request, family))
        try:
            self._selection = Selection(target, request)
            self._counts = StackCounts(self._walker)
            self._tallies = Tallies(self._walker.program, request, self._selection.code.types)
            self._follower = Follower(self._selection, self._walker, self._counts, request)
        except BaseException:
            self._walker.close()
            raise
        self._brake = Brake(self._follower.sites, request.max_rate)
        self._since = 0.0
        self._stopped: float | None = None

    @property
    def method_names(self) -> list[str]:
        return list(dict.fromkeys(method.name for method in self._selection.methods))

    @property
    def warnings(self) -> list[str]:
        """Those that hold now."""
        with self._follower.sites.lock:
            doubts = self._selection.doubts.current()
        return [*as_warnings(doubts), *self._selection.notes, *self._targets.warnings]

    def arm(self) -> None:
        self._walker.wait_ready()
        self._follower.arm()
        self._walker.poll()
        self._since = time.monotonic()
        self._brake.start()

    def descriptors(self) -> Iterable[int]:
        return self._walker.descriptors()

    def poll(self) -> None:
        self._walker.poll()
        self._follower.poll()
        if self._reads_types():
            self._tallies.name_types()

    def disarm(self) -> None:
        self._brake.stop()
        self._stopped = time.monotonic()
        self._follower.disarm()

    def drain(self) -> ProbeReport:
        running, until = self._stopped is None, self._stopped or time.monotonic()
        weights = self._counts.drain(running=running, stacks_in_use=self._tallies.stacks_in_use())
        estimate = self._brake.take_warning()
        self._targets.sync()
        doubts, partly_timed = self._follower.take_doubts(running=running, until=until)
        summary = self._summary()
        summary.add_stacks(weights)
        summary.add_tallies(self._tallies.take_tallies())
        summary.add_values(self._tallies.take_values(), self._tallies.type_name)
        if estimate:
            doubts = {estimate: set(self._selection.methods), **doubts}
        methods = summary.methods(doubts, partly_timed)

        recording = self._recording(until, estimated=bool(estimate))
        recording.warnings += summary.warnings + self._selection.notes + self._targets.warnings
        recording.warnings += full_table_warnings((stack for _, stack in weights), self._request.storage_size)
        if self.target.ended and self.target.process.alive:
            recording.warnings.append("the process went on to run another program, which ended the probe")
        self._since = until
        return ProbeReport(recording, methods)

    def glimpse(self) -> ProbeReport:
        """The calls so far, with their direct callers only. They stay for the next report."""
        weights: Counter[Tagged] = Counter()
        for (body, stack), weight in self._counts.peek().items():
            short = stack._replace(user=stack.user[:_GLIMPSE_FRAMES], time_ns=0)
            weights[Tagged(body, short._replace(ending=Ending.COMPLETE) if stack.user else short)] += weight
        summary = self._summary()
        summary.add_stacks(weights)
        return ProbeReport(self._recording(time.monotonic(), estimated=self._brake.engaged), summary.methods({}))

    def take_slow_calls(self) -> list[SlowCall]:
        calls = self._tallies.take_slow_calls()
        self._walker.catch_up()
        summary, to_epoch_ns = self._summary(), time.time_ns() - time.monotonic_ns()
        slow = []
        for end_ns, duration_ns, stack_id, number, thread in calls:
            body = self._follower.bodies[number]
            stack = summary.stack(body, self._walker.stack(stack_id, self.target.pid))
            slow.append(SlowCall(duration_ns, end_ns + to_epoch_ns, thread, stack))
        return slow

    def close(self) -> None:
        self._walker.close()

    def _summary(self) -> Summary:
        namer = StackNamer(self._targets.symbolizer_at, self._targets.kernel_names.name)
        return Summary(self._request, self._selection, self._follower.bodies, namer)

    def _recording(self, until: float, *, estimated: bool) -> Recording:
        start_ns = time.time_ns() - int((time.monotonic() - self._since) * 1e9)
        duration_ns = int((until - self._since) * 1e9)
        target = self.target
        return Recording("calls", Unit.CALLS, target.name, target.pid, start_ns, duration_ns, estimated=estimated)

    def _reads_types(self) -> bool:
        shown = (argument for body in self._follower.bodies if body.plan for argument in body.plan.shown if argument)
        return any(argument.shape.kind in (Kind.OBJECT, Kind.SHARED) for argument in shown)
