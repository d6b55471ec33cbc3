"""Putting what was counted for each body together under its method."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import dropwhile

from dotnet_bpf.abi.probe import MAX_VALUES, ArgumentValue, CounterKey, CounterKind, CounterValue, Form
from dotnet_bpf.model import Diagnostic, Diagnostics, Frame, FrameKind, RawStack, Stack, Tier, WarningCode
from dotnet_bpf.probe.accuracy import Verdict, as_diagnostics
from dotnet_bpf.probe.attach.bodies import TrackedBody
from dotnet_bpf.probe.latency.histogram import Durations
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import MethodReport, Value
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.probe.values import display
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.unwind.counts import Counted

_ASYNC_START = r"System\.Runtime\.CompilerServices\.\w*Async\w*MethodBuilder[^:]*::Start"
_UNDECIDED = Diagnostic(
    WarningCode.UNREADABLE_ARGUMENT,
    "some calls of {} are missing, because what decides whether they count could not be read",
)
_TOO_MANY_VALUES = Diagnostic(
    WarningCode.TOO_MANY_VALUES, f"the arguments have more than {MAX_VALUES:,} values, so later ones are under [other]"
)
_SLOW_CALLS_DROPPED = Diagnostic(
    WarningCode.SLOW_CALLS_DROPPED, "slow calls came too fast to be printed all", "Raise --slower-than"
)


class Summary:
    """The methods of one report, as their counts are added."""

    def __init__(
        self, request: ProbeRequest, selection: Selection, bodies: Sequence[TrackedBody], symbolizer: StackSymbolizer
    ) -> None:
        self._request = request
        self._selection = selection
        self._bodies = bodies
        self._symbolizer = symbolizer
        self._reports: dict[str, MethodReport] = {}
        self._methods: dict[str, set[ProbedMethod]] = defaultdict(set)
        self._durations: dict[str, Durations] = defaultdict(Durations)
        self._undecided: set[ProbedMethod] = set()
        self.diagnostics = Diagnostics()

    def add_stacks(self, counts: Iterable[Counted]) -> None:
        for counted in sorted(counts, key=lambda counted: counted.stack.time_ns):
            if body := self._called(counted.tag):
                self._report(body).stacks[self.stack(body, counted.stack)] += counted.weight

    def add_counters(self, counters: Iterable[tuple[CounterKey, CounterValue]]) -> None:
        for (_, number, kind, which), (times, total) in counters:
            body = self._called(number)
            if body is None:
                continue
            if kind == CounterKind.LATENCY:
                self._durations[self._report(body).name].add(which, times, total)
            elif kind == CounterKind.UNLISTED:
                self._add_value(body, which, display.UNLISTED, times)
                self.diagnostics.add(_TOO_MANY_VALUES)
            elif kind == CounterKind.UNDECIDED:
                self._undecided.add(body.method)
                self._warn_unreadable(body.plan.faults if body.plan else ())
            else:
                self.diagnostics.add(_SLOW_CALLS_DROPPED)

    def add_values(self, counted: Iterable[tuple[ArgumentValue, int]], type_name: Callable[[int], str]) -> None:
        for (_, number, index, form, bits, text), times in counted:
            body = self._called(number)
            if body and body.plan:
                argument = body.plan.shown[index]
                shape = argument.shape if argument else None
                value = Value(type_name(bits)) if form == Form.TYPE else display.describe(shape, form, bits, text)
                self._add_value(body, index, value, times)

    def methods(self, verdict: Verdict, partly_timed: Collection[ProbedMethod] = ()) -> list[MethodReport]:
        """The busiest first. A method that was not called is there too."""
        verdict = verdict.adding(_UNDECIDED, self._undecided)
        self.diagnostics.add(*as_diagnostics(verdict.reasons))
        exact = verdict.exact
        reported = set().union(*self._methods.values())
        for method in self._selection.methods:
            if method not in reported or not self._request.signatures:
                self._report_named(method.source.signature if self._request.signatures else method.name, method)
        for name, report in self._reports.items():
            report.exact = self._methods[name] <= exact
            if self._request.latency:
                report.latency = self._durations[name].summary()
                self._explain_untimed(report, any(method in partly_timed for method in self._methods[name]))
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
        """It starts with the method, by its source name, and its direct caller."""
        callers = tuple(dropwhile(lambda frame: frame.inlined, self._symbolizer.symbolize(raw)))[1 if raw.user else 0 :]
        if body.method.state_machine:
            while callers and re.match(_ASYNC_START, callers[0].name):
                callers = callers[1:]
            if callers and re.sub(r"\[.*\](?=::)|\(.*", "", callers[0].name) == body.method.name:
                callers = callers[1:]
        kind = FrameKind.READY_TO_RUN if body.tier is Tier.READY_TO_RUN else FrameKind.JIT
        return (Frame(self.name(body), kind, body.method.source.assembly), *callers)

    def _called(self, number: int) -> TrackedBody | None:
        """None for an OSR version, and for code that turned out to be another method's. Their hits are no calls."""
        body = self._bodies[number]
        return None if body.foreign or body.tier is Tier.OSR else body

    def _report(self, body: TrackedBody) -> MethodReport:
        return self._report_named(self.name(body), body.method)

    def _report_named(self, name: str, method: ProbedMethod) -> MethodReport:
        self._methods[name].add(method)
        return self._reports.setdefault(name, MethodReport(name))

    def _add_value(self, body: TrackedBody, index: int, value: Value, times: int) -> None:
        assert body.plan
        if index in self._selection.hidden.get(body.method, ()):
            return
        argument = body.plan.shown[index]
        name = argument.name if argument else self._request.arguments[index]
        self._report(body).arguments.setdefault(name, Counter())[value] += times
        if value == display.UNREADABLE:
            unmapped = f"some values of '{name}' could not be read from the target's memory"
            self._warn_unreadable(body.plan.faults or [unmapped])

    def _explain_untimed(self, report: MethodReport, partly_timed: bool) -> None:
        untimed = report.calls - (report.latency.timed if report.latency else 0)
        if untimed > 0:
            exits = ", left by an exit with no probe (a tail call, or no free debug register)" * partly_timed
            message = (
                f"{untimed:,} of {report.calls:,} calls of {report.name} are not timed: "
                f"they ended in an exception{exits} or were still running"
            )
            self.diagnostics.add(Diagnostic(WarningCode.CALLS_NOT_TIMED, message, count=untimed))

    def _warn_unreadable(self, faults: Iterable[str]) -> None:
        self.diagnostics.add(*(Diagnostic(WarningCode.UNREADABLE_ARGUMENT, fault) for fault in faults))


def _bracketed(names: Sequence[str]) -> str:
    return f"[{','.join(names)}]" if names else ""
