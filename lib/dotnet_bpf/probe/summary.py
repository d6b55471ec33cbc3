"""Putting what was counted for each body together under its method."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from itertools import dropwhile

from dotnet_bpf.abi.probe import MAX_AWAITS, CounterKind
from dotnet_bpf.model import Diagnostic, Diagnostics, Ending, Frame, FrameKind, RawStack, Stack, Tier, WarningCode
from dotnet_bpf.probe.accuracy import Accuracy, as_diagnostics
from dotnet_bpf.probe.attach.bodies import TrackedBody
from dotnet_bpf.probe.counters import Counts
from dotnet_bpf.probe.estimates.multiplexing import TIMED_TURN_SECONDS
from dotnet_bpf.probe.estimates.scaling import Sampling, Scaling
from dotnet_bpf.probe.latency.awaits import TaskTimes
from dotnet_bpf.probe.latency.histogram import Durations
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import MethodReport
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.probe.values.tables import ValueTables
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.unwind.counts import Counted

_ASYNC_START = r"System\.Runtime\.CompilerServices\.\w*Async\w*MethodBuilder[^:]*::Start"
_UNDECIDED = Diagnostic(
    WarningCode.UNREADABLE_ARGUMENT,
    "some calls of {} are missing, because what decides whether they count could not be read",
)
_RESULTS_UNSEEN = Diagnostic(
    WarningCode.UNREADABLE_ARGUMENT,
    "some calls of {} may be missing: the filter asks about the result, and an exit has no probe "
    "(a tail call, or no free debug register)",
)
_MULTIPLEXED = Diagnostic(
    WarningCode.TAKING_TURNS,
    "{} were multiplexed on the debug registers, so their counts are estimates, and rare calls or spurts may be missed",
    "For exact counts, probe no more JIT methods than there are debug registers",
)
_TIMED_MULTIPLEXED = replace(
    _MULTIPLEXED,
    hint=f"A call is followed only if it ends within its slice of {TIMED_TURN_SECONDS:g} s, so slow ones are too few. "
    "For right times, probe at most two JIT methods",
)
_OUTRUNS = Diagnostic(
    WarningCode.THROTTLED,
    "the probe may have set the pace while it was on, so the count of {} is a lower bound, and may be far too low",
    "Probe a caller, or use dotnet-profile",
)
_ONLY_SEEN_CALLS = Diagnostic(
    WarningCode.SLOW_CALLS_DROPPED, "only the calls that were seen are printed, and an estimate stands for more"
)
_ROUNDING = 0.01  # counts that were scaled one by one may differ by this much


class Summary:
    """The methods of one report, as their counts are added."""

    def __init__(
        self,
        request: ProbeRequest,
        selection: Selection,
        bodies: Sequence[TrackedBody],
        symbolizer: StackSymbolizer,
        type_name: Callable[[int], str],
    ) -> None:
        self._request = request
        self._selection = selection
        self._bodies = bodies
        self._symbolizer = symbolizer
        self._reports: dict[str, MethodReport] = {}
        self._methods: dict[str, set[ProbedMethod]] = defaultdict(set)
        self._durations: dict[str, Durations] = defaultdict(Durations)
        self._tasks: dict[str, TaskTimes] = defaultdict(TaskTimes)
        self._undecided: set[ProbedMethod] = set()
        self._unsent = 0
        self._scaling: Scaling | None = None
        self._families: dict[str, set[Hashable]] = defaultdict(set)
        self._multiplexed: set[ProbedMethod] = set()
        self.diagnostics = Diagnostics()
        self.values = ValueTables(request, selection.hidden, type_name, self.diagnostics)

    def add(self, stacks: Sequence[Counted], counts: Counts, sampling: Sampling) -> None:
        lost = RawStack(self._selection.target.pid, ending=Ending.LOST)
        stackless = ((key.body, it.times) for key, it in counts.counters if key.kind == CounterKind.STACKLESS)
        stacks = [*stacks, *(Counted(number, lost, times) for number, times in stackless)]
        scaling = self._scaling = Scaling(sampling, self._bodies, stacks, counts)
        for counted in sorted(stacks, key=lambda counted: counted.stack.time_ns):
            if body := self._called(counted.tag):
                self._report(body).stacks[self.stack(body, counted.stack)] += scaling.scale(body, counted.weight)
                self._families[self.name(body)].add(body.family)
        for body in self._bodies:
            if body.is_called and body.family in sampling.shares:
                self._multiplexed.add(body.method)
                self._families[self._report(body).name].add(body.family)
        self._add_counts(counts, scaling)

    def _add_counts(self, counts: Counts, scaling: Scaling) -> None:
        def scaled(body: TrackedBody, times: int, total_ns: int) -> tuple[int, int]:
            count = scaling.scale(body, times)
            return count, total_ns * count // (times or 1)

        for (_, number, kind, which), (times, total) in counts.counters:
            body = self._called(number)
            if body is None:
                continue
            if kind == CounterKind.LATENCY:
                self._durations[self._report(body).name].add(which, *scaled(body, times, total))
            elif kind == CounterKind.WAITS:
                site = self._selection.tasks.await_site(body.method, which)
                self._tasks[self.name(body)].wait_counts[site] += scaled(body, times, total)[1]
            elif kind == CounterKind.AWAIT:
                site = self._selection.tasks.await_site(body.method, which % MAX_AWAITS)
                self._tasks[self.name(body)].waits[site].add(which // MAX_AWAITS, *scaled(body, times, total))
            elif kind == CounterKind.COMPLETION:
                self._tasks[self.name(body)].completions[which] += times
            elif kind == CounterKind.AT_ONCE:
                self._tasks[self.name(body)].at_once += times
            elif kind == CounterKind.UNLISTED:
                self.values.add(self._report(body), body, which, None, scaling.scale(body, times))
            elif kind == CounterKind.UNGROUPED:
                self.values.add_time(self._report(body), body, None, which, *scaled(body, times, total))
            elif kind == CounterKind.UNDECIDED:
                self._undecided.add(body.method)
                self.values.warn_unreadable(body.plan.faults if body.plan else ())
            elif kind == CounterKind.UNSENT:
                self._unsent += times
        by_id = {}
        for value, (times, value_id) in counts.values:
            if body := self._called(value.body):
                by_id[value_id] = body, value
                self.values.add(self._report(body), body, value.argument, value, scaling.scale(body, times))
        for (value_id, _, bucket), (times, total) in counts.groups:
            if value_id in by_id:
                body, value = by_id[value_id]
                self.values.add_time(self._report(body), body, value, bucket, *scaled(body, times, total))

    def methods(self, accuracy: Accuracy, partly_timed: Collection[ProbedMethod]) -> list[MethodReport]:
        """A report for each method, the busiest first. A method that was not called is there too."""
        accuracy = accuracy.adding(_UNDECIDED, self._undecided)
        accuracy = accuracy.adding(_RESULTS_UNSEEN, set(partly_timed) if self._request.filters_by_result else set())
        accuracy = accuracy.adding(
            _TIMED_MULTIPLEXED if self._request.follows_exits else _MULTIPLEXED, self._multiplexed
        )
        self.diagnostics.add(*as_diagnostics(accuracy.reasons))
        exact = accuracy.exact
        reported = set().union(*self._methods.values())
        for method in self._selection.methods:
            if method not in reported or not self._request.signatures:
                self._report_named(method.source.signature if self._request.signatures else method.name, method)
        for name, report in self._reports.items():
            report.exact = self._methods[name] <= exact
            report.estimate = self._scaling.estimate(self._families[name]) if self._scaling else None
            if self._request.latency:
                report.latency = self._durations[name].summary()
            unseen = self.values.complete(report, self._methods[name])
            unseen = report.calls - report.latency.timed if report.latency else unseen
            if asynchronous := [method for method in self._methods[name] if self._selection.tasks.covers(method)]:
                self._complete_tasks(report, self._why_not_timed(report, asynchronous, partly_timed))
            if not report.not_timed:
                self._explain_unseen_ends(report, unseen, any(each in partly_timed for each in self._methods[name]))
        if bounded := [
            self._methods[name] for name, it in self._reports.items() if it.estimate and it.estimate.is_lower_bound
        ]:
            self.diagnostics.add(*as_diagnostics({_OUTRUNS: set().union(*bounded)}))
        if self._request.sends_calls and any(report.estimate for report in self._reports.values()):
            self.diagnostics.add(_ONLY_SEEN_CALLS)
        if self._unsent:
            message = f"{self._unsent:,} calls came too fast to be printed. They are in the totals"
            hint = "Raise --slower-than" if self._request.slower_than_ns else "Narrow them down with --where"
            self.diagnostics.add(Diagnostic(WarningCode.SLOW_CALLS_DROPPED, message, hint, count=self._unsent))
        return sorted(self._reports.values(), key=lambda report: (-report.calls, report.name))

    def name(self, body: TrackedBody) -> str:
        source = body.method.source
        if not self._request.signatures:
            return source.qualified_name
        of_type, of_method = body.instantiation
        if body.method.state_machine:  # its type arguments are the owner's, and then the method's own
            own = sum(map(int, re.findall(r"`(\d{1,5})", source.owner)))
            of_type, of_method = of_type[:own], of_type[own:]
        return source._replace(type_arguments=_bracketed(of_type), name=source.name + _bracketed(of_method)).signature

    def stack(self, body: TrackedBody, raw: RawStack) -> Stack:
        """A call's stack. It starts with the method, by its source name, and its direct caller."""
        frames = tuple(dropwhile(lambda frame: frame.inlined, self._symbolizer.symbolize(raw)))
        callers = frames[1 if raw.user else 0 :]
        if body.method.state_machine:
            while callers and re.match(_ASYNC_START, callers[0].name):
                callers = callers[1:]
            if callers and re.sub(r"\[.*\](?=::)|\(.*", "", callers[0].name) == body.method.name:
                callers = callers[1:]
        kind = FrameKind.READY_TO_RUN if body.tier is Tier.READY_TO_RUN else FrameKind.JIT
        leaf = Frame(self.name(body), kind, body.method.source.assembly)
        if frames and frames[0].module == leaf.module:
            leaf = leaf._replace(own=frames[0].own, within=frames[0].within)
        return (leaf, *callers)

    def _called(self, number: int) -> TrackedBody | None:
        return self._bodies[number] if self._bodies[number].is_called else None

    def _report(self, body: TrackedBody) -> MethodReport:
        return self._report_named(self.name(body), body.method)

    def _report_named(self, name: str, method: ProbedMethod) -> MethodReport:
        self._methods[name].add(method)
        return self._reports.setdefault(name, MethodReport(name))

    def _why_not_timed(
        self, report: MethodReport, methods: Sequence[ProbedMethod], partly_timed: Collection[ProbedMethod]
    ) -> str:
        """Why an async method gets no times, or nothing. In each case its slow calls would be missing."""
        if refusal := next(filter(None, map(self._selection.tasks.refusal, methods)), ""):
            return refusal
        if any(method in partly_timed or method in self._multiplexed for method in methods):
            return "too few debug registers were left for it, and one async method takes four. Probe it alone"
        if report.estimate:
            return "the throttle leaves only bursts, which a call outlasts. Give --max-rate 0"
        plans = (body.plan for body in self._bodies if body.family in self._families[report.name])
        return next((plan.faults[-1] for plan in plans if plan and plan.faults and not plan.for_kernel.box_at), "")

    def _complete_tasks(self, report: MethodReport, why_not: str) -> None:
        if why_not:
            report.not_timed, report.latency = why_not, Durations().summary()
            report.groups = {value: each._replace(latency=report.latency) for value, each in report.groups.items()}
            message = f"{report.name} is not timed: {why_not}"
            hint = "--until-await gives its time up to its first wait, or its return"
            self.diagnostics.add(Diagnostic(WarningCode.CALLS_NOT_TIMED, message, hint, count=report.calls))
        elif report.latency:
            report.outcomes = self._tasks[report.name].outcomes()
            report.awaits = self._tasks[report.name].awaits(report.latency.timed * report.latency.mean_ns)

    def _explain_unseen_ends(self, report: MethodReport, count: int, partly_timed: bool) -> None:
        if count > (report.calls * _ROUNDING if report.estimate else 0):
            exits = ", left by an exit with no probe (a tail call, or no free debug register)" if partly_timed else ""
            exits += ", outlasted the time that the probe was on" if report.estimate else ""
            lack = "are not timed" if report.latency else "show no result"
            why = f"they ended in an exception{exits} or were still running"
            if report.outcomes:
                why = "their tasks were still pending, or completed while no probe was on that place"
            message = f"{count:,} of {report.calls:,} calls of {report.name} {lack}: {why}"
            self.diagnostics.add(Diagnostic(WarningCode.CALLS_NOT_TIMED, message, count=count))


def _bracketed(names: Sequence[str]) -> str:
    return f"[{','.join(names)}]" if names else ""
