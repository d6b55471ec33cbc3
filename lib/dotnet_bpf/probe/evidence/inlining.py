"""The evidence that a method has not been inlined, or else the callers that have inlined it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, Method, WarningCode
from dotnet_bpf.probe.evidence.precompiled import PrecompiledInlining
from dotnet_bpf.probe.evidence.traits import Traits
from dotnet_bpf.probe.selection.code import CodeReader
from dotnet_bpf.probe.selection.methods import Catalog, ProbedMethod
from dotnet_bpf.runtime.coreclr.code.inlining import Inlined
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.declarations import Definition
from dotnet_bpf.targets.target import Target

_MAX_NAMED_ROOTS = 200  # of one method


def _may_be_inlined(why: str) -> Diagnostic:
    return Diagnostic(WarningCode.MAY_BE_INLINED, f"{{}} may be inlined, and such calls are not seen: {why}")


INLINED = Diagnostic(WarningCode.MAY_BE_INLINED, "calls of {} are inlined, and those are not seen")
NO_RECORD = _may_be_inlined("this runtime does not tell what it inlines")
_INTRINSIC = _may_be_inlined("the runtime has its own code for it, and does not tell where it uses that")
_NO_TABLE = _may_be_inlined("precompiled code does not tell whether it has done so")
_TOO_LATE = _may_be_inlined("its code was gone before the runtime could be asked")


class _Snapshot(NamedTuple):
    compilations: int | None  # how many had ended before it was read
    inlined: dict[int, Inlined]


class InliningEvidence:
    """The judge of whether all calls of a method enter one of its bodies. Call `begin` before each round."""

    def __init__(self, target: Target, catalog: Catalog, code: CodeReader, precompiled: PrecompiledInlining) -> None:
        self._target = target
        self._catalog = catalog
        self._types = code.types
        self._precompiled = precompiled
        self._loader = target.assemblies.loader
        self.maps = clr.inlining if (clr := having(target.clr, Feature.OBJECTS)) else None
        settings = target.process.environment()
        self._uses_images = "0" not in (settings.get("DOTNET_ReadyToRun"), settings.get("COMPlus_ReadyToRun"))
        self._compilations: int | None = None
        self._listed_at: int | None = None
        self._snapshots: dict[LoadedModule, _Snapshot] = {}
        self._read_now: dict[LoadedModule, dict[int, Inlined] | None] = {}
        self._modules: dict[ProbedMethod, set[LoadedModule]] = defaultdict(set)
        self._lost: set[ProbedMethod] = set()
        self._roots_in_image = functools.cache(precompiled.roots)
        self._checked_images: dict[Definition, set[Assembly]] = defaultdict(set)
        self._named_roots: dict[ProbedMethod, set[int]] = defaultdict(set)
        self.callers: dict[ProbedMethod, dict[Method, bool]] = {}  # of inlined methods; True for those in JIT code

    def begin(self, compilations: int | None) -> None:
        """Starts a round. `compilations` counts the JIT's finished ones; while it stands still, nothing is inlined."""
        self._compilations, self._read_now = compilations, {}
        if self._catalog.modules_are_current:
            self._listed_at = compilations

    def reason_for_doubt(self, method: ProbedMethod, traits: Traits) -> Diagnostic | None:
        """None if the method has been inlined nowhere, up to the start of this round."""
        if traits.intrinsic:
            return _INTRINSIC
        if traits.keeps_its_frame:
            return None
        if self.maps is None:
            return NO_RECORD
        reasons = self._check_jit(method), self._check_images(method, traits)
        return INLINED if method in self.callers else next(filter(None, reasons), None)

    def _check_jit(self, method: ProbedMethod) -> Diagnostic | None:
        loaded, alive = self._catalog.modules_of(method), not self._target.ended and self._target.process.alive
        known, self._modules[method] = self._modules[method], set(loaded)
        complete = self._catalog.modules_are_current or self._is_current(self._listed_at)
        for module in known | set(loaded):
            inlined = self._inlined_in(module)
            if inlined is None and module not in loaded:
                self._lost.add(method)
            elif inlined is None:
                complete = False
            elif found := inlined.get(method.code.token):
                self._add_jit_roots(method, found.roots)
        if method in self._lost:
            return _TOO_LATE
        return None if complete else NO_RECORD if alive else _TOO_LATE

    def _inlined_in(self, module: LoadedModule) -> dict[int, Inlined] | None:
        assert self.maps
        snapshot = self._snapshots.get(module)
        if snapshot and self._is_current(snapshot.compilations):
            return snapshot.inlined
        if module not in self._read_now:
            is_there = self._catalog.modules_are_current and module in self._catalog.modules
            inlined = self._read_now[module] = self.maps.of_module(module) if is_there else None
            if inlined is not None:
                self._snapshots[module] = _Snapshot(self._compilations, inlined)
            elif not is_there:
                self._snapshots.pop(module, None)
        return self._read_now[module]

    def _is_current(self, compilations: int | None) -> bool:
        return compilations is not None and compilations == self._compilations

    def _add_jit_roots(self, method: ProbedMethod, roots: Iterable[int]) -> None:
        callers, named = self.callers.setdefault(method, {}), self._named_roots[method]
        for root in roots:
            if root not in named and len(named) < _MAX_NAMED_ROOTS:
                named.add(root)
                if self._types and (caller := self._types.method(root)):
                    callers[caller._replace(type_arguments="")] = True

    def _check_images(self, method: ProbedMethod, traits: Traits) -> Diagnostic | None:
        if not (self._uses_images and method.copies):
            return None
        try:
            if traits.non_versionable or self._may_be_in_other_images(Definition(method.copies[0], method.code.token)):
                return _NO_TABLE
            for copy in method.copies:
                roots = self._roots_in_image(Definition(copy, method.code.token)) if copy.code else []
                if roots is None:
                    return _NO_TABLE
                if roots and not (self._catalog.modules_are_current and self._add_image_roots(method, roots)):
                    return _TOO_LATE
        except FormatError:
            return _NO_TABLE
        return None

    def _may_be_in_other_images(self, method: Definition) -> bool:
        checked = self._checked_images[method]
        images = [image for image in self._catalog.images if image not in checked]
        if self._precompiled.may_be_in_others(method, images):
            return True
        checked.update(images)
        return False

    def _add_image_roots(self, method: ProbedMethod, roots: list[Definition]) -> bool:
        """Adds the roots that may have run to `callers`. False if the process has gone, so that this cannot be told."""
        assert self._loader
        modules, callers = self._catalog.modules_of(method), []
        for assembly, token in roots:
            owner = assembly.definitions.owner(token)
            if any(self._loader.may_have_loaded(module, owner) for module in modules):
                callers.append(assembly.definitions.method(token))
                if len(callers) == _MAX_NAMED_ROOTS:
                    break
        if not self._target.process.alive:
            return False
        for caller in callers:
            self.callers.setdefault(method, {}).setdefault(caller, False)
        return True
