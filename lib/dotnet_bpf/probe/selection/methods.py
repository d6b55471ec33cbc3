"""From METHOD to the code that has to be probed for it, which for an async method is its state machine."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from dotnet_bpf.abi.probe import MAX_METHODS
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.probe.values.types import Definition, field_names, type_token
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.attributes import attribute
from dotnet_bpf.symbols.pattern.matching import Match, MethodPattern, find_methods
from dotnet_bpf.targets.target import Target

STATE_FIELD = "<>1__state"

_ASYNC = "System.Runtime.CompilerServices.AsyncStateMachineAttribute"
_ABSTRACT, _PINVOKE = 0x400, 0x2000


@dataclass(eq=False)
class ProbedMethod:
    """One overload."""

    number: int
    source: Method  # as the user knows it
    code: Method  # whose bodies are probed
    assembly: Assembly | None  # None if no file defines it
    state_machine: Definition | None = None

    @property
    def name(self) -> str:
        return self.source.qualified_name

    @property
    def generic(self) -> bool:
        return "`" in self.code.owner or self.arity > 0

    @cached_property
    def arity(self) -> int:
        """How many type parameters the probed code has, beside those of its type."""
        return self.assembly.definitions.signature(self.code.token).arity if self.assembly else 0


class Catalog:
    """The methods that the patterns name, and their bodies. Raises Error if none of them can have code."""

    def __init__(self, target: Target, patterns: Sequence[MethodPattern]) -> None:
        if target.runtime and target.runtime.family is Family.NATIVE_AOT:
            raise Error(
                f"{target.name} is a Native AOT program, which has no metadata to find methods in. "
                "Its methods are ELF symbols, so use funccount or bpftrace."
            )
        self._target = target
        self._aot_bodies = _mono_aot_bodies(target)
        self._image_bodies: dict[ProbedMethod, list[Body]] = {}
        self._by_name: dict[str, list[ProbedMethod]] = {}
        self._patterns = patterns
        matches = find_methods(
            patterns, target.assemblies, self._compiled(lambda name: any(p.may_name(name) for p in patterns))
        )
        _require_code(patterns, matches)
        if len(matches) > MAX_METHODS:
            raise Error(f"{len(matches):,} methods match, and at most {MAX_METHODS:,} can be probed. Name fewer.")
        for match in sorted(filter(_can_have_code, matches), key=_is_move_next):
            self._add(match)

    @property
    def methods(self) -> list[ProbedMethod]:
        return list(self._image_bodies)

    def drop(self, method: ProbedMethod) -> None:
        del self._image_bodies[method]
        self._by_name[method.code.qualified_name].remove(method)

    def has_code(self) -> set[ProbedMethod]:
        return {method for method, _ in self.bodies()}

    def was_compiled(self, method: Method) -> bool:
        """Any method of the process, probed or not."""
        return method.qualified_name in self._compiled_names

    @cached_property
    def _compiled_names(self) -> set[str]:
        jit = self._target.jit
        return {body.method.qualified_name for body in self._aot_bodies} | (jit.qualified_names() if jit else set())

    def bodies(self) -> Iterator[tuple[ProbedMethod, Body]]:
        """All that are known now. An address may come twice."""
        for method, bodies in self._image_bodies.items():
            yield from ((method, body) for body in bodies)
        for body in self._compiled(self._by_name.get):
            if owner := self.owner_of(body.method):
                yield owner, body

    def owner_of(self, compiled: Method) -> ProbedMethod | None:
        namesakes = self._by_name.get(compiled.qualified_name, [])
        namesakes = [method for method in namesakes if compiled.assembly in ("", method.code.assembly)]
        if compiled.token and any(method.code.token for method in namesakes):
            return next((method for method in namesakes if method.code.token == compiled.token), None)
        same = next((method for method in namesakes if method.code.parameters == compiled.parameters), None)
        # Mono spells a type parameter in its own way, so then it is enough that a pattern accepts the name.
        accepted = namesakes and any(pattern.matches(compiled) for pattern in self._patterns)
        return same or (namesakes[0] if accepted else None)

    def _compiled(self, named: Callable[[str], object]) -> Iterator[Body]:
        jit = self._target.jit
        return (
            b for b in itertools.chain(jit.bodies(named) if jit else (), self._aot_bodies) if b.tier is not Tier.STUB
        )

    def _add(self, match: Match) -> None:
        source, runtime = match.method, self._target.runtime
        assembly = (match.assembly or self._target.assemblies.named(source.assembly)) if source.token else None
        code = assembly and assembly.method(source.token)  # a crossgen map may call it something else
        method = ProbedMethod(len(self._image_bodies), source, code or source, assembly)
        bodies = [body for body in match.bodies if body.tier is Tier.READY_TO_RUN]
        # Mono never inlines the method that starts a state machine, so there that one serves.
        if assembly and runtime and runtime.family is Family.CORECLR and (found := _state_machine(assembly, source)):
            method.state_machine, method.code = found
            in_image = assembly.bodies_of({method.code.token & ROW_MASK})
            bodies = [body._replace(address=assembly.base + body.address) for body in in_image]
        namesakes = self._by_name.setdefault(method.code.qualified_name, [])
        if not any(other.code == method.code and other.assembly is assembly for other in namesakes):
            namesakes.append(method)
            self._image_bodies[method] = bodies


def _state_machine(assembly: Assembly, method: Method) -> tuple[Definition, Method] | None:
    """An async method's state machine, and its MoveNext."""
    try:
        reader = BlobReader(attribute(assembly, method.token, _ASYNC) or b"\0")
        name = reader.take(reader.unsigned()).decode(errors="replace").replace("\\", "")
        machine = Definition(assembly, type_token(assembly, name) if name else 0)
        if not machine.token or STATE_FIELD not in field_names(machine):
            return None
        rows = assembly.metadata.members(Table.TYPE_DEF, machine.token & ROW_MASK, 5)
        return next(((machine, m) for m in map(assembly.definitions.method, rows) if m.name == "MoveNext"), None)
    except FormatError as error:
        assembly.report_damage(error)
        return None


def _is_move_next(match: Match) -> bool:
    return match.method.name == "MoveNext"


def _can_have_code(match: Match) -> bool:
    if match.bodies or not (match.assembly and match.method.token):
        return True
    return match.assembly.metadata.row(Table.METHOD_DEF, match.method.token & ROW_MASK)[0] != 0


def _require_code(patterns: Sequence[MethodPattern], matches: list[Match]) -> None:
    for pattern in patterns:
        own = [match for match in matches if pattern.matches(match.method)]
        if own and own[0].assembly and not any(map(_can_have_code, own)):
            method = own[0].method
            flags = own[0].assembly.metadata.row(Table.METHOD_DEF, method.token & ROW_MASK)[2]
            if flags & _ABSTRACT:
                why = f"it is abstract. Probe its implementations, such as '*::{method.name}'"
            elif flags & _PINVOKE:
                why = "it is a native function. Probe a method that calls it"
            else:
                why = "the runtime implements it. Probe a method that calls it"
            raise Error(f"{method.qualified_name} has no code of its own: {why}.")


def _mono_aot_bodies(target: Target) -> list[Body]:
    if not (target.runtime and target.runtime.family is Family.MONO):
        return []
    from dotnet_bpf.symbols.managed.mono_aot import MonoAot

    return list(MonoAot(target.space, target.assemblies).bodies())
