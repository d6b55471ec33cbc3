"""From METHOD to the code that has to be probed for it, which for an async method is its state machine."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from dotnet_bpf.abi.probe import MAX_METHODS
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.ecma335.blob import BlobReader
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule
from dotnet_bpf.runtime.coreclr.names import DYNAMIC_OWNER
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.runtime.libraries.tasks import BUILDER_FIELD, STATE_FIELD
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.attributes import attribute
from dotnet_bpf.symbols.managed.declarations import Definition, declared_fields, field_names
from dotnet_bpf.symbols.managed.unloaded import unloaded_assemblies
from dotnet_bpf.symbols.pattern.matching import Match, MethodPattern, NoSuchMethod, find_in, find_methods
from dotnet_bpf.targets.target import Target

_ASYNC = "System.Runtime.CompilerServices.AsyncStateMachineAttribute"
_ABSTRACT, _PINVOKE = 0x400, 0x2000


@dataclass(eq=False)
class ProbedMethod:
    """One overload."""

    number: int
    source: Method  # as the user knows it
    code: Method  # whose bodies are probed
    assembly: Assembly | None  # None if no image defines it
    state_machine: Definition | None = None
    copies: list[Assembly] = field(default_factory=list)  # the loaded images that define it

    @property
    def name(self) -> str:
        return self.source.qualified_name

    @property
    def generic(self) -> bool:
        return "`" in self.code.owner or self.arity > 0

    @cached_property
    def builder(self) -> str:
        """The name of the type that makes an async method's task."""
        with contextlib.suppress(FormatError):
            for row, name, *_ in declared_fields(self.state_machine, static=False) if self.state_machine else ():
                if name == BUILDER_FIELD and self.assembly:
                    token = self.assembly.definitions.field_type(row).token
                    return self.assembly.definitions.type_name(token).partition("`")[0]
        return "one that is not known"

    @cached_property
    def arity(self) -> int:
        """How many type parameters the probed code has, beside those of its type."""
        return self.assembly.definitions.signature(self.code.token).arity if self.assembly else 0


