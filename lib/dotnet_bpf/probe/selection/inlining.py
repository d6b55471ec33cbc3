"""Whether a method's calls can vanish into its callers, and who those are."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import parse_method, parse_type
from dotnet_bpf.model import Method
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.attributes import attribute

MAX_CALLERS = 5
MAX_CLIMB = 3

_NO_INLINING, _SYNCHRONIZED, _NO_OPTIMIZATION, _AGGRESSIVE_INLINING = 0x08, 0x20, 0x40, 0x100
_VIRTUAL = 0x40
_DISABLE_OPTIMIZATIONS = 0x100
_MAX_BASE_TYPES = 16
_MAX_CANDIDATES = 50
_EVERYONES_BASES = {"System.Object", "System.ValueType"}  # a call through these says nothing of the type


class Defined(NamedTuple):
    assembly: Assembly
    token: int


class Inlining:
    """Its judgements err on the side of "it may be"."""

    def __init__(self, assemblies: list[Assembly], largest_inlined_il: int, has_run: Callable[[Method], bool]) -> None:
        self._largest = largest_inlined_il
        self._has_run = has_run
        # An application's own callers are the ones that its owner can use.
        self._assemblies = sorted(assemblies, key=lambda assembly: assembly.name.startswith(("System", "Microsoft")))

    def is_possible(self, method: Defined) -> bool:
        with contextlib.suppress(FormatError):
            rva, flags, *_ = method.assembly.metadata.row(Table.METHOD_DEF, method.token & ROW_MASK)
            if _keeps_its_frame(method):
                return False
            header = il.read_header(method.assembly.pe, rva)
            small = header.code_size <= self._largest or flags & _AGGRESSIVE_INLINING
            return bool(small) and not il.catches(method.assembly.pe, header)
        return True

    def may_become_loop(self, method: Defined) -> bool:
        """The JIT turns a method's last call of itself into a jump, unless the method must keep its frame."""
        with contextlib.suppress(FormatError):
            if _keeps_its_frame(method):
                return False
            own = (mention.token for mention in il.mentions(_il_of(method)) if mention.in_tail_position)
            names = {_name_of(method.assembly, token) for token in own}
            return _name_of(*method) in names
        return False

    def describe_callers(self, method: Defined) -> list[str]:
        """Names to probe instead. A caller that may be inlined too is followed by one of its own."""
        names: dict[str, None] = {}
        for caller in self._callers(method)[:MAX_CALLERS]:
            chain = [caller]
            while len(chain) <= MAX_CLIMB and self.is_possible(chain[-1]):
                above = next((other for other in self._callers(chain[-1]) if other not in chain), None)
                if above is None:
                    break
                chain.append(above)
            through = f" (or, as that may be inlined too, {_source_name(chain[-1])})" if chain[1:] else ""
            names[_source_name(caller) + through] = None
        return list(names)

    def _callers(self, method: Defined) -> list[Defined]:
        """Those that are known to have run come first."""
        found = itertools.islice(self._all_callers(method), _MAX_CANDIDATES)
        return sorted(found, key=lambda caller: not self._has_run(caller.assembly.definitions.method(caller.token)))

    def _all_callers(self, method: Defined) -> Iterator[Defined]:
        for assembly in self._assemblies:
            with contextlib.suppress(FormatError):
                tokens = _references(assembly, method)
                yield from (caller for caller in _calling(assembly, tokens) if caller != method)


def _keeps_its_frame(method: Defined) -> bool:
    debuggable = attribute(method.assembly, Table.ASSEMBLY << 24 | 1, "System.Diagnostics.DebuggableAttribute") or b""
    flags = method.assembly.metadata.row(Table.METHOD_DEF, method.token & ROW_MASK)[1]
    is_debug_build = int.from_bytes(debuggable[:2], "little") & _DISABLE_OPTIMIZATIONS
    return bool(flags & (_NO_INLINING | _SYNCHRONIZED | _NO_OPTIMIZATION) or is_debug_build)


def _il_of(method: Defined) -> bytes:
    pe = method.assembly.pe
    header = il.read_header(pe, method.assembly.metadata.row(Table.METHOD_DEF, method.token & ROW_MASK)[0])
    return pe.read(header.code_rva, header.code_size)


def _source_name(method: Defined) -> str:
    """A name that the probe takes. For a state machine, that is the async method's."""
    name = method.assembly.definitions.method(method.token).qualified_name
    return re.sub(r"\+<([^<>]+)>d__\d+(`\d+)?::MoveNext$", r"::\1", name)


