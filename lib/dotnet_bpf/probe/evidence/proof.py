"""A count is exact only if there is evidence that every call of its method enters a body that the probe knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.probe.accuracy import Accuracy, Reasons
from dotnet_bpf.probe.attach.bodies import TrackedBody
from dotnet_bpf.probe.evidence.advice import advise
from dotnet_bpf.probe.evidence.inlining import INLINED, NO_RECORD, InliningEvidence
from dotnet_bpf.probe.evidence.precompiled import PrecompiledInlining
from dotnet_bpf.probe.evidence.recursion import RecursionEvidence
from dotnet_bpf.probe.evidence.traits import Traits, traits_of
from dotnet_bpf.probe.latency.tasks import returns_task
from dotnet_bpf.probe.selection.code import CodeReader
from dotnet_bpf.probe.selection.methods import Catalog, ProbedMethod
from dotnet_bpf.runtime.coreclr.names import DYNAMIC_OWNER
from dotnet_bpf.runtime.coreclr.newer import is_newer
from dotnet_bpf.targets.target import Target

_MAX_ADVISED = 3  # methods; the others share one warning
_NO_JIT_CODE = Diagnostic(WarningCode.NO_JIT_SYMBOLS, "JIT code of {} cannot be found, so its calls are not seen")
_HIDDEN_IMAGE = Diagnostic(
    WarningCode.CODE_NOT_FOUND,
    "{} may have precompiled code in a composite image or a compressed bundle, where its calls are not seen",
)
_TWO_BODIES = Diagnostic(
    WarningCode.RUNTIME_ASYNC,
    "{} returns a task, so this runtime may give it a second body, whose calls are missed or counted twice",
)
_NO_METADATA = Diagnostic(
    WarningCode.MAY_BE_INLINED, "{} may be inlined, and such calls are not seen: its metadata cannot be read"
)


class Evidence:
    """What is known of each probed method. One thread at a time may call `gather`."""

    def __init__(self, target: Target, catalog: Catalog, code: CodeReader) -> None:
        self._target = target
        self._catalog = catalog
        self._code = code
        precompiled = PrecompiledInlining()
        self._inlining = InliningEvidence(target, catalog, code, precompiled)
        self._recursion = RecursionEvidence(catalog, code, self._inlining.maps, precompiled)
        self._knows_jit_code = bool(target.jit and target.jit.source)
        self._traits: dict[ProbedMethod, Traits | None] = {}
        self._reasons: dict[ProbedMethod, set[Diagnostic]] = {}
        self._advised: dict[str, Diagnostic] = {}

    @property
    def proven(self) -> set[ProbedMethod]:
        return {method for method, reasons in self._reasons.items() if not reasons}

    def gather(self, bodies: Iterable[TrackedBody], compilations: int | None) -> None:
        """Reads the target. `compilations` counts those that its JIT had ended before the catalog was updated."""
        self._inlining.begin(compilations)
        self._recursion.begin()
        reasons = {method: set(filter(None, self._about(method))) for method in self._catalog.methods}
        for body in bodies:
            if not body.foreign and (reason := self._recursion.reason_for_doubt(body, self._traits_of(body.method))):
                reasons.setdefault(body.method, set()).add(reason)
        self._reasons = reasons

    def accuracy(self) -> Accuracy:
        by_reason: Reasons = defaultdict(set)
        for method, reasons in self._reasons.items():
            for reason in sorted(reasons, key=lambda each: each.message):
                by_reason[self._with_advice(method) if reason is INLINED else reason].add(method)
        return Accuracy(self.proven, dict(by_reason))

    def _about(self, method: ProbedMethod) -> Iterator[Diagnostic | None]:
        if not self._knows_jit_code:
            yield _NO_JIT_CODE
        if (
            self._target.runtime
            and is_newer(self._target.runtime)
            and returns_task(method)
            and not method.state_machine
        ):
            yield _TWO_BODIES
        if traits := self._traits_of(method):
            yield self._inlining.reason_for_doubt(method, traits)
            yield _HIDDEN_IMAGE if self._has_hidden_code(method) else None
        elif method.code.owner != DYNAMIC_OWNER:  # which are never inlined
            yield _NO_METADATA if self._inlining.maps else NO_RECORD

    def _traits_of(self, method: ProbedMethod) -> Traits | None:
        if method.assembly and method not in self._traits:
            try:
                self._traits[method] = traits_of(method.assembly, method.code.token, is_coreclr=self._code.is_coreclr)
            except FormatError:
                self._traits[method] = None
        return self._traits.get(method)

    def _has_hidden_code(self, method: ProbedMethod) -> bool:
        """Whether it was precompiled, and the process has precompiled code of which no file tells the methods."""
        mapped = {(copy.path, copy.mvid) for copy in method.copies if copy.code and copy.ready_to_run}
        elsewhere = (copy for copy in method.copies if (copy.path, copy.mvid) not in mapped and copy.pe.native_header())
        return any(elsewhere) and bool(self._target.assemblies.unlisted())

    def _with_advice(self, method: ProbedMethod) -> Diagnostic:
        """The warning stays as it was first given, so that it is given once."""
        name = method.name
        if name not in self._advised and len(self._advised) < _MAX_ADVISED:
            overloads = (each for other, each in list(self._inlining.callers.items()) if other.name == name)
            callers = {caller: in_jit_code for each in overloads for caller, in_jit_code in list(each.items())}
            message = f"{name} is inlined, and the calls made by such code are not seen"
            self._advised[name] = replace(INLINED, message=message, hint=advise(callers, name, self._catalog))
        return self._advised.get(name, INLINED)