class Catalog:
    """The methods that the patterns name, and their bodies. Raises Error if none of them can have code.

    One thread at a time may call `update`, while others read.
    """

    def __init__(self, target: Target, patterns: Sequence[MethodPattern], *, can_wait: bool = False) -> None:
        """With `can_wait`, a pattern may name a method of an assembly that is yet to be loaded."""
        if target.runtime and target.runtime.family is Family.NATIVE_AOT:
            raise Error(
                f"{target.name} is a Native AOT program, which has no metadata to find methods in. "
                "Its methods are ELF symbols, so use funccount or bpftrace."
            )
        self._target = target
        self._aot_bodies = _mono_aot_bodies(target)
        self._image_bodies: dict[ProbedMethod, list[Body]] = {}
        self._by_name: dict[str, list[ProbedMethod]] = {}
        self._dropped: set[Method] = set()
        self._patterns = patterns
        self._space_changes = -1
        self.by_number: list[ProbedMethod] = []
        self.modules: dict[LoadedModule, Assembly | None] = {}  # at the last update that could list them
        self.modules_are_current = False
        self.images: list[Assembly] = []  # those with precompiled code
        self.left_out: set[str] = set()  # the names of methods that came when there was no more room
        self.runtime_async: set[str] = set()  # left out, since a resumption would count as a call
        self.awaited: list[MethodPattern] = []  # each names an assembly of which nothing is known yet

        searched = target.assemblies.all()
        matches, unloaded = self._find(searched, can_wait=can_wait)
        _require_code(patterns, matches + unloaded)
        if (count := len(matches) + len(unloaded)) > MAX_METHODS:
            raise Error(f"{count:,} methods match, and at most {MAX_METHODS:,} can be probed. Name fewer.")
        self._add_all(matches)
        self._add_all(unloaded, is_loaded=False)
        # A match stands for all copies of its assembly, so those are searched again, one by one.
        copies, matched = Counter(each.name for each in searched), {match.method.assembly for match in matches}
        self._searched = {each for each in searched if copies[each.name] == 1 or each.name not in matched}
        self._seen: set[Assembly] = set()
        self.update()

    @property
    def methods(self) -> list[ProbedMethod]:
        return list(self._image_bodies)

    def update(self) -> list[ProbedMethod]:
        """Takes in the assemblies that were loaded since the last time, and gives the methods that have new copies."""
        target, assemblies = self._target, self._target.assemblies
        listed = assemblies.loader.modules() if assemblies.loader and not target.ended else None
        has_news = listed is None or any(module not in self.modules for module in listed)
        if has_news:
            target.refresh()
        known = self.modules
        modules = {each: known[each] if each in known else assemblies.of_module(each) for each in listed or ()}
        changed = []
        if has_news or self._space_changes != target.space.changes:
            self._space_changes = target.space.changes
            for assembly in assemblies.all() + assemblies.compressed():
                changed += self._take_in(assembly)
        self.modules_are_current = listed is not None
        if listed is not None:
            self.modules = modules
        return list(dict.fromkeys(changed))

    def modules_of(self, method: ProbedMethod) -> list[LoadedModule]:
        """A module of that name whose image is not known is taken to be a copy."""
        builds = {copy.mvid for copy in method.copies}
        namesakes = ((module, image) for module, image in self.modules.items() if module.name == method.code.assembly)
        return [module for module, image in namesakes if image is None or image.mvid in builds]

    def assembly_of(self, method: Method) -> Assembly | None:
        """The image that defines any method of the process, probed or not."""
        for module, image in self.modules.items() if method.token else ():
            with contextlib.suppress(FormatError):
                if image and module.name == method.assembly and image.definitions.method(method.token) == method:
                    return image
        return None

    def is_async_body(self, method: Method) -> bool:
        """Whether this MoveNext is an async method's, and not an iterator's."""
        assembly = self.assembly_of(method)
        with contextlib.suppress(FormatError):
            if assembly:
                return BUILDER_FIELD in field_names(Definition(assembly, assembly.definitions.owner(method.token)))
        return False

    def dynamic_methods(self) -> set[str]:
        return {body.method.name for body in self._compiled(lambda name: name.startswith(f"{DYNAMIC_OWNER}::"))}

    def drop(self, method: ProbedMethod) -> None:
        del self._image_bodies[method]
        self._by_name[method.code.qualified_name].remove(method)
        self._dropped.add(method.code)

    def has_code(self) -> set[ProbedMethod]:
        return {method for method, _ in self.bodies()}

    def image_bodies(self, methods: Iterable[ProbedMethod]) -> Iterator[tuple[ProbedMethod, Body]]:
        return ((method, body) for method in methods for body in self._image_bodies[method])

    def bodies(self) -> Iterator[tuple[ProbedMethod, Body]]:
        """All that are known now. An address may come twice."""
        return itertools.chain(self.image_bodies(self.methods), self.compiled_bodies())

    def compiled_bodies(self) -> Iterator[tuple[ProbedMethod, Body]]:
        """Those that the runtime has named."""
        for body in self._compiled(self._by_name.get):
            if owner := self.owner_of(body.method):
                yield owner, body

    def owner_of(self, compiled: Method) -> ProbedMethod | None:
        namesakes = self._by_name.get(compiled.qualified_name, [])
        namesakes = [method for method in namesakes if compiled.assembly in ("", method.code.assembly)]
        if compiled.token and any(method.code.token for method in namesakes):
            namesakes = [method for method in namesakes if method.code.token == compiled.token]
            return max(namesakes, key=lambda method: method.code.parameters == compiled.parameters, default=None)
        same = next((method for method in namesakes if method.code.parameters == compiled.parameters), None)
        # Mono spells a type parameter in its own way, so then it is enough that a pattern accepts the name.
        accepted = namesakes and any(pattern.matches(compiled) for pattern in self._patterns)
        return same or (namesakes[0] if accepted else None)

    def exactly(self, compiled: Method) -> ProbedMethod | None:
        """The probed method of which this is the code, in any copy of its assembly."""
        code = compiled._replace(type_arguments="")
        return next((method for method in self._by_name.get(code.qualified_name, ()) if method.code == code), None)

    def may_want(self, compiled: Method) -> bool:
        """Whether a pattern may name this method, or the async method whose state machine it runs."""
        machine = re.fullmatch(r"(.*)\+<(.*)>d(__\d+)?(`\d+)?", compiled.owner) if compiled.name == "MoveNext" else None
        names = [compiled.qualified_name, *([f"{machine[1]}::{machine[2]}"] if machine else [])]
        return any(pattern.may_name(name) for pattern in self._patterns for name in names)

    def _compiled(self, named: Callable[[str], object]) -> Iterator[Body]:
        jit = self._target.jit
        return (
            b for b in itertools.chain(jit.bodies(named) if jit else (), self._aot_bodies) if b.tier is not Tier.STUB
        )

    def _find(self, loaded: list[Assembly], *, can_wait: bool) -> tuple[list[Match], list[Match]]:
        """The matches in the process, and those in files that it has not loaded."""
        assemblies, patterns = self._target.assemblies, list(self._patterns)
        compiled = list(self._compiled(lambda name: any(pattern.may_name(name) for pattern in patterns)))
        unloaded: list[Match] = []
        while patterns:
            try:
                return find_methods(patterns, assemblies, compiled), unloaded
            except NoSuchMethod as error:
                pattern = error.pattern
                if not (can_wait and assemblies.loader and pattern) or error.elsewhere:
                    raise
                files = unloaded_assemblies(self._target.process, loaded, partial(find_in, [pattern]))
                if found := [match for assembly in files for match in find_in([pattern], assembly)]:
                    unloaded += found
                elif pattern.names_assembly and not any(pattern.fits_assembly(each.name) for each in loaded):
                    self.awaited.append(pattern)
                else:
                    raise
                patterns.remove(pattern)
        return [], unloaded

    def _take_in(self, assembly: Assembly) -> list[ProbedMethod]:
        if assembly in self._seen:
            return []
        self._seen.add(assembly)
        if assembly.code:
            self.images = [*self.images, assembly]
        matches = [] if assembly in self._searched else find_in(self._patterns, assembly)
        self.awaited = [each for each in self.awaited if not any(each.matches(match.method) for match in matches)]
        return self._add_all(matches)

    def _add_all(self, matches: list[Match], *, is_loaded: bool = True) -> list[ProbedMethod]:
        ordered = sorted(filter(_can_have_code, matches), key=_is_move_next)
        return [method for match in ordered if (method := self._add(match, is_loaded=is_loaded))]

    def _add(self, match: Match, *, is_loaded: bool) -> ProbedMethod | None:
        source, runtime = match.method, self._target.runtime
        assembly = (match.assembly or self._target.assemblies.named(source.assembly)) if source.token else None
        if assembly and assembly.definitions.is_runtime_async(source.token):
            self.runtime_async.add(source.qualified_name)
            return None
        code = assembly and assembly.method(source.token)  # a crossgen map may call it something else
        new = ProbedMethod(len(self.by_number), source, code or source, assembly)
        bodies = [body for body in match.bodies if body.tier is Tier.READY_TO_RUN]
        # Mono never inlines the method that starts a state machine, so there that one serves.
        if assembly and runtime and runtime.family is Family.CORECLR and (found := _state_machine(assembly, source)):
            new.state_machine, new.code = found
            in_image = assembly.bodies_of({new.code.token & ROW_MASK}) if assembly.code else ()
            bodies = [body._replace(address=assembly.base + body.address) for body in in_image]
        if new.code in self._dropped:
            return None
        method = self.exactly(new.code) or new
        if method is new:
            if len(self.by_number) >= MAX_METHODS:
                self.left_out.add(new.name)
                return None
            self.by_number.append(new)
            self._image_bodies[new] = []
            self._by_name.setdefault(new.code.qualified_name, []).append(new)
        if assembly and is_loaded and assembly not in method.copies:
            method.copies = [*method.copies, assembly]
        self._image_bodies[method] = list({each.address: each for each in self._image_bodies[method] + bodies}.values())
        return method


def _state_machine(assembly: Assembly, method: Method) -> tuple[Definition, Method] | None:
    """An async method's state machine, and its MoveNext."""
    try:
        reader = BlobReader(attribute(assembly, method.token, _ASYNC) or b"\0")
        name = reader.take(reader.unsigned()).decode(errors="replace").replace("\\", "")
        machine = Definition(assembly, assembly.definitions.type_token(name) if name else 0)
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