class _Name(NamedTuple):
    """What a reference from any assembly tells of a method."""

    owner: str
    name: str
    parameters: tuple[str, ...]


def _name_of(assembly: Assembly, token: int) -> _Name:
    metadata, definitions = assembly.metadata, assembly.definitions
    if token >> 24 == Table.METHOD_SPEC:
        token = metadata.row(Table.METHOD_SPEC, token & ROW_MASK)[0]
    if token >> 24 == Table.METHOD_DEF:
        owner, (name, signature) = definitions.owner(token), metadata.row(Table.METHOD_DEF, token & ROW_MASK)[3:5]
    else:
        owner, name, signature = metadata.row(Table.MEMBER_REF, token & ROW_MASK)
    parameters = tuple(map(definitions.spell, parse_method(metadata.blob(signature)).parameters))
    return _Name(_type_name(assembly, owner), metadata.string(name), parameters)


def _type_name(assembly: Assembly, token: int) -> str:
    if token >> 24 == Table.TYPE_SPEC:
        token = parse_type(assembly.metadata.blob(assembly.metadata.row(Table.TYPE_SPEC, token & ROW_MASK)[0])).token
    named = token & ROW_MASK and token >> 24 in (Table.TYPE_DEF, Table.TYPE_REF)
    return assembly.definitions.type_name(token) if named else ""


def _references(assembly: Assembly, method: Defined) -> set[int]:
    """The tokens by which this assembly's IL can call the method, directly or through a type that it derives from."""
    wanted, metadata = _name_of(*method), assembly.metadata
    encoded = wanted.name.rpartition(".")[2].encode() if wanted.name[0] != "." else wanted.name.encode()
    if encoded + b"\0" not in metadata.strings:
        return set()
    ancestors = _ancestors(method)
    tokens = set()
    for table, column in ((Table.METHOD_DEF, 3), (Table.MEMBER_REF, 1)):
        for number, row in enumerate(metadata.rows(table), 1):
            if metadata.strings.startswith(encoded + b"\0", row[column]):
                with contextlib.suppress(FormatError):  # a field's reference has another signature
                    found = _name_of(assembly, table << 24 | number)
                    if found == wanted or (
                        found.owner in ancestors and len(found.parameters) == len(wanted.parameters)
                    ):
                        tokens.add(table << 24 | number)
    specs = enumerate(metadata.rows(Table.METHOD_SPEC), 1) if tokens else ()
    return tokens | {Table.METHOD_SPEC << 24 | number for number, (generic, _) in specs if generic in tokens}


def _ancestors(method: Defined) -> set[str]:
    """The base types and interfaces through which a virtual method may be called, as far as its assembly tells."""
    assembly, metadata = method.assembly, method.assembly.metadata
    if not metadata.row(Table.METHOD_DEF, method.token & ROW_MASK)[2] & _VIRTUAL:
        return set()
    tokens, current = set(), assembly.definitions.owner(method.token)
    for _ in range(_MAX_BASE_TYPES):
        if current >> 24 != Table.TYPE_DEF or not current & ROW_MASK:
            break
        tokens |= {interface for row, interface in metadata.rows(Table.INTERFACE_IMPL) if row == current & ROW_MASK}
        current = metadata.row(Table.TYPE_DEF, current & ROW_MASK)[3]
        tokens.add(current)
    return {_type_name(assembly, token) for token in tokens} - {"", *_EVERYONES_BASES}


def _calling(assembly: Assembly, tokens: set[int]) -> Iterator[Defined]:
    """A search for the tokens' bytes finds candidates, and only those are decoded."""
    rows = enumerate(assembly.metadata.rows(Table.METHOD_DEF), 1) if tokens else ()
    methods = sorted((row[0], Table.METHOD_DEF << 24 | number) for number, row in rows if row[0])
    if not methods:
        return
    first, last = methods[0][0], il.read_header(assembly.pe, methods[-1][0])
    code = assembly.pe.read(first, last.code_rva + last.code_size - first)
    pattern = b"|".join(re.escape(token.to_bytes(4, "little")) for token in tokens)
    for at in dict.fromkeys(
        bisect.bisect(methods, (first + found.start(),)) - 1 for found in re.finditer(pattern, code)
    ):
        caller = Defined(assembly, methods[at][1])
        if any(mention.called and mention.token in tokens for mention in il.mentions(_il_of(caller))):
            yield caller
