"""From METHOD to the methods that it names, and their code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly
from dotnet_bpf.symbols.pattern.nearest import closures_shown_as, nearest_names
from dotnet_bpf.symbols.pattern.syntax import MethodPattern
from dotnet_bpf.symbols.pattern.types import split_list

__all__ = ["Match", "MethodPattern", "NoSuchMethod", "find_in", "find_methods"]

_LISTED = 8


class NoSuchMethod(Error):
    """No method has this name. `elsewhere` tells whether one differs only in its assembly, parameters or case."""

    pattern: MethodPattern | None = None
    elsewhere = False


class Match(NamedTuple):
    """One overload, with the bodies of all its tiers and instantiations."""

    method: Method  # with no type arguments; it has a token if `assembly` defines it
    assembly: Assembly | None
    bodies: list[Body]  # at their addresses in the process; empty if it has no code yet


def find_methods(patterns: Sequence[MethodPattern], assemblies: Assemblies, jit_bodies: Iterable[Body]) -> list[Match]:
    """The methods that the patterns name, each once. A pattern that names none raises NoSuchMethod."""
    search = _Search(
        assemblies.all() + assemblies.compressed(), [body for body in jit_bodies if _is_news(body, assemblies)]
    )
    found: dict[Method, Match] = {}
    for pattern in patterns:
        for match in search.resolve(pattern):
            kept = found.setdefault(match.method, match)
            kept.bodies[:] = {body.address: body for body in (*kept.bodies, *match.bodies)}.values()
    return list(found.values())


def find_in(patterns: Sequence[MethodPattern], assembly: Assembly) -> list[Match]:
    """What the patterns name in one more assembly, in the spellings that `find_methods` has settled on."""
    search = _Search([assembly], [])
    found = (match for pattern in patterns for match in search.find(pattern, pattern.resembles_name, pattern.matches))
    return list({match.method: match for match in found}.values())


def _is_news(body: Body, assemblies: Assemblies) -> bool:
    """Whether to search this body. The rundown repeats the images' bodies, and must not undo a map's names."""
    if body.tier is Tier.READY_TO_RUN:
        assembly = assemblies.at(body.address)
        return not (assembly and assembly.map_path and assemblies.body_at(body.address))
    return body.tier is not Tier.STUB


class _Search:
    def __init__(self, assemblies: list[Assembly], jit_bodies: list[Body]) -> None:
        self._assemblies = assemblies
        self._jit_bodies = jit_bodies

    def resolve(self, pattern: MethodPattern) -> list[Match]:
        if found := self.find(pattern, pattern.fits_name, pattern.matches):
            return found
        similar = self.find(pattern, pattern.resembles_name, pattern.fits_details)
        aliases = [match for match in similar if pattern.fits_alias(match.method.qualified_name)]
        names = {match.method.qualified_name for match in aliases or similar}
        if aliases or len(names) == 1:
            pattern.settle_on(names)
            return aliases or similar
        if names:
            raise _no_match(f"{pattern.text} fits several methods in another letter case; name one:", sorted(names))
        error = self._explain(pattern)
        error.pattern = pattern
        raise error

    def find(
        self,
        pattern: MethodPattern,
        named: Callable[[str], bool],
        wanted: Callable[[Method], bool],
        *,
        anywhere: bool = False,
    ) -> list[Match]:
        """The methods that pass the quick test of their name, and then the full one."""
        if pattern.reads_parameters:
            named = bool
        groups = _Groups()
        for assembly in self._assemblies:
            if anywhere or pattern.fits_assembly(assembly.name):
                rows = {row for row, name in _names(assembly, pattern.words) if named(name)}
                defined = [method for method in map(assembly.method, sorted(rows)) if method and wanted(method)]
                for method in defined:
                    groups.define(method, assembly)
                own = assembly.bodies_of(rows) if defined and assembly.code else ()
                mapped = assembly.mapped_bodies(lambda text: _has_words(text, pattern.words))
                for body in (*own, *mapped):
                    if named(body.method.qualified_name) and wanted(body.method):
                        groups.add(body._replace(address=assembly.base + body.address), assembly)
        for body in self._jit_bodies:
            if named(body.method.qualified_name) and wanted(body.method):
                groups.add(body, None)
        return groups.matches()

    def _explain(self, pattern: MethodPattern) -> NoSuchMethod:
        namesakes = [] if pattern.reads_parameters else self.find(pattern, pattern.resembles_name, bool, anywhere=True)
        if namesakes:
            spelled = [f"{m.assembly}!{m.signature}".lstrip("!") for m, _, _ in namesakes]
            error = _no_match(f"no method matches {pattern.text}; these have that name:", spelled)
            error.elsewhere = True
            return error
        names, closures = {body.method.qualified_name for body in self._jit_bodies}, []
        for assembly in self._assemblies:
            names |= (defined := {name for _, name in _names(assembly, [])})
            closures += closures_shown_as(pattern.name, defined)
            names.update(body.method.qualified_name for body in assembly.mapped_bodies(bool))
        if closures:
            return _no_match(f"no method matches {pattern.text}; F# compiled that line into these:", closures)
        nearest = nearest_names(pattern.name, names, _LISTED)
        if not nearest:
            return NoSuchMethod(
                f"no method matches {pattern.text}, and none of the loaded assemblies has a similar name;"
                " write it as Type::Method, where * is a wildcard"
            )
        return _no_match(f"no method matches {pattern.text}; the nearest names are:", nearest)


class _Groups:
    """Gathers bodies under the overload that they belong to."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Match]] = {}
        self._addresses: set[tuple[int, str]] = set()

    def define(self, method: Method, assembly: Assembly | None) -> Match:
        match = Match(method._replace(type_arguments=""), assembly, [])
        self._by_name.setdefault(method.qualified_name, []).append(match)
        return match

    def add(self, body: Body, assembly: Assembly | None) -> None:
        method = body.method
        if (body.address, method.qualified_name) in self._addresses:  # the rundown repeats the image's bodies
            return
        self._addresses.add((body.address, method.qualified_name))
        overloads = self._by_name.get(method.qualified_name, [])
        best = max(overloads, key=lambda match: _likeness(match.method, method), default=None)
        if best is None or not _likeness(best.method, method):
            best = self.define(method, assembly)
        best.bodies.append(body)

    def matches(self) -> list[Match]:
        return [match for overloads in self._by_name.values() for match in overloads]


