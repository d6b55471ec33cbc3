"""What is known of a probe before anything is attached: its methods, what can be read, and what will be missed."""

from __future__ import annotations

from dataclasses import replace

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.probe.accuracy import AccuracyWarnings, list_names
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.code import CodeReader
from dotnet_bpf.probe.selection.inlining import Defined, Inlining
from dotnet_bpf.probe.selection.methods import Catalog, ProbedMethod
from dotnet_bpf.probe.values.arguments import Arguments
from dotnet_bpf.probe.values.plans import Planner
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.targets.target import Target

# In bytes of IL. With a profile to go by, CoreCLR inlines ten times as much as without.
_LARGEST_INLINED = {Family.CORECLR: 1024, Family.MONO: 100}
_MAX_EXPLAINED = 3  # methods whose callers are looked for
_INLINED = Diagnostic(
    WarningCode.MAY_BE_INLINED, "{} may be inlined into optimized callers, and calls made there are not seen"
)
_BECOMES_LOOP = Diagnostic(
    WarningCode.TAIL_RECURSION, "{} ends by calling itself, which optimized code does with a jump that is not seen"
)
_NO_JIT_CODE = Diagnostic(WarningCode.NO_JIT_SYMBOLS, "JIT code of {} cannot be found, so its calls are not seen")


class Selection:
    """The methods that a request selects. Raises Error if the request cannot be met."""

    def __init__(self, target: Target, request: ProbeRequest) -> None:
        if target.runtime is None:
            raise Error(f"{target.name} has not loaded its .NET runtime yet. Try again in a moment.")
        target.wait_ready()
        target.refresh()
        self.target = target
        self.catalog = Catalog(target, request.patterns)
        self.code = CodeReader(target)
        arguments = Arguments(target, reads_type_names=self.code.types is not None)
        self.planner = Planner(arguments, request.arguments, request.where)
        self.accuracy = AccuracyWarnings()
        self.notes: list[Diagnostic] = []  # warnings that spoil no count
        self.hidden: dict[ProbedMethod, set[int]] = {}  # the arguments, by position in the request, that it lacks
        if request.arguments or request.where:
            self._check_arguments(len(request.arguments))
        largest_inlined = _LARGEST_INLINED[target.runtime.family]
        self._judge_inlining(Inlining(target.assemblies.all(), largest_inlined, self.catalog.was_compiled))
        if not (target.jit and target.jit.source):
            self.accuracy.add(_NO_JIT_CODE, self.methods, lasting=True)
        if request.latency and (asynchronous := [method for method in self.methods if method.state_machine]):
            message = (
                f"{list_names(asynchronous)} is async, so its time ends at the first await that has to wait, "
                "and not when its task completes"
            )
            self.notes.append(Diagnostic(WarningCode.ASYNC_UNTIL_AWAIT, message))

    @property
    def methods(self) -> list[ProbedMethod]:
        return self.catalog.methods

    def _check_arguments(self, shown: int) -> None:
        """It is enough that one of the methods has each argument."""
        with_code = self.catalog.has_code()
        refusals = {method: self.planner.refusals(method, has_code=method in with_code) for method in self.methods}
        unfiltered = {method: why for method, (_, why) in refusals.items() if why}
        self._refuse(unfiltered, "{} more cannot be filtered either. None of these is probed", "It is not probed")
        for method in unfiltered:
            self.catalog.drop(method)
        for index in range(shown):
            lacking = {method: why for method in self.methods if (why := refusals[method][0][index])}
            self._refuse(lacking, "{} more cannot show it either", "Its calls are still counted")
            for method in lacking:
                self.hidden.setdefault(method, set()).add(index)

    def _refuse(self, reasons: dict[ProbedMethod, str], of_many: str, of_one: str) -> None:
        first = next(iter(reasons.values()), None)
        if first and len(reasons) == len(self.methods):
            raise Error(f"{first}.")
        if first:
            outcome = of_many.format(len(reasons) - 1) if len(reasons) > 1 else of_one
            self.notes.append(Diagnostic(WarningCode.UNREADABLE_ARGUMENT, f"{first}. {outcome}", count=len(reasons)))

    def _judge_inlining(self, inlining: Inlining) -> None:
        explained = 0
        for method in self.methods:
            if method.assembly is None:
                if method.code.owner != "dynamicClass":
                    self.accuracy.add(_INLINED, [method], lasting=True)
                continue
            defined = Defined(method.assembly, method.code.token)
            if inlining.may_become_loop(defined):
                self.accuracy.add(_BECOMES_LOOP, [method], lasting=True)
            if inlining.is_possible(defined):
                explained += 1
                callers = inlining.describe_callers(defined) if explained <= _MAX_EXPLAINED else []
                hint = f"Probe a caller instead: {', '.join(callers)}" if callers else ""
                self.accuracy.add(replace(_INLINED, hint=hint), [method], lasting=True)
