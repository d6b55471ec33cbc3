"""A whole probe on one target."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from dotnet_bpf.abi.probe import Completion
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.model import Diagnostic, Ending, Recording, Stack, Unit, WarningCode
from dotnet_bpf.model.throttling import Throttleable
from dotnet_bpf.probe.accuracy import Accuracy, as_diagnostics
from dotnet_bpf.probe.attach.follower import Follower
from dotnet_bpf.probe.counters import Counters, RawCall
from dotnet_bpf.probe.estimates.scaling import Sampling
from dotnet_bpf.probe.program import load_program
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import Call, ProbeReport
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.probe.summary import Summary
from dotnet_bpf.probe.values.shapes import Kind
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.counts import StackCounts, full_storage_warnings
from dotnet_bpf.unwind.unwinder import Unwinder

_PREVIEW_FRAMES = 6  # enough to get past an async method's infrastructure to its caller
_PROGRAM_REPLACED = Diagnostic(
    WarningCode.PROGRAM_REPLACED, "the process went on to run another program, which ended the probe"
)


class ReportEnd(NamedTuple):
    """The end of the time that a report is about."""

    time: float
    sampling: Sampling


class Prober:
    """The probe of a request's methods. Raises Error if the request cannot be met.

    One thread calls `poll`, and another may call `drain` meanwhile.
    """

    def __init__(
        self, request: ProbeRequest, target: Target, unwinder: Unwinder, program: Program | None = None
    ) -> None:
        self.target = target
        self._request = request
        self._unwinder = unwinder
        program = program or load_program(unwinder, request, target.runtime)
        self._selection = Selection(target, request)
        self.close = partial(unwinder.unload, program)  # after `disarm`. The end of the run does that too
        self._counts = StackCounts(unwinder, program)
        self._counters = Counters(program, request, self._selection.code.types)
        self._follower = Follower(self._selection, program, self._counts, request)
        self._reporting = threading.Lock()
        self._since = 0.0
        self._stopped: float | None = None

    @property
    def sites(self) -> Throttleable:
        return self._follower.sites

    @property
    def method_names(self) -> list[str]:
        awaited = (pattern.text for pattern in self._selection.catalog.awaited)
        return [*dict.fromkeys(method.name for method in self._selection.methods), *awaited]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings that hold now."""
        with self._follower.sites.lock:
            missed = self._selection.missed_calls.current()
        return [*as_diagnostics(self._selection.accuracy(missed).reasons), *self._other_diagnostics()]

    def arm(self) -> None:
        self._selection.tasks.prepare(self._selection.methods)
        try:
            self._follower.arm()
        except BaseException:
            self._selection.tasks.stop()
            raise
        self._since = time.monotonic()

    def poll(self) -> None:
        """During a report it does nothing. New code is still armed, by the JIT watch's own thread."""
        if self._stopped is None and self._reporting.acquire(blocking=False):
            try:
                self._follower.poll()
                self._selection.tasks.prepare(self._selection.methods)
                if self._reads_types():
                    self._counters.name_types()
            finally:
                self._reporting.release()

    def rest(self) -> None:
        """Pauses, and gives the debug registers back, which pays for a long pause. `sites.resume` ends it."""
        sites = self._follower.sites
        sites.pause()
        with sites.lock:
            sites.registers.give_back()

    @property
    def awaits_an_assembly(self) -> bool:
        return bool(self._selection.not_loaded())

    def take_in_assemblies(self) -> None:
        """Does at once what `poll` would do soon. Any thread may call it."""
        self._follower.take_in_assemblies()

    def disarm(self) -> None:
        self._stopped = time.monotonic()
        with self._reporting:
            try:
                self._follower.disarm()
            finally:
                self._selection.tasks.stop()

    def start_report(self) -> ReportEnd:
        """Ends the time that the next `drain` is about. The caller then ends the epoch."""
        until = self._stopped or time.monotonic()
        sampling = Sampling(self._follower.multiplexer.shares(clear=True))
        return ReportEnd(until, sampling)

    def drain(self, end: ReportEnd, throttling: Diagnostic | None, *, saturated: bool = False) -> ProbeReport:
        """The report up to `end`. `throttling` says why all counts are estimates, if they are."""
        until, sampling = end.time, end.sampling._replace(throttled=bool(throttling), saturated=saturated)
        counts = self._counts.take()
        self.target.sync()
        with self._reporting:
            running = self._stopped is None
            missed, partly_timed = self._follower.take_reasons(running=running, until=until)
            summary = self._summary()
            summary.add(counts, self._counters.take(self._unwinder.epoch), sampling)
            accuracy = self._selection.accuracy(missed)
            if throttling:
                accuracy = accuracy.adding(throttling, set(self._selection.methods))
            methods = summary.methods(accuracy, partly_timed)

        recording = self._recording(until, estimated=bool(throttling or sampling.shares))
        recording.diagnostics += [*summary.diagnostics, *self._other_diagnostics()]
        recording.diagnostics += full_storage_warnings((each.stack for each in counts), self._request.storage_size)
        if self.target.ended and self.target.process.alive:
            recording.diagnostics.append(_PROGRAM_REPLACED)
        self._since = until
        return ProbeReport(recording, methods)

    def stacks_in_use(self) -> Iterable[int]:
        return self._counters.stacks_in_use()

    def preview(self, *, throttled: bool) -> ProbeReport:
        """The calls so far, with their direct callers only. They stay for the next report."""
        summary = self._summary()
        stacks = [
            each._replace(stack=each.stack._replace(user=each.stack.user[:_PREVIEW_FRAMES], ending=Ending.COMPLETE))
            if each.stack.user
            else each
            for each in self._counts.peek()
        ]
        shares = self._follower.multiplexer.shares(clear=False)
        summary.add(stacks, self._counters.peek(), Sampling(shares, throttled))
        estimated = throttled or bool(shares)
        with self._follower.sites.lock:
            accuracy = Accuracy(self._selection.evidence.proven, self._selection.missed_calls.current())
            partly_timed = set(self._follower.partly_timed)
        methods = summary.methods(accuracy, partly_timed)
        return ProbeReport(self._recording(time.monotonic(), estimated=estimated), methods)

    def take_calls(self) -> list[Call]:
        """The single calls that have ended since the last time: the slow ones, or all."""
        calls = self._counters.take_calls()
        if self._stopped and self._request.sends_every_call:
            calls += self._counters.take_unfinished_calls()
        self._unwinder.stacks.catch_up()
        summary, to_epoch_ns = self._summary(), time.time_ns() - time.monotonic_ns()

        @functools.cache
        def stack(number: int, stack_id: int) -> Stack:
            return summary.stack(self._follower.bodies[number], self._unwinder.stacks.get(stack_id, self.target.pid))

        def described(call: RawCall) -> Call:
            start_ns, duration_ns, stack_id, number, thread, completion = call.header
            body, await_site = self._follower.bodies[number], self._selection.tasks.await_site
            waits = ((await_site(body.method, state), waited) for state, waited in enumerate(call.waited_ns) if waited)
            return Call(
                start_ns + to_epoch_ns,
                duration_ns or None,
                thread,
                stack(number, stack_id),
                summary.values.of_call(body, call.values, has_ended=bool(duration_ns)),
                completion == Completion.FAILURE if completion else None,
                tuple(sorted(waits, key=lambda wait: -wait[1])),
            )

        return [described(call) for call in calls if self._follower.bodies[call.header.body].is_called]

    def _other_diagnostics(self) -> list[Diagnostic]:
        selection = self._selection
        return [*selection.notes, *selection.not_probed(), *self._unwinder.diagnostics, *self.target.diagnostics]

    def _summary(self) -> Summary:
        symbolizer = StackSymbolizer(lambda _pid, _time: self.target.symbolizer, lambda _address: None)
        return Summary(self._request, self._selection, self._follower.bodies, symbolizer, self._counters.type_name)

    def _recording(self, until: float, *, estimated: bool) -> Recording:
        start_ns = time.time_ns() - int((time.monotonic() - self._since) * 1e9)
        duration_ns = int((until - self._since) * 1e9)
        target = self.target
        return Recording("calls", Unit.CALLS, target.name, target.pid, start_ns, duration_ns, estimated=estimated)

    def _reads_types(self) -> bool:
        shown = (argument for body in self._follower.bodies if body.plan for argument in body.plan.shown if argument)
        return any(argument.shape.kind in (Kind.OBJECT, Kind.SHARED) for argument in shown)