def _likeness(defined: Method, compiled: Method) -> int:
    """How sure it is that the code is this overload's; 0 if it is not."""
    if compiled.assembly and compiled.assembly != defined.assembly:
        return 0
    if defined.token and compiled.token:
        return 4 * (defined.token == compiled.token)
    if defined.parameters == compiled.parameters:
        return 2 + (defined.returns == compiled.returns)
    # Mono puts an instantiation's types in place of the type parameters.
    counts = {len(split_list(method.parameters[1:-1])) for method in (defined, compiled)}
    return int(not compiled.assembly and "!" in defined.parameters and len(counts) == 1)


def _names(assembly: Assembly, words: list[str]) -> Iterator[tuple[int, str]]:
    """The rows and names of an assembly's methods, less most of those that lack one of the words."""
    try:
        if not words or _has_words(assembly.metadata.stream("#Strings")[:].decode(errors="replace"), words):
            longest = max(words, key=len, default="")
            yield from (entry for entry in assembly.definitions.qualified_names() if longest in entry[1].lower())
    except FormatError as error:
        assembly.report_damage(error)


def _has_words(text: str, words: list[str]) -> bool:
    return all(map(text.lower().__contains__, words))


def _no_match(message: str, names: list[str]) -> NoSuchMethod:
    more = [f"... and {len(names) - 2 * _LISTED} more"] if len(names) > 2 * _LISTED else []
    return NoSuchMethod("\n  ".join([message, *names[: 2 * _LISTED], *more]))
